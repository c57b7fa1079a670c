"""Measure an earlier run's commits and config again."""

from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.options import RunName, Virtual
from orchestrator.cli.support.output import JsonFlag
from orchestrator.cli.support.session import open_session, print_result
from orchestrator.config.settings import Settings
from workers.protocol.expectations import MOST_TIMES_LONGER


def rerun(
    run: RunName = "last",
    longer: Annotated[
        int, typer.Option(min=1, max=MOST_TIMES_LONGER, metavar="N", help="Allow N times the time and launches.")
    ] = 1,
    virtual: Virtual = None,
    as_json: JsonFlag = False,
) -> None:
    with open_session(Settings.from_environment(), virtual) as session:
        result = session.rerun(run, longer)
    print_result(result, as_json)
    raise typer.Exit(ExitStatus.of(result.status))
