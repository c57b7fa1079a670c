"""List runs, or give one a note or hide it from the trends."""

import json
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from orchestrator.api_models.runs import ListedRun, RunStatus, RunSummary
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.options import RunName, name_option
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from orchestrator.reports.history.runs import print_runs
from workers.common.errors import UsageError
from workers.common.text import parse_duration

runs = typer.Typer()
Kind = Literal["cli", "nightly", "pull_request", "bisect", "noise"]
RunNames = Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs' numbers, or 'last'.")]


def _moment(text: str) -> str:
    try:
        span = parse_duration(text)
        return (datetime.fromisoformat(text).astimezone(UTC) if span is None else datetime.now(UTC) - span).isoformat()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since takes a time such as 12h or 7d, or a date such as 2026-03-31, not '{text}'"
        ) from None


@runs.callback(invoke_without_command=True)
def _list(
    context: typer.Context,
    project: Annotated[str | None, name_option("Only this project's runs.")] = None,
    suite: Annotated[str | None, name_option("Only runs of this suite.")] = None,
    status: Annotated[RunStatus | None, typer.Option(help="Only runs with this status.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="Only runs that were started this way.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Words in the note, reason, revisions or config's name.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A time ago, such as 7d, or a date.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List the probes of bisections too, as --json does.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many to list.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    if context.invoked_subcommand:
        return

    filters = {"project": project, "suite": suite, "status": status, "trigger": kind, "search": search}
    filters["since"] = since and _moment(since)
    query = {name: value for name, value in filters.items() if value}
    with connect(settings := Settings.from_environment()) as client:
        found = client.pages("/runs", limit, query | {"probes": str(everything or as_json or bool(kind))})
        has_probes = not (found or as_json) and client.pages("/runs", 1, query)
    listed = [ListedRun.model_validate(item) for item in found]
    if as_json:
        print_json(listed)
    elif listed:
        show(lambda console: print_runs(console, listed))
    elif has_probes:
        tell("There are only probes of bisections; --all lists them.")
    elif query:
        tell("No run matches.")
    else:
        tell(f"There are no runs yet. Try `phonerack {'run' if settings.url else 'demo'}`.")


@runs.command()
def note(run: RunName, text: Annotated[str, typer.Argument(metavar="TEXT", help="An empty one removes it.")]) -> None:
    """Give a run a note, in place of any that it has."""
    with connect() as client:
        answer = client.call("POST", f"/runs/{segment(run)}/note", json.dumps({"note": text}).encode())
    noted = RunSummary.model_validate_json(answer)
    tell(f"Run {noted.id} has {'that' if noted.note else 'no'} note.")


def _set_hidden(names: list[str], action: str, outcome: str) -> None:
    with connect() as client:
        for name in names:
            run = RunSummary.model_validate_json(client.call("POST", f"/runs/{segment(name)}/{action}"))
            tell(f"Run {run.id} is {outcome}.")


@runs.command()
def hide(names: RunNames) -> None:
    """Leave runs out of the trends. Nothing is deleted."""
    _set_hidden(names, "hide", "hidden from the trends")


@runs.command()
def unhide(names: RunNames) -> None:
    """Bring hidden runs back."""
    _set_hidden(names, "unhide", "no longer hidden")
