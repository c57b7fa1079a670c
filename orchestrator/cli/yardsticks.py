"""`accept` and `baseline`: choosing what later runs are held to."""

from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from workers.errors import UsageError
from workers.text import plural, printable

Suites = Annotated[list[str] | None, typer.Option("--suite", metavar="NAME", help="Only this suite. Repeatable.")]


def _required(reason: str | None) -> str:
    if not (reason and reason.strip()):
        raise UsageError("give a --reason: it is stored, and shown to whoever meets this later")
    return printable(reason.strip())


def accept(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's number, or 'last'.")] = "last",
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why this output is right. Required.")] = None,
    suites: Suites = None,
) -> None:
    """Record a run's output as the right one."""
    from orchestrator.store import yardsticks
    from orchestrator.store.database import Database
    from orchestrator.store.views import find_run

    why = _required(reason)
    with Database(Settings.from_environment()) as database, database.writing() as session:
        found = find_run(session, run)
        count = yardsticks.accept(session, found, suites or [], why)
    tell(f"Accepted the output of {plural(count, 'case')} from run {found.id}.")


def baseline(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The run to pin; without it, list the pins.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why this run. Required to pin.")] = None,
    suites: Suites = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Stop comparing with this run.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Pin a run for later runs to be compared with."""
    from sqlalchemy import select

    from orchestrator.reports.terminal import table
    from orchestrator.results import Revision
    from orchestrator.store import yardsticks
    from orchestrator.store.database import Database
    from orchestrator.store.tables import Baseline
    from orchestrator.store.views import find_run

    if run is None and (reason or suites or unpin):
        raise UsageError("name the run: its number, or 'last'")
    with Database(Settings.from_environment()) as database, database.writing() as session:
        if run and unpin:
            yardsticks.unpin(session, find_run(session, run), suites or [])
        elif run:
            yardsticks.pin(session, find_run(session, run), suites or [], _required(reason))
        pins = [
            {
                "project": pin.project,
                "suite": pin.suite,
                "run": pin.run_id,
                "revision": Revision.model_validate(pin.run.head).short,
                "reason": pin.reason,
            }
            for pin in session.scalars(select(Baseline).order_by(Baseline.project, Baseline.suite))
        ]
    if as_json:
        print_json(pins)
    elif pins:
        show(lambda console: console.print(table(list(pins[0]), [list(pin.values()) for pin in pins])))
    else:
        tell("No baseline is pinned.")
