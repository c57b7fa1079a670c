"""Maintain the database and the stored files."""

import json
from datetime import timedelta
from typing import Annotated

import typer

from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.options import span, time_option
from orchestrator.cli.support.output import JsonFlag, print_json, tell
from orchestrator.config.settings import Settings
from orchestrator.hosting import embedded_api
from orchestrator.hosting.find_coordinator import served
from workers.common.errors import UsageError
from workers.common.text import plural

db = typer.Typer(no_args_is_help=True)


@db.command("after-restore")
def after_restore() -> None:
    """Revoke every token and empty the outbox of a restored database.

    Run it with the coordinator's settings, before `serve`.
    """

    settings = Settings.from_environment()
    if settings.url or served(settings):
        raise UsageError("stop `phonerack serve`, and run this with its settings, without PHONERACK_URL")
    tokens, posts = embedded_api.after_restore(settings, tell)
    tell(f"Revoked {plural(tokens, 'token')}, and dropped {plural(posts, 'unsent post')}.")
    tell("Make new tokens with `phonerack token create`.")
    tell("If PHONERACK_ADMIN_TOKEN or PHONERACK_WORKER_TOKEN is set, change it.")


@db.command()
def prune(
    keep: Annotated[timedelta, time_option(envvar="PHONERACK_KEEP", help="Keep the files of runs this recent.")] = span(
        "30d"
    ),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the files, but remove none.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove old builds, models and logs. Results stay, and so does what a baseline needs."""

    with connect() as client:
        asked = json.dumps({"keep_s": keep.total_seconds(), "dry_run": dry_run})
        pruned = json.loads(client.call("POST", "/prune", asked.encode()))
    if as_json:
        print_json(pruned)
    else:
        amount = f"{plural(pruned['blobs'], 'file')}, {pruned['bytes'] / 1e6:,.0f} MB"
        tell(f"{'Would remove' if dry_run else 'Removed'} {amount}.")
