"""Run a build against itself, to measure each phone's noise."""

from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.options import ConfigFile, Dirty, Phones, Rev, Suites, Virtual
from orchestrator.cli.support.output import JsonFlag
from orchestrator.cli.support.session import run_project
from orchestrator.submit.prepare import RunRequest


def noise(
    rev: Rev = None,
    pairs: Annotated[int, typer.Option(min=8, max=1000, metavar="N", help="Pairs of launches for each cell.")] = 20,
    suite: Suites = None,
    phone: Phones = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    dirty: Dirty = False,
    as_json: JsonFlag = False,
) -> None:
    request = RunRequest(rev, None, suite or (), phone or (), dirty, noise_pairs=pairs)
    raise typer.Exit(ExitStatus.of(run_project(config, request, virtual, as_json)))
