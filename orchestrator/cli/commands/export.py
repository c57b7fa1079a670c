"""Write all history, in a form that `import` reads back.

CSV has a row for each sample, and JSON a list of points. Runs, logs, alerts and pinned baselines are not included.
"""

import io
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.options import name_option
from orchestrator.cli.support.output import JsonFlag, tell, write
from orchestrator.cli.support.report_files import write_pieces
from orchestrator.import_export import exporting
from workers.common.errors import UsageError
from workers.common.text import printable

ExportFormat = Literal["csv", "json"]


def export(
    kind: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: json for a .json file, else csv.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    project: Annotated[str | None, name_option("Only this project.")] = None,
    suite: Annotated[str | None, name_option("Only this suite.")] = None,
    phone: Annotated[str | None, name_option("Only this phone.")] = None,
    case: Annotated[str | None, name_option("Only this case.")] = None,
    metric: Annotated[str | None, name_option("Only this metric.")] = None,
    as_json: JsonFlag = False,
) -> None:
    if as_json and kind == "csv":
        raise UsageError("--json and --format csv contradict each other")
    as_json = as_json or (kind == "json" if kind else bool(output and output.suffix.lower() == ".json"))
    filters = {"project": project, "suite": suite, "phone": phone, "case": case, "metric": metric}
    with connect() as client:
        points = exporting.read_points(client, filters)
        if (first := next(points, None)) is None:
            tell("No history matches." if any(filters.values()) else "There is no history yet.")
        pieces = (exporting.as_json if as_json else exporting.as_csv)(chain([first] if first else [], points))
        if output and str(output) != "-":
            write_pieces(output, pieces)
            return
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with suppress(BrokenPipeError):  # the reader closed the pipe, as `head` does
            sys.stdout.writelines(map(printable, pieces) if sys.stdout.isatty() else pieces)
        write("")
