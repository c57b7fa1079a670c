"""Accept a run's output, and a nightly run's speed, as correct.

The run's text and files are recorded for each case and phone. Later output that matches them passes, whatever the base
produced, but must still agree with a `compare` reference. Accepting a nightly run also accepts the alerts that it
settles.
"""

import json
from typing import Annotated

import typer

from orchestrator.cli.support.connection import act_on_run, connect
from orchestrator.cli.support.options import Suites
from orchestrator.cli.support.output import tell
from workers.common.text import plural


def accept(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's number, or 'last'.")] = "last",
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why the results are correct. Required.")] = None,
    suites: Suites = None,
) -> None:
    with connect() as client:
        done = json.loads(act_on_run(client, run, "accept", reason, suites))
    if done["cases"]:
        tell(f"Accepted the output of {plural(done['cases'], 'case')} from run {done['id']}.")
    if done["references"]:
        tell(f"Run {done['id']} now counts as passed, so the next nightly run can be compared with it.")
