"""Pin a run as the baseline that later runs are compared with."""

from typing import Annotated

import typer

from orchestrator.cli.support.connection import act_on_run, connect
from orchestrator.cli.support.options import Suites
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.reports.terminal_tables import table
from workers.common.errors import UsageError


def baseline(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The run to pin; without it, list the pins.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why this run is the baseline. Required to pin.")
    ] = None,
    suites: Suites = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Stop comparing with this run.")] = False,
    carry_to: Annotated[
        str | None, typer.Option(metavar="RUN", help="Keep the baseline after a rename, under the names in this run.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    if run is None and (reason or suites or unpin or carry_to):
        raise UsageError("name the run: its number, or 'last'")
    if unpin and carry_to:
        raise UsageError("give --unpin or --carry-to, and not both")
    with connect() as client:
        if run and carry_to:
            act_on_run(client, run, "carry", reason, suites, to=carry_to)
        elif run:
            act_on_run(client, run, "unpin" if unpin else "pin", reason, suites)
        pins = client.pages("/baselines")
    if as_json:
        print_json(pins)
    elif pins:
        columns = [key for key in pins[0] if key != "commit"]
        show(lambda console: console.print(table(columns, [[pin[key] for key in columns] for pin in pins])))
    else:
        tell("No baseline is pinned.")
