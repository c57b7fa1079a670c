"""Confirm a regression, and find the commit that caused it.

The regression may be a slowdown, a failed check or a broken build.

Exit status: 0 found, 1 nothing is worse, 2 wrong usage or config, 3 a range, unclear or cancelled.
"""

from datetime import timedelta
from typing import Annotated

import typer

from orchestrator.cli.support.bisect_driver import BisectDriver, print_result, wanted_by
from orchestrator.cli.support.options import ConfigFile, Virtual, time_option
from orchestrator.cli.support.output import JsonFlag
from orchestrator.config.project import find_config, load_project
from workers.common.errors import UsageError

_EXIT_STATUS = {"found": 0, "confirmed": 0, "absent": 1}
_CANNOT_TELL = 3


def bisect(
    good: Annotated[str | None, typer.Argument(metavar="GOOD", help="A revision without the regression.")] = None,
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later revision that has it.")] = "HEAD",
    alert: Annotated[
        int | None, typer.Option(metavar="N", help="Search for this alert's commit, and record the result on it.")
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Look only at this suite.")] = None,
    case: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The case, such as tg128 or 'tg128 threads=4'.")
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="The metric that became worse.")] = None,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="The check that fails, such as offload.")] = None,
    phone: Annotated[str | None, typer.Option(metavar="NAME", help="Use this phone: its alias, serial or id.")] = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    budget: Annotated[
        timedelta | None,
        time_option(help="Start no more runs after this long. 0s only confirms the regression. Default: no limit."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    if alert is None and good is None:
        raise UsageError("name a good revision, as in `phonerack bisect v1.2`, or an alert with --alert")
    if alert is not None and any(one is not None for one in (good, suite, case, metric, check)):
        raise UsageError("--alert names the revisions and the symptom itself")
    if metric and check:
        raise UsageError("give --metric or --check, not both")

    search = BisectDriver(load_project(config or find_config()), virtual, phone, budget)
    if alert is None:
        result = search.between(str(good), bad, suite, wanted_by(case, metric, check))
    else:
        result = search.for_alert(alert)
    print_result(result, as_json)
    raise typer.Exit(_EXIT_STATUS.get(result.status, _CANNOT_TELL))
