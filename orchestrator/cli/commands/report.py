"""Show a stored run."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from orchestrator.cli.support.connection import connect, load_run
from orchestrator.cli.support.options import RunName
from orchestrator.cli.support.output import JsonFlag, json_text, show, write
from orchestrator.cli.support.report_files import RENDERERS, write_file
from orchestrator.config.settings import Settings
from orchestrator.reports.run.html import report_path
from orchestrator.reports.run.markdown import render_markdown
from orchestrator.reports.run.redaction import redact
from orchestrator.reports.run.terminal import print_run

ReportFormat = Literal["text", "html", "md", "json", "junit", "csv"]


def report(
    run: RunName = "last",
    kind: Annotated[ReportFormat, typer.Option("--format", help="The report's format.")] = "text",
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    redacted: Annotated[bool, typer.Option("--redact", help="Leave out keys, personal paths and prompts.")] = False,
    as_json: JsonFlag = False,
) -> None:
    settings = Settings.from_environment()
    with connect(settings) as client:
        view = load_run(client, run)
    if (saved := report_path(settings.reports, view)).exists():
        view.report = str(saved)
    if redacted:
        view = redact(view, [Path.home(), settings.home])
    text = io.StringIO()
    if as_json or kind == "json":
        text.write(json_text(view))
    elif kind == "md":
        text.write(render_markdown(view, setting=redacted))
    elif kind in RENDERERS:
        text.write(RENDERERS[kind](view))
    elif output:
        print_run(Console(file=text, width=120), view, setting=redacted)
    else:
        show(lambda console: print_run(console, view, setting=redacted))
    if output:
        write_file(output, text.getvalue())
    elif kind in ("md", "csv"):
        # Markdown and CSV are read as UTF-8. Character entities would not work in CSV cells or code blocks.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write(text.getvalue())
    else:
        # Write ASCII with character entities, so that HTML and XML are right whatever the terminal's encoding.
        write(text.getvalue().encode("ascii", "xmlcharrefreplace").decode())
