"""`report`, `runs`, `logs` and `cancel`."""

import io
import sys
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import RunName
from orchestrator.cli.output import JsonFlag, json_text, print_json, show, tell, write
from orchestrator.config.settings import Settings
from workers.text import decode, printable

if TYPE_CHECKING:
    from orchestrator.results import RunView
    from workers.agent.client import Client


class Format(StrEnum):
    text = "text"
    html = "html"
    md = "md"
    json = "json"
    junit = "junit"
    csv = "csv"


def _load(client: "Client", name: str) -> "RunView":
    from orchestrator.cli.connection import segment
    from orchestrator.results import RunView

    return RunView.model_validate_json(client.call("GET", f"/runs/{segment(name)}"))


def report(
    run: RunName = "last",
    kind: Annotated[Format, typer.Option("--format", help="The form of the report.")] = Format.text,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    redacted: Annotated[bool, typer.Option("--redact", help="Leave out keys, personal paths and prompts.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a stored run."""
    from rich.console import Console

    from orchestrator.cli.connection import connect
    from orchestrator.cli.files import RENDERERS, write_file
    from orchestrator.reports.html import report_path
    from orchestrator.reports.markdown import render_markdown
    from orchestrator.reports.redaction import redact
    from orchestrator.reports.run_terminal import print_run

    settings = Settings.from_environment()
    with connect(settings) as client:
        view = _load(client, run)
    if (saved := report_path(settings.reports, view)).exists():
        view.report = str(saved)
    if redacted:
        view = redact(view, [Path.home(), settings.home])
    text = io.StringIO()
    if as_json or kind is Format.json:
        text.write(json_text(view))
    elif kind is Format.md:
        text.write(render_markdown(view, setting=redacted))
    elif kind in RENDERERS:
        text.write(RENDERERS[kind](view))
    elif output:
        print_run(Console(file=text, width=120), view, setting=redacted)
    else:
        show(lambda console: print_run(console, view, setting=redacted))
    if output:
        write_file(output, text.getvalue())
    elif kind in (Format.md, Format.csv):
        # These are read as UTF-8, and cells and code blocks do not know entities.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write(text.getvalue())
    else:
        # As ASCII, so that a page is right whatever the terminal's encoding.
        write(text.getvalue().encode("ascii", "xmlcharrefreplace").decode())


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many to list.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """List the latest runs."""
    from orchestrator.cli.connection import connect
    from orchestrator.reports.rows import revisions
    from orchestrator.reports.terminal import status_text, table
    from orchestrator.results import RunSummary

    with connect(settings := Settings.from_environment()) as client:
        found = [RunSummary.model_validate(item) for item in client.pages("/runs", limit)]
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                run.id,
                status_text(run.status),
                f"{run.started_at.astimezone():%F %H:%M}",
                run.project,
                "" if run.trigger == "cli" else run.trigger.replace("_", " "),
                revisions(run),
            )
            for run in found
        ]
        headers = ("run", "status", "started", "project", "kind", "revision")
        show(lambda console: console.print(table(headers, rows, ["run"])))
    else:
        tell(f"There are no runs yet. Try `phonerack {'run' if settings.url else 'demo'}`.")


def logs(
    run: RunName = "last",
    every: Annotated[bool, typer.Option("--all", help="Every launch, not only the last of each side.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a run's build and launch logs."""
    from orchestrator.cli.connection import connect

    with connect(Settings.from_environment()) as client:
        found = ({"title": title, "text": _read_log(client, log)} for title, log in _logs(_load(client, run), every))
        if as_json:
            print_json(list(found))
            return
        for entry in found:
            write(printable(f"=== {entry['title']}\n{entry['text']}\n"))


def _logs(view: "RunView", every: bool) -> list[tuple[str, str]]:
    from orchestrator.reports.rows import case_name

    titles = [(f"build {build.name} ({build.side}, {build.target})", build.log) for build in view.builds if build.log]
    for job in view.jobs:
        # The cases of one cell share their launches.
        for case in {tuple(launch.log for launch in case.launches): case for case in job.cases}.values():
            last = {launch.side: launch for launch in case.launches}
            titles += [
                (f"{case_name(job, case)} on {job.phone_label}, launch {number} ({launch.side})", launch.log)
                for number, launch in enumerate(case.launches, 1)
                if every or launch.failure or launch is last[launch.side]
            ]
    return titles


def _read_log(client: "Client", sha256: str) -> str:
    from workers.agent.client import Refused

    try:
        return decode(client.call("GET", f"/blobs/{sha256}"))
    except Refused as refused:
        if refused.status != HTTPStatus.NOT_FOUND:
            raise
        return "(no longer stored)"


def cancel(run: RunName) -> None:
    """Cancel a run, and stop what it runs on phones."""
    from orchestrator.cli.connection import connect, segment
    from orchestrator.results import RunSummary

    with connect(Settings.from_environment()) as client:
        ended = RunSummary.model_validate_json(client.call("POST", f"/runs/{segment(run)}/cancel"))
    tell(
        f"Run {ended.id} is cancelled." if ended.status == "cancelled" else f"Run {ended.id} had ended: {ended.status}."
    )
