"""Measure an earlier run's commits and config again."""

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.options import RunName, Virtual
from orchestrator.cli.support.output import JsonFlag
from orchestrator.cli.support.session import open_session, print_result
from orchestrator.config.settings import Settings


def rerun(run: RunName = "last", virtual: Virtual = None, as_json: JsonFlag = False) -> None:
    with open_session(Settings.from_environment(), virtual) as session:
        result = session.rerun(run)
    print_result(result, as_json)
    raise typer.Exit(ExitStatus.of(result.status))
