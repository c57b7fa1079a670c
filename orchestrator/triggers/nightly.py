"""Starts a nightly run once for each slot of a project's schedule, and queues its digest when it ends.

- Each slot fires once, across restarts and changes of the clock. A time of day that daylight saving skips comes right
  after the gap, and one that it repeats comes once.
- A project has one nightly run at a time. Slots that pass during it, or during an outage, are made up by one run.
- After `serve` starts, a nightly run waits one lease, 90 s, for the workers to come back.
- A nightly run that cannot start, as when git is down, is tried for an hour, and then gets a digest that says why. A
  mistake in the config gets that digest at once.
- A run starts even if the commit is the same, at low priority.
"""

import itertools
import logging
from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from orchestrator.alerts.loop import catch_up
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.config.triggers import Nightly
from orchestrator.notify.outbox import queue_digest
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of, find_project
from orchestrator.projects.repositories import EffectiveConfig, branch_or_tag, newest_tag
from orchestrator.reports.history.nightly_digest import digest_of
from orchestrator.scheduling.baselines import Reference
from orchestrator.scheduling.clock import is_due, next_try
from orchestrator.scheduling.runs import Origin, Planned, create_run
from orchestrator.store.alerts import list_alerts
from orchestrator.store.baselines import files_of, nightly_references
from orchestrator.store.run_views import find_run, view_run
from orchestrator.store.tables import Run
from orchestrator.store.trigger_tables import Night, RegisteredProject
from orchestrator.submit.prepare import RunRequest
from orchestrator.submit.revisions import GitSource
from orchestrator.triggers.force_pushes import follow_main_line
from workers.common.errors import Cancelled, UsageError

_READ_CONFIG_EVERY = timedelta(minutes=5)
_KEEP_TRYING = timedelta(hours=1)
# A `scheduled_since` further ahead than this came from a wrong clock, and must not block nightly runs until then.
_MOST_AHEAD = timedelta(days=2)
_MOST_MISSED, _MOST_ALERTS = 10_000, 500

log = logging.getLogger(__name__)


def next_slot(row: RegisteredProject) -> datetime | None:
    return next(Nightly.model_validate(row.schedule).slots_after(row.scheduled_since), None) if row.schedule else None


def set_schedule(row: RegisteredProject, nightly: Nightly | None, moment: datetime) -> None:
    """Stores the project's schedule. Slots from before a schedule change do not count as missed."""
    schedule = nightly.model_dump(include={"cron", "timezone"}) if nightly else None
    if schedule != row.schedule:
        row.schedule, row.scheduled_since = schedule, max(moment, row.scheduled_since)


def open_night(session: Session, project: str) -> Night | None:
    """Returns the project's unfinished night, if it has one."""
    return session.scalar(select(Night).filter_by(project=project, closed=False).options(joinedload(Night.run)))


def revision_to_test(code: GitSource, nightly: Nightly | None) -> RunRequest:
    ref, tag, suites = (nightly.ref, nightly.tag, nightly.suites) if nightly else (None, None, None)
    return RunRequest(newest_tag(code, tag) if tag else branch_or_tag(code, ref), suites=suites or (), priority="low")


