"""`import` and `export`."""

import io
import sys
from contextlib import suppress
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.output import JsonFlag, print_json, tell, write
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import printable


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


class Format(StrEnum):
    csv = "csv"
    json = "json"


def _name(help: str) -> Any:
    return typer.Option(metavar="NAME", help=help)


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{help} Repeatable.")


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="- is stdin.")],
    project: Annotated[str | None, _name("Default: the file's, else phonerack.yml's.")] = None,
    suite: Annotated[str | None, _name("With a suite of phonerack.yml, its runs continue the series.")] = None,
    build: Annotated[str | None, _name("Default: the file's, else the suite's only one.")] = None,
    phone: Annotated[str | None, _name("An alias, serial or id; or a new name.")] = None,
    commit: Annotated[str | None, typer.Option(metavar="HASH", help="For rows that have none.")] = None,
    date: Annotated[str | None, typer.Option("--date", metavar="DATE", help="For rows that have none.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read a date such as 01/02/26.")] = None,
    decimal: Annotated[Decimal | None, typer.Option(help="The decimal mark, for a value such as 1,234.")] = None,
    encoding: Annotated[str | None, _name("Such as gbk or cp1252. Default: UTF-8, or UTF-16 with a BOM.")] = None,
    param: Annotated[list[str] | None, _column("Make this unknown column a param.")] = None,
    ignore: Annotated[list[str] | None, _column("Rows that differ only in this unknown column are alike.")] = None,
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Orders the commits. Default: this one.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the nearest phonerack.yml.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add history from files.

    It reads tables, exports, and the output of llama-bench and Google Benchmark.
    Importing twice adds nothing, and neither does a bad file. `phonerack imports undo` takes an import back.
    """
    from orchestrator.cli.connection import connect, project_name
    from orchestrator.config.project import Project
    from orchestrator.exchange.importing import read_files, send
    from orchestrator.exchange.samples import Notes, Options

    settings, notes = Settings.from_environment(), Notes()

    def name_of(found: Project) -> str:
        with connect(settings) as client:
            return project_name(client, found)

    reading = date_order, decimal, repo, config, encoding, tuple(param or ()), tuple(ignore or ())
    options = Options(project, suite, build, phone, commit, date, *reading, name_of)
    with read_files(files, options, notes) as spool:
        for note in notes():
            tell(note)
        with connect(settings) as client:
            counts = send(spool, client, ", ".join("stdin" if str(file) == "-" else file.name for file in files))
    if as_json:
        print_json(counts)
    else:
        known = f"; {counts.duplicates:,} {'was' if counts.duplicates == 1 else 'were'} there already"
        write(f"Imported {counts.imported:,} sample{'s' * (counts.imported != 1)}{known * bool(counts.duplicates)}.\n")
    if counts.id:
        tell(f"This is import {counts.id}; `phonerack imports undo {counts.id}` takes it back.")


def export(
    kind: Annotated[Format | None, typer.Option("--format", help="Default: json for a .json file, else csv.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here instead of to stdout.")] = None,
    project: Annotated[str | None, _name("Only this project.")] = None,
    suite: Annotated[str | None, _name("Only this suite.")] = None,
    phone: Annotated[str | None, _name("Only this phone.")] = None,
    case: Annotated[str | None, _name("Only this case.")] = None,
    metric: Annotated[str | None, _name("Only this metric.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write all history, in a form that `import` reads back."""
    from orchestrator.cli.connection import connect
    from orchestrator.cli.files import write_pieces
    from orchestrator.exchange import exporting

    if as_json and kind is Format.csv:
        raise UsageError("--json and --format csv contradict each other")
    as_json = as_json or (kind is Format.json if kind else bool(output and output.suffix.lower() == ".json"))
    filters = {"project": project, "suite": suite, "phone": phone, "case": case, "metric": metric}
    with connect(Settings.from_environment()) as client:
        points = exporting.read_points(client, filters)
        if (first := next(points, None)) is None:
            tell("No history matches." if any(filters.values()) else "There is no history yet.")
        pieces = (exporting.as_json if as_json else exporting.as_csv)(chain([first] if first else [], points))
        if output and str(output) != "-":
            write_pieces(output, pieces)
            return
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with suppress(BrokenPipeError):  # a reader that has left, as `head` does
            sys.stdout.writelines(map(printable, pieces) if sys.stdout.isatty() else pieces)
        write("")
