"""Maintain the database and the stored files."""

import os
import sys
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import IO, Annotated

import httpx
import typer

from orchestrator.api_models.farm import Pruned, PruneRequest, Usage
from orchestrator.cli.support.confirmation import YesFlag, confirm
from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.options import span, time_option
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from orchestrator.hosting import embedded_api
from orchestrator.hosting.backup import back_up
from orchestrator.hosting.find_coordinator import served
from orchestrator.hosting.restore import restore_backup
from orchestrator.reports.formatting import stamp
from orchestrator.reports.usage import describe_pruned, print_usage
from workers.common.blobs import replacing
from workers.common.errors import HostError, UsageError
from workers.common.text import byte_size, plural, some

db = typer.Typer(no_args_is_help=True)

_Keep = Annotated[timedelta, time_option(envvar="PHONERACK_KEEP", help="Keep the files of runs this recent.")]
_USUAL_KEEP = "30d"
# The coordinator answers only once it has looked at every stored file.
_SLOW = httpx.Timeout(1800, connect=10)


@db.command()
def usage(keep: _Keep = span(_USUAL_KEEP), as_json: JsonFlag = False) -> None:
    """Show what takes the space, and what pruning would free."""

    with connect() as client:
        found = Usage.model_validate_json(
            client.call("GET", "/usage", query={"keep_s": str(keep.total_seconds())}, timeout=_SLOW)
        )
    if as_json:
        print_json(found)
    else:
        typed = f"{keep.total_seconds():.0f}s" if keep.seconds else f"{keep.days}d"
        flag = "" if typed == _USUAL_KEEP else f" --keep {typed}"
        show(lambda console: print_usage(console, found, f"phonerack db prune{flag}"))


@db.command()
def prune(
    keep: _Keep = span(_USUAL_KEEP),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the files, but remove none.")] = False,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove old builds, models and logs. Results stay, and so does what a baseline needs.

    It asks first if it runs at a terminal.
    """

    with connect() as client:

        def ask_for(dry_run: bool) -> Pruned:
            request = PruneRequest(keep_s=keep.total_seconds(), dry_run=dry_run)
            return Pruned.model_validate_json(client.call("POST", "/prune", request, timeout=_SLOW))

        # Scheduled scripts have no terminal, and `serve` removes the same files unasked.
        asks = not (yes or dry_run) and os.isatty(0) and os.isatty(2)
        pruned = ask_for(dry_run or asks)
        if asks and (pruned.bytes or pruned.blobs):
            confirm(describe_pruned(pruned, "This removes"), "Remove them?", yes=False)
            pruned = ask_for(dry_run=False)
    if as_json:
        print_json(pruned)
        return
    tell(describe_pruned(pruned, "Would remove" if dry_run else "Removed"))
    if pruned.over_cap:
        tell(pruned.over_cap)
    elif not pruned.bytes:
        tell("Files stay for --keep, and for a day after their last use. See `phonerack db usage`.")


@db.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write, or - for standard output.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write the database and its builds, models and logs to one file. Runs may go on meanwhile."""

    settings = _own_settings("backup")
    with _created(file, overwrite, settings) as into:
        held = back_up(settings, into)
    files = f"{plural(held.blobs, 'file')} ({byte_size(held.manifest.blob_bytes)})"
    tell(f"Backed up {plural(held.runs, 'run')} and {files}{'' if str(file) == '-' else f' to {file}'}.")
    if held.damaged:
        tell(f"warning: {plural(held.damaged, 'stored file')} had the wrong hash, and will not be restored")
    _warn_of_bare_pins(held.bare_pins)
    if held.has_secrets:
        key = "PHONERACK_SECRETS_KEY" if settings.secrets_key else settings.home / "secrets.key"
        tell(f"The key to projects' secrets is not in the backup. Keep a copy of {key} in another place.")


@db.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `db backup`, or - for standard input.")],
) -> None:
    """Read a backup into an empty home or database."""

    settings = _own_settings("restore")
    if served(settings):
        raise UsageError(f"`phonerack serve` is using {settings.home}; stop it first")
    with _opened(file) as source:
        done = restore_backup(settings, source, "the input" if str(file) == "-" else str(file), tell)
    tell(
        f"Restored {plural(done.runs, 'run')} and {plural(done.blobs, 'file')}, as they were at {stamp(done.taken_at)}."
    )
    if done.cancelled:
        tell(f"Cancelled what was under way then: {some([f'run {run}' for run in done.cancelled], 5)}.")
    if done.tokens or done.posts:
        _tell_revoked(done.tokens, done.posts)
    for problem in done.lost_keys:
        tell(f"warning: {problem}")
    _warn_of_bare_pins(done.bare_pins)


@db.command("after-restore")
def after_restore() -> None:
    """Revoke every token and empty the outbox of a database that another tool restored.

    Run it with the coordinator's settings, before `serve`.
    """

    settings = Settings.from_environment()
    if settings.url or served(settings):
        raise UsageError("stop `phonerack serve`, and run this with its settings, without PHONERACK_URL")
    _tell_revoked(*embedded_api.after_restore(settings, tell))


def _tell_revoked(tokens: int, posts: int) -> None:
    tell(f"Revoked {plural(tokens, 'token')}, and dropped {plural(posts, 'unsent post')}.")
    tell("Make new tokens with `phonerack token create`.")
    tell("If PHONERACK_ADMIN_TOKEN or PHONERACK_WORKER_TOKEN is set, change it.")


def _warn_of_bare_pins(runs: list[int]) -> None:
    for run in runs:
        tell(
            f"warning: run {run} is pinned as a baseline, but the backup lacks some of its files;"
            " run that revision with --no-baseline, and pin the new run"
        )


def _own_settings(command: str) -> Settings:
    settings = Settings.from_environment()
    if settings.url:
        raise UsageError(
            f"PHONERACK_URL names a farm, and `db {command}` works only on this computer's data; run it on the"
            f" coordinator's host, with the settings of `serve`: PHONERACK_URL= phonerack db {command} FILE"
        )
    return settings


@contextmanager
def _created(file: Path, overwrite: bool, settings: Settings) -> Iterator[IO[bytes]]:
    if str(file) == "-":
        if sys.stdout.isatty():
            raise UsageError("a backup is not text; name a file, or redirect the output")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    file = file.resolve()  # so that a link is not replaced by a file
    if not file.parent.is_dir():
        raise UsageError(f"there is no folder {file.parent}")
    if file.exists() and not file.is_file():
        raise UsageError(f"{file} is not a plain file; name one, or - for standard output")
    if file.exists() and not overwrite:
        raise UsageError(f"{file} exists; name another file, or add --overwrite")
    if file.exists() and file.is_relative_to(settings.home) and not tarfile.is_tarfile(file):
        raise UsageError(f"{file} is in the home, and is not a backup; name another file")
    try:
        with replacing(file, 0o600) as into:
            yield into
    except OSError as error:
        raise HostError(f"cannot back up to {file}: {error}") from error


def _opened(file: Path) -> AbstractContextManager[IO[bytes]]:
    if str(file) == "-":
        if sys.stdin.isatty():
            raise UsageError("name a backup, or redirect the input from one")
        return nullcontext(sys.stdin.buffer)
    try:
        return file.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
