"""Add history from files.

Reads tables, Phonerack's exports, and the output of llama-bench, MNN's llm_bench, Google Benchmark,
Macrobenchmark and github-action-benchmark.
Importing a file again adds nothing, and neither does an invalid file. `phonerack imports undo` reverts an import.

A table has a row for each sample, with the columns case, metric and value, and optionally date, commit, phone, project,
suite, build, params, better, unit, os and driver. Or it has a column for each metric, such as "Decode (tok/s)". It may
have any usual separator, title rows and decimal commas. Save a spreadsheet as CSV first.

Dates without a zone are UTC. MNN's and Macrobenchmark's files have no date or commit, so give --date or --commit.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from orchestrator.cli.support.connection import connect, project_name
from orchestrator.cli.support.options import name_option
from orchestrator.cli.support.output import JsonFlag, print_json, tell, write
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.import_export.importing import read_files, send
from orchestrator.import_export.samples import ImportOptions, Notes

DateOrder = Literal["dmy", "mdy", "ymd"]


Decimal = Literal["point", "comma"]


def _repeated(help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(metavar=metavar, help=f"{help} Repeatable.")


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The files to import; - for stdin.")],
    project: Annotated[str | None, name_option("The project. Default: the file's, else phonerack.yml's.")] = None,
    suite: Annotated[
        str | None, name_option("The suite. If phonerack.yml has it, its runs continue the imported series.")
    ] = None,
    build: Annotated[str | None, name_option("The build. Default: the file's, else the suite's only one.")] = None,
    phone: Annotated[str | None, name_option("The phone's alias, serial or id, or a new name.")] = None,
    commit: Annotated[str | None, typer.Option(metavar="HASH", help="The commit for rows that have none.")] = None,
    date: Annotated[
        str | None, typer.Option("--date", metavar="DATE", help="The date for rows that have none.")
    ] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read a date such as 01/02/26.")] = None,
    decimal: Annotated[Decimal | None, typer.Option(help="The decimal mark, for a value such as 1,234.")] = None,
    encoding: Annotated[str | None, name_option("Such as gbk or cp1252. Default: UTF-8, or UTF-16 with a BOM.")] = None,
    param: Annotated[list[str] | None, _repeated("Treat this unknown column as a case parameter.")] = None,
    ignore: Annotated[list[str] | None, _repeated("Join rows that differ only in this unknown column.")] = None,
    metric: Annotated[
        list[str] | None,
        _repeated("Read this column of a wide table as a metric, such as ttft=ttft_s.", "COLUMN[=NAME]"),
    ] = None,
    case: Annotated[
        str | None, name_option("A wide table's column that has the case, or one name for all rows.")
    ] = None,
    higher: Annotated[list[str] | None, _repeated("Higher is better for this metric or case.", "NAME")] = None,
    lower: Annotated[list[str] | None, _repeated("Lower is better for this metric or case.", "NAME")] = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The repository that orders the commits. Default: the current one."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the nearest phonerack.yml.")] = None,
    as_json: JsonFlag = False,
) -> None:
    settings, notes = Settings.from_environment(), Notes()

    def name_of(found: Project) -> str:
        with connect(settings) as client:
            return project_name(client, found)

    reading = date_order, decimal, repo, config, encoding, tuple(param or ()), tuple(ignore or ())
    meaning = case, tuple(metric or ()), tuple(higher or ()), tuple(lower or ())
    options = ImportOptions(project, suite, build, phone, commit, date, *reading, name_of, *meaning)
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
