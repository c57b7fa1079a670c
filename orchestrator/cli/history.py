"""`report`, `runs` and `logs`."""

import io
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.output import JsonFlag, json_text, print_json, show, tell, write
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import decode, printable

if TYPE_CHECKING:
    from orchestrator.results import RunView

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's number, or 'last'.")]


class Format(StrEnum):
    text = "text"
    html = "html"
    json = "json"


def _load(settings: Settings, name: str) -> "RunView":
    from orchestrator.store.database import Database
    from orchestrator.store.views import find_run, view_run

    with Database(settings) as database, database.reading() as session:
        return view_run(find_run(session, name))


def report(
    run: RunName = "last",
    kind: Annotated[Format, typer.Option("--format", help="The form of the report.")] = Format.text,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    redacted: Annotated[bool, typer.Option("--redact", help="Leave out keys, personal paths and prompts.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a stored run."""
    from rich.console import Console

    from orchestrator.reports.html import render_html, report_path
    from orchestrator.reports.redaction import redact
    from orchestrator.reports.terminal import print_run

    settings = Settings.from_environment()
    view = _load(settings, run)
    if (saved := report_path(settings.reports, view)).exists():
        view.report = str(saved)
    if redacted:
        view = redact(view, [Path.home(), settings.home])
    text = io.StringIO()
    if as_json or kind is Format.json:
        text.write(json_text(view))
    elif kind is Format.html:
        text.write(render_html(view))
    elif output:
        print_run(Console(file=text, width=120), view, setting=redacted)
    else:
        show(lambda console: print_run(console, view, setting=redacted))
    if output is None:
        # As ASCII, so that a page is right whatever the terminal's encoding.
        write(text.getvalue().encode("ascii", "xmlcharrefreplace").decode())
        return
    try:
        output.write_text(text.getvalue(), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from error


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many to list.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """List the latest runs."""
    from orchestrator.reports.rows import revisions
    from orchestrator.reports.terminal import status_text, table
    from orchestrator.store.database import Database
    from orchestrator.store.views import recent_runs

    with Database(Settings.from_environment()) as database, database.reading() as session:
        found = recent_runs(session, limit)
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (run.id, status_text(run.status), f"{run.started_at.astimezone():%F %H:%M}", run.project, revisions(run))
            for run in found
        ]
        show(lambda console: console.print(table(("run", "status", "started", "project", "revision"), rows, ["run"])))
    else:
        tell("There are no runs yet. Try `phonerack demo`.")


def logs(
    run: RunName = "last",
    every: Annotated[bool, typer.Option("--all", help="Every launch, not only the last of each side.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a run's build and launch logs."""
    from orchestrator.reports.rows import case_name
    from workers.blobs import BlobStore

    settings = Settings.from_environment()
    view, blobs = _load(settings, run), BlobStore(settings.blobs)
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
    found = (
        {"title": title, "text": decode(blobs.path(log).read_bytes()) if blobs.has(log) else "(no longer stored)"}
        for title, log in titles
    )
    if as_json:
        print_json(list(found))
        return
    for entry in found:
        write(printable(f"=== {entry['title']}\n{entry['text']}\n"))
