"""Deals a suite's cells to the phones of one model, each of which gets a job of its own.

- A lost phone's cells go to the others. A phone that becomes idle takes cells from a job that is waiting or far from
  done.
- In a run that enters the trends, each cell goes to the phone that began its series, and only a loss moves it.
- A nightly run keeps the whole suite on that phone. Another stands in only if it is away when the night begins.
- If phones outnumber cells, those within 3 °C of their idle temperature go first, and then those with the least to
  push.
"""

import itertools
import statistics
from collections.abc import Mapping, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import enters_history
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.scheduling.availability import HAS_WORK, cost_of_using
from orchestrator.store.history_tables import Point, Trend
from orchestrator.store.tables import Job, Phone, PoolMember, Series, now
from workers.common.blobs import hash_json
from workers.runtimes.built_in.pytest_suite import PYTEST


def deal(session: Session, job: Job, cells: Sequence[int], sizes: Mapping[str, int]) -> None:
    """Shares out a job that is about to be queued, among the free phones of its pool, or all if none is free.

    In a run that enters the trends, a cell goes to the phone that has its series. A nightly job is not divided, since
    its reference is a whole job of an earlier night.
    """
    members = select(Phone, HAS_WORK).join(PoolMember).where(PoolMember.pool == job.pool)
    found = session.execute(members.where(Phone.unavailable_since.is_(None))).all()
    found = sorted(found, key=lambda row: cost_of_using(row[0], sizes))
    phones = {phone.id: phone for phone, _ in found}
    homes = _homes(session, job, cells, list(phones)) if enters_history(job.run) else {}
    if job.run.trigger == NIGHTLY:
        if homes:
            _move(job, phones[statistics.mode(homes.values())])
        return
    if len(cells) == 1 and not homes:  # whichever phone is free first takes it
        return
    in_turn = itertools.cycle([phone.id for phone, is_busy in found if not is_busy] or phones)
    shares: dict[str, list[int]] = {}
    for index in cells if phones else ():
        shares.setdefault(homes.get(index) or next(in_turn), []).append(index)
    for place, (phone_id, share) in enumerate(shares.items()):
        if place:
            give(job, phones[phone_id], share)
        else:
            job.shared_pool, job.cells = job.pool, share
            _move(job, phones[phone_id])


def _move(job: Job, phone: Phone) -> None:
    job.pool, job.phone_id, job.phone, job.phone_facts = phone.id, phone.id, phone, phone.facts


def _homes(session: Session, job: Job, cells: Sequence[int], phones: Sequence[str]) -> dict[int, str]:
    """The phone that has each cell's oldest trend, among these. A stand-in for one night thus does not keep it."""
    began = select(func.min(Point.time)).where(Point.series_id == Series.id).scalar_subquery()
    trends = select(Series.build, Series.case_name, Series.params, Series.phone_id).join(Trend)
    own = trends.where(Series.project == job.run.project, Series.suite == job.suite, Series.phone_id.in_(phones))
    rows = session.execute(own.order_by(began.desc()))
    of_tests = job.request.runtime == PYTEST  # any test's trend stands for its cell
    oldest = {hash_json([row.build, PYTEST if of_tests else row.case_name, row.params]): row.phone_id for row in rows}
    wanted = (job.request.cells[index] for index in cells)
    keys = {cell.index: hash_json([cell.build, cell.cases[0].name, cell.cases[0].params]) for cell in wanted}
    return {index: oldest[key] for index, key in keys.items() if key in oldest}


def sibling_on(job: Job, phone: Phone) -> Job | None:
    """The run's job of the same suite on that phone."""
    return next((one for one in job.run.jobs if (one.suite, one.phone_id) == (job.suite, phone.id)), None)


def give(job: Job, phone: Phone, cells: Sequence[int]) -> None:
    """Moves cells from a job to the one on another phone, which is created or queued again as needed."""
    if not (taker := sibling_on(job, phone)):
        alike = ("suite", "shared_pool", "lane", "target", "build_names", "baseline_run_id", "baseline_names", "seed")
        taker = Job(**{name: getattr(job, name) for name in alike}, cells=[], cells_done=[], standing="skipped")
        _move(taker, phone)
        job.run.jobs.append(taker)
    job.cells = [index for index in job.cells or () if index not in cells]
    taker.cells = sorted([*(taker.cells or ()), *cells])
    taker.status, taker.reason, taker.not_before = "queued", None, now()
