"""`token` and `db`."""

import json
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import typer

from orchestrator.cli.options import span, time_option
from orchestrator.cli.output import JsonFlag, print_json, show, tell, write
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import plural

token = typer.Typer(help="Create, list and revoke a farm's tokens.", no_args_is_help=True)
db = typer.Typer(help="Look after what is stored.", no_args_is_help=True)


class Role(StrEnum):
    read = "read"
    submit = "submit"
    worker = "worker"
    untrusted = "untrusted"
    admin = "admin"


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    role: Annotated[Role, typer.Option(help="What it may do.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    from orchestrator.cli.connection import connect

    with connect(Settings.from_environment()) as client:
        created = json.loads(client.call("POST", "/tokens", json.dumps({"name": name, "role": role}).encode()))
    if as_json:
        print_json(created)
    else:
        write(f"{created['token']}\n")


@token.command("list")
def list_tokens(as_json: JsonFlag = False) -> None:
    """List tokens, without their secrets."""
    from orchestrator.cli.connection import connect
    from orchestrator.reports.terminal import table

    with connect(Settings.from_environment()) as client:
        found = client.pages("/tokens")
    if as_json:
        print_json(found)
    elif found:
        rows = [(one["name"], one["role"], one["created_at"][:10], (one["revoked_at"] or "")[:10]) for one in found]
        show(lambda console: console.print(table(("name", "role", "created", "revoked"), rows)))
    else:
        tell("There are no tokens.")


@token.command()
def revoke(name: str) -> None:
    """Make a token worthless, at once."""
    from orchestrator.cli.connection import connect, segment

    with connect(Settings.from_environment()) as client:
        client.call("DELETE", f"/tokens/{segment(name)}")
    tell(f"The token '{name}' is revoked.")


@db.command("after-restore")
def after_restore() -> None:
    """Revoke every token and empty the outbox of a restored database.

    Run it with the coordinator's settings, before `serve`.
    """
    from orchestrator.local import records
    from orchestrator.service.home import served

    settings = Settings.from_environment()
    if settings.url or served(settings):
        raise UsageError("stop `phonerack serve`, and run this with its settings, without PHONERACK_URL")
    tokens, posts = records.after_restore(settings, tell)
    tell(f"Revoked {plural(tokens, 'token')}, and dropped {plural(posts, 'unsent post')}.")
    tell("Make new tokens with `phonerack token create`.")
    tell("If PHONERACK_ADMIN_TOKEN or PHONERACK_WORKER_TOKEN is set, change it.")


@db.command()
def prune(
    keep: Annotated[timedelta, time_option(envvar="PHONERACK_KEEP", help="Keep the files of runs this recent.")] = span(
        "30d"
    ),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove old builds, models and logs. Results stay, and so does what a baseline needs."""
    from orchestrator.cli.connection import connect

    with connect(Settings.from_environment()) as client:
        asked = json.dumps({"keep_s": keep.total_seconds(), "dry_run": dry_run})
        pruned = json.loads(client.call("POST", "/prune", asked.encode()))
    if as_json:
        print_json(pruned)
    else:
        amount = f"{plural(pruned['blobs'], 'file')}, {pruned['bytes'] / 1e6:,.0f} MB"
        tell(f"{'Would remove' if dry_run else 'Removed'} {amount}.")
