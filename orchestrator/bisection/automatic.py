"""Confirms each open alert with paired runs, and bisects it. A project runs at most one probe at a time.

- The alert is dismissed, by `phonerack`, if comparisons rule out half of the trend's change, or if the check passes
  five times. If you reopen it, it stays open.
- It stays open if they are unclear, or if its commits, case or phone are unknown, as with imported history. It also
  stays open if `phonerack.yml` differs between the two commits, or if a `dir` build has the same files in both, since a
  comparison cannot show a change to the suites, or to files outside git.
- While its phone is away or its repository cannot be fetched, it waits, and `finding` says so. Other alerts go ahead.
  After lab trouble, or a run that someone cancelled, it pauses for 20 minutes.
- When the alert is accepted, dismissed or recovers, the run under way is cancelled.
"""

import dataclasses
import logging
import tempfile
from datetime import timedelta
from pathlib import Path

from sqlalchemy.orm import Session

from orchestrator.alerts.decisions import decide
from orchestrator.api_models.history import Bisection, Suspect
from orchestrator.api_models.runs import BISECT
from orchestrator.bisection import search
from orchestrator.bisection.automatic_state import (
    AutoBisectState,
    abandon,
    conclude,
    is_unknown,
    next_alerts,
    time_spent_s,
)
from orchestrator.bisection.outcomes import read_run, unusable
from orchestrator.bisection.requests import cells_to_run, line_of_commits, step_request
from orchestrator.bisection.state import BisectRun, BisectState, BisectStep
from orchestrator.config.project import load_project
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of
from orchestrator.projects.repositories import EffectiveConfig
from orchestrator.scheduling.clock import next_try
from orchestrator.scheduling.runs import Origin, Planned, create_run
from orchestrator.store.alerts import view_alert
from orchestrator.store.history_tables import Alert
from orchestrator.store.phones import why_unavailable
from orchestrator.store.run_views import find_run, view_run
from orchestrator.store.tables import Phone
from workers.common.errors import Cancelled, UsageError

_AFTER_TROUBLE = timedelta(minutes=20)

log = logging.getLogger(__name__)


