"""Choose what to ship on each phone model, from a run's cells.

Joins the run's suites on the parameters that they share, rules out the cells that failed a check or break a limit, and
ranks the rest. Exits with 0 if each phone model has a best cell, 1 if on some model every cell is ruled out, and 3 if
evidence is missing.
"""

from collections.abc import Sequence
from typing import Annotated

import typer

from orchestrator.analysis.picking import choice
from orchestrator.analysis.picking.cells import PhoneModel
from orchestrator.analysis.picking.join import Join
from orchestrator.analysis.unmeasured import is_cut_short
from orchestrator.api_models.picks import Pick
from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.connection import connect, load_run
from orchestrator.cli.support.options import RunName
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from orchestrator.reports.pick import print_picks
from orchestrator.reports.run.serials import without_serials
from workers.common.errors import PhonerackError
from workers.common.text import some


def pick(
    best: Annotated[str, typer.Option(metavar="FIGURE", help="Rank by this, such as decode_tps or decode_tps@tg128.")],
    run: RunName = "last",
    where: Annotated[
        list[str] | None, typer.Option(metavar="LIMIT", help='A limit, such as "perplexity < 12". Repeatable.')
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    limits = [choice.Limit.parse(text) for text in where or ()]
    with connect(Settings.from_environment()) as client:
        view = load_run(client, run)
    if view.status == "running":
        raise PhonerackError(f"run {view.id} is still going, so its best cell may be yet to come")
    if not any(case.metrics for job in view.jobs for case in job.cases):
        raise PhonerackError(f"run {view.id} measured nothing; `phonerack report {view.id}` says why")
    picks = choice.pick(Join(view if as_json else without_serials(view)), best, limits)
    if as_json:
        print_json(picks)
    else:
        show(lambda console: print_picks(console, picks, [limit.name for limit in limits]))
    models = {PhoneModel(one.model, one.soc, one.virtual) for one in picks}
    # In a run that passed, only a phone that was away from the start has an unfinished job.
    is_partial = view.status != "passed" and any(
        is_cut_short(job) and PhoneModel.of(job) in models for job in view.jobs
    )
    if is_partial or view.status == "cancelled":
        tell(f"Run {view.id} did not finish, so a better cell or a fault may be missing: `phonerack report {view.id}`")
        raise typer.Exit(ExitStatus.INCONCLUSIVE)
    if view.missing_phones:
        tell(f"Not measured: {some(view.missing_phones, 4)}")
    raise typer.Exit(_exit_status(picks))


def _exit_status(picks: Sequence[Pick]) -> ExitStatus:
    # A phone model that could run no cell was not in question.
    tried = [
        one for one in picks if any(row.outcome != "ruled_out" or row.reasons[0].code != "skipped" for row in one.rows)
    ]
    if tried and all(one.best for one in tried):
        return ExitStatus.PASSED
    doubts = {"no_figure", "inconclusive"}
    open_rows = (
        row for one in tried if not one.best for row in one.rows if {why.code for why in row.reasons} <= doubts
    )
    return ExitStatus.INCONCLUSIVE if not tried or any(open_rows) else ExitStatus.FAILED
