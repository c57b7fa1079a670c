"""Rename, merge or delete a suite's history."""

from typing import Annotated

import typer

from orchestrator.cli.support.confirmation import YesFlag
from orchestrator.cli.support.connection import connect, project_here
from orchestrator.cli.support.housekeeping import change_history
from orchestrator.cli.support.options import name_option
from orchestrator.cli.support.output import JsonFlag
from workers.client.http import Client
from workers.common.errors import UsageError

suite = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The suite's name.")]
ProjectName = Annotated[str | None, name_option("The suite's project. Default: that of the nearest phonerack.yml.")]


def _project(client: Client, given: str | None) -> str:
    if (name := project_here(client) if given is None else given) is None:
        raise UsageError("there is no phonerack.yml here or above; name the suite's project with --project")
    return name


@suite.command()
def rename(
    name: Name,
    new: Annotated[str, typer.Argument(metavar="NEW", help="A name that has no history.")],
    project: ProjectName = None,
    as_json: JsonFlag = False,
) -> None:
    """Rename a suite, keeping its runs, trends, baseline and alerts."""
    with connect() as client:
        change_history(client, "rename", _project(client, project), name, new, True, as_json)


@suite.command()
def merge(
    name: Name,
    into: Annotated[
        str, typer.Argument(metavar="INTO", help="The suite that stays. If it has a baseline, so does that.")
    ],
    project: ProjectName = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Join a suite's history to another's."""
    with connect() as client:
        change_history(client, "merge", _project(client, project), name, into, yes, as_json)


@suite.command()
def delete(name: Name, project: ProjectName = None, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Delete a suite's results, trends, baseline and alerts."""
    with connect() as client:
        change_history(client, "delete", _project(client, project), name, None, yes, as_json)