class AutoBisect:
    """The activity that advances automatic bisections, one step per call.

    A step is stored only if the alert did not change while the step was being worked out.
    """

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm

    def _next(self, session: Session) -> dict[str, int]:
        return next_alerts(session, self._farm.clock.now(), self._farm.coordinator.settled)

    def due(self, session: Session) -> list[str]:
        return list(self._next(session))

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            if not (number := self._next(session).get(project.name)):
                return
            alert = session.get_one(Alert, number)
        progress, news = AutoBisectState.model_validate(alert.hunt or {}), None
        try:
            news = self._advance(project, alert, progress) if alert.status == "open" else None
            self._store(alert, progress, news)
        except Cancelled:
            raise
        except Exception as error:  # the repository or the queue may come back
            progress, moment = AutoBisectState.model_validate(alert.hunt or {}), self._farm.clock.now()
            progress.failing_since = progress.failing_since or moment
            progress.not_before = next_try(progress.failing_since, moment)
            self._store(alert, progress, cause_of(error))

    def _advance(
        self, project: LoadedProject, alert: Alert, progress: AutoBisectState
    ) -> Planned | Bisection | str | None:
        """Returns the next run to start, the final result, or the reason for waiting. None means call again."""
        progress.not_before = progress.failing_since = None
        if progress.hunt and progress.step and progress.run:
            self._read_probe(progress, progress.hunt, progress.step, progress.run)
        elif progress.hunt is None:
            try:
                progress.hunt = self._begin(project, alert, progress)
            except UsageError as error:
                return Bisection(status="unclear", finding=f"It cannot be tried: {cause_of(error)}.")
            if alert.inquiry == "confirmed" and progress.hunt.budget_s == 0:
                return Bisection(status="confirmed", finding="The night's own comparison confirmed it.")
        step = search.next_step(progress.hunt)
        if isinstance(step, Bisection):
            return step
        if progress.not_before:
            return progress.hunt.probes[-1].reading.note
        with self._farm.database.reading() as session:
            phone = session.get(Phone, progress.hunt.suspect.phone_id)
        if phone is None or is_unknown(phone):
            return search.stop(progress.hunt, "its phone has left the farm")
        progress.awaits = phone.id if phone.unavailable_since else None
        return why_unavailable(phone) or self._plan(project, progress, progress.hunt, step)

    def _begin(self, project: LoadedProject, alert: Alert, progress: AutoBisectState) -> BisectState:
        suspect = Suspect.model_validate(alert.suspect)
        with self._farm.database.reading() as session:
            phone = session.get_one(Phone, suspect.phone_id)
            expected = view_alert(session, session.get_one(Alert, alert.id)).change
        if is_unknown(phone):
            raise UsageError(f"{phone.alias} is not one of this farm's trusted phones")
        config = project.repositories.config(code := project.repositories.fetch())
        cells_to_run(config.project, suspect)
        commits, merges = line_of_commits(code, str(alert.good), str(alert.bad))
        progress.config, progress.config_commit = config.project.document.text, config.place.commit
        if config.place.repository is code.repository:
            ends = commits[0], commits[-1]
            progress.config_changed = bool(code.repository.git("diff-tree", "-r", *ends, "--", project.settings.config))
        progress.prebuilt = bool(config.project.config.builds[suspect.build].dir)
        budget_s = config.project.config.bisect.budget_s
        return BisectState(suspect=suspect, commits=commits, merges=merges, expected=expected, budget_s=budget_s)

    def _read_probe(self, progress: AutoBisectState, hunt: BisectState, step: BisectStep, run: int) -> None:
        with self._farm.database.reading() as session:
            reading = read_run(view_run(find_run(session, run, whole=True)), hunt.suspect)
            search.record(hunt, BisectRun(step=step, reading=reading, run=run, spent_s=time_spent_s(session, run)))
        progress.step = progress.run = None
        if reading.outcome == "trouble":
            progress.not_before = self._farm.clock.now() + _AFTER_TROUBLE

    def _plan(
        self, project: LoadedProject, progress: AutoBisectState, hunt: BisectState, step: BisectStep
    ) -> Planned | None:
        code = project.repositories.fetch()
        config = self._as_it_began(project.repositories.config(code), progress)
        request = step_request(config.project, hunt, step, "low")
        try:
            planned = self._farm.plan(project, code, config, request, Origin(BISECT, BISECT))
        except UsageError as error:  # such as a file that this commit lacks
            search.record(hunt, BisectRun(step=step, reading=unusable("skipped", cause_of(error))))
            return None
        progress.step = step
        return planned

    def _as_it_began(self, config: EffectiveConfig, progress: AutoBisectState) -> EffectiveConfig:
        """Returns the config as it was when the bisection began, so that every probe uses the same one."""
        self._farm.settings.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._farm.settings.scratch, prefix="config-") as folder:
            (file := Path(folder, "phonerack.yml")).write_text(progress.config, encoding="utf-8")
            first = load_project(file, Path(file.name))
        return dataclasses.replace(
            config, project=first, place=dataclasses.replace(config.place, commit=progress.config_commit)
        )

    def _store(self, seen: Alert, progress: AutoBisectState, news: Planned | Bisection | str | None) -> None:
        """Saves a step's outcome. A run is created in the transaction that records it, so none starts twice."""
        with self._farm.coordinator.changing() as session:
            alert = session.get_one(Alert, seen.id)
            if alert.status != "open":
                abandon(session, alert, f"alert {alert.id} is {alert.status}")
            elif _standing(alert) != _standing(seen):
                return
            elif isinstance(news, Bisection):
                self._end(session, alert, progress, news)
            else:
                if isinstance(news, Planned):
                    progress.run = create_run(session, news).id
                    alert.runs = [*alert.runs, progress.run]
                _tell_progress(alert, progress, news if isinstance(news, str) else None)

    def _end(self, session: Session, alert: Alert, progress: AutoBisectState, result: Bisection) -> None:
        if result.status == "absent" and progress.blind_spot:
            result.finding += f" But {progress.blind_spot}."
        elif result.status == "absent":
            decide(session, self._farm.coordinator.blobs, alert.id, "dismissed", result.finding, "phonerack")
        conclude(session, alert, result)
        log.info(
            "automatic bisection ended", extra={"project": alert.project, "alert": alert.id, "status": result.status}
        )


def _standing(alert: Alert) -> tuple[object, ...]:
    """Returns the alert's fields that must stay unchanged for a step to be stored."""
    return alert.status, alert.hunt, alert.finding, alert.good, alert.bad, alert.suspect


def _tell_progress(alert: Alert, progress: AutoBisectState, waits_for: str | None) -> None:
    """Saves the bisection's state on the alert, and updates the progress that users see."""
    hunt, sentences = progress.hunt, [f"It waits: {waits_for}."] if waits_for else []
    if hunt and search.is_confirmed(hunt):
        alert.inquiry = "bisecting" if progress.run or alert.inquiry == "bisecting" else "confirmed"
        sentences.insert(0, search.summary(hunt))
    elif progress.run and alert.inquiry == "suspected":
        alert.inquiry = "confirming"
    alert.hunt, alert.finding = progress.model_dump(mode="json"), " ".join(sentences) or None
