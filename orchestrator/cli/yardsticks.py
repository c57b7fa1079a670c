"""`accept` and `baseline`: choosing what later runs are held to."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import plural

if TYPE_CHECKING:
    from workers.agent.client import Client

Suites = Annotated[list[str] | None, typer.Option("--suite", metavar="NAME", help="Only this suite. Repeatable.")]


def _send(client: "Client", run: str, action: str, reason: str | None, suites: list[str] | None, **more: str) -> bytes:
    from orchestrator.cli.connection import segment

    body = json.dumps({"reason": reason or None, "suites": suites or [], **more})
    return client.call("POST", f"/runs/{segment(run)}/{action}", body.encode())


def accept(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's number, or 'last'.")] = "last",
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it is right. Required.")] = None,
    suites: Suites = None,
) -> None:
    """Record a run's output, and a nightly run's speed, as right."""
    from orchestrator.cli.connection import connect

    with connect(Settings.from_environment()) as client:
        done = json.loads(_send(client, run, "accept", reason, suites))
    if done["cases"]:
        tell(f"Accepted the output of {plural(done['cases'], 'case')} from run {done['id']}.")
    if done["references"]:
        tell(f"Run {done['id']} now counts as passed for the next night to be paired against.")


def baseline(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The run to pin; without it, list the pins.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why this run. Required to pin.")] = None,
    suites: Suites = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Stop comparing with this run.")] = False,
    carry_to: Annotated[
        str | None, typer.Option(metavar="RUN", help="Keep it after a rename, under the names that this run has.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Pin a run for later runs to be compared with."""
    from orchestrator.cli.connection import connect
    from orchestrator.reports.terminal import table

    if run is None and (reason or suites or unpin or carry_to):
        raise UsageError("name the run: its number, or 'last'")
    if unpin and carry_to:
        raise UsageError("give --unpin or --carry-to, and not both")
    with connect(Settings.from_environment()) as client:
        if run and carry_to:
            _send(client, run, "carry", reason, suites, to=carry_to)
        elif run:
            _send(client, run, "unpin" if unpin else "pin", reason, suites)
        pins = client.pages("/baselines")
    if as_json:
        print_json(pins)
    elif pins:
        show(lambda console: console.print(table(list(pins[0]), [list(pin.values()) for pin in pins])))
    else:
        tell("No baseline is pinned.")
