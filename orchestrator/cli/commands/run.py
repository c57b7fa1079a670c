"""Build the work tree or a revision, measure it on phones, and report.

Exit status: 0 passed, 1 failed, 2 wrong usage or config, 3 inconclusive or cancelled.
"""

from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.options import (
    Base,
    BaseModels,
    ConfigFile,
    Dirty,
    HeadModels,
    HtmlFile,
    JunitFile,
    MarkdownFile,
    Phones,
    Rev,
    Suites,
    Virtual,
)
from orchestrator.cli.support.output import JsonFlag
from orchestrator.cli.support.report_files import clear_places
from orchestrator.cli.support.session import run_project
from orchestrator.planning.submission import SEEDS, Priority
from orchestrator.submit.prepare import RunRequest


def run(
    rev: Rev = None,
    base: Base = None,
    model: HeadModels = None,
    base_model: BaseModels = None,
    baseline: Annotated[
        bool | None, typer.Option(help="Compare with the pinned baseline. Default: if there is one, and no --base.")
    ] = None,
    suite: Suites = None,
    phone: Phones = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    dirty: Dirty = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Do not pass if a phone is missing or a gate is not met.")
    ] = False,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first proven failure.")] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Profile every cell, not only those that got slower.")
    ] = False,
    priority: Annotated[Priority, typer.Option(help="The run's priority in a farm's queue.")] = "normal",
    history: Annotated[
        bool | None, typer.Option(help="Add the results to the trends. Default: if REV is on the main line.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=SEEDS - 1, metavar="N", help="Launch in the order of an earlier job that had this seed."
        ),
    ] = None,
    markdown: MarkdownFile = None,
    junit: JunitFile = None,
    html: HtmlFile = None,
    as_json: JsonFlag = False,
) -> None:
    request = RunRequest(
        rev,
        base,
        suite or (),
        phone or (),
        dirty,
        strict,
        baseline,
        priority=priority,
        history=history,
        seed=seed,
        fail_fast=fail_fast,
        profile="always" if profile else "slowdowns",
        models={"head": model or (), "base": base_model or ()},
    )
    files = {kind: path for kind, path in {"md": markdown, "junit": junit, "html": html}.items() if path}
    clear_places(files)
    raise typer.Exit(ExitStatus.of(run_project(config, request, virtual, as_json, files)))