class NightlyRuns:
    """The activity that creates, starts and closes nights, and rereads each project's schedule.

    A project has at most one open night, so runs that are slower than their schedule do not pile up.
    """

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm
        self._read_at = farm.config_read_at

    def due(self, session: Session) -> list[str]:
        nights = session.scalars(select(Night).filter_by(closed=False).options(joinedload(Night.run)))
        of_project = {night.project: night for night in nights}
        return [
            row.name
            for row in session.scalars(select(RegisteredProject))
            if self._is_stale(row.name)
            or (self._can_go_on(of_project[row.name]) if row.name in of_project else self._has_a_slot(row))
        ]

    def _is_stale(self, project: str) -> bool:
        return (
            project not in self._read_at or abs(self._farm.clock.now() - self._read_at[project]) >= _READ_CONFIG_EVERY
        )

    def _has_a_slot(self, row: RegisteredProject) -> bool:
        moment, slot = self._farm.clock.now(), next_slot(row)
        return row.scheduled_since > moment + _MOST_AHEAD or bool(slot and slot <= moment)

    def _can_go_on(self, night: Night) -> bool:
        if night.run:
            return night.run.status != "running"
        # After an outage of the whole farm, the phones need time to reconnect.
        return self._farm.coordinator.settled and is_due(night.not_before or night.created_at, self._farm.clock.now())

    def work(self, project: LoadedProject) -> None:
        # Use the stored schedule, so that a slot fires and its digest goes out even if the config is unreadable.
        with self._farm.database.writing() as session:
            night = open_night(session, project.name) or self._fire(session, find_project(session, project.name))
            can_go_on = night and self._can_go_on(night)
        if night and can_go_on:
            self._close(project, night) if night.run_id else self._start(project, night)
        if self._is_stale(project.name):
            try:
                self._read_config(project)
            except Cancelled:
                raise
            except Exception as error:
                self._farm.note_problem(project.name, "reading the config", cause_of(error))

    def _fire(self, session: Session, row: RegisteredProject) -> Night | None:
        """Creates a night for the latest slot that is due, and counts earlier due slots as missed."""
        if not self._has_a_slot(row):
            return None
        moment, since = self._farm.clock.now(), row.scheduled_since
        row.scheduled_since = moment
        # `scheduled_since` may come from a clock that was far behind. Slots before the last night were not missed.
        last = session.scalar(select(func.max(Night.slot)).filter_by(project=row.name).where(Night.slot <= moment))
        since = max(since, last or since, row.registered_at if row.registered_at <= moment else since)
        slots = Nightly.model_validate(row.schedule).slots_after(since) if row.schedule else iter(())
        due = list(itertools.islice(itertools.takewhile(lambda slot: slot <= moment, slots), _MOST_MISSED))
        if not due:
            return None
        session.add(night := Night(project=row.name, slot=due[-1], missed=len(due) - 1, created_at=moment))
        session.flush()
        return night

    def _read_config(self, project: LoadedProject) -> tuple[GitSource, EffectiveConfig]:
        self._read_at[project.name] = self._farm.clock.now()
        config = project.repositories.config(code := project.repositories.fetch())
        with self._farm.database.writing() as session:
            set_schedule(find_project(session, project.name), config.project.config.nightly, self._farm.clock.now())
        self._farm.note_problem(project.name, "reading the config", None)
        return code, config

    def _start(self, project: LoadedProject, night: Night) -> None:
        try:
            planned = self._plan(project, night)
            with self._farm.coordinator.changing() as session:
                row = session.get_one(Night, night.id)
                row.run = create_run(session, planned) if planned else None
                row.problem, row.closed = None, not planned
        except Cancelled:
            raise
        except Exception as error:
            moment = self._farm.clock.now()
            with self._farm.database.writing() as session:
                row = session.get_one(Night, night.id)
                row.problem, row.failing_since = cause_of(error), row.failing_since or moment
                row.not_before = next_try(row.failing_since, moment)
            log.warning("the night cannot start: %s", row.problem, extra={"project": project.name})
            if isinstance(error, UsageError) or moment - row.failing_since >= _KEEP_TRYING:
                self._close(project, row)
        else:
            log.info("night started", extra={"project": project.name, "run": row.run_id})

    def _plan(self, project: LoadedProject, night: Night) -> Planned | None:
        code, config = self._read_config(project)
        nightly = config.project.config.nightly
        if night.slot and not nightly:
            return None
        follow_main_line(self._farm, project.name, code, nightly)
        origin = Origin(NIGHTLY, NIGHTLY, references=self._references(project.name))
        return self._farm.plan(project, code, config, revision_to_test(code, nightly), origin)

    def _references(self, project: str) -> dict[tuple[str, str], Reference]:
        """Returns the reference run for each suite and phone, leaving out runs whose files are gone."""
        newest, blobs = nightly_references(), self._farm.coordinator.blobs
        with self._farm.database.reading() as session:
            rows = session.execute(select(newest).where(newest.c.project == project)).all()
            runs = session.scalars(select(Run).where(Run.id.in_({row.run_id for row in rows}))).all()
            whole = {run.id for run in runs if all(map(blobs.renew, files_of(run)))}
        return {(row.suite, row.phone_id): Reference(row.run_id) for row in rows if row.run_id in whole}

    def _close(self, project: LoadedProject, night: Night) -> None:
        """Closes the night and queues its digest, after bringing the project's alerts up to date."""
        catch_up(self._farm.database, project.name, self._farm.stopping.is_set)
        with self._farm.database.reading() as session:
            alerts = list_alerts(session, "open", project.name, _MOST_ALERTS)
            schedule = find_project(session, project.name).schedule
            run = view_run(find_run(session, night.run_id, whole=True)) if night.run_id else None
        when = (night.slot or night.created_at).astimezone(Nightly.model_validate(schedule).zone if schedule else UTC)
        link = self._farm.link_to(run.id) if run else None
        digest = digest_of(project.name, when, night.missed, run or str(night.problem), link, alerts)
        with self._farm.database.writing() as session:
            session.get_one(Night, night.id).closed = True
            queue_digest(session, project, night.id, digest, self._farm.clock.now())
