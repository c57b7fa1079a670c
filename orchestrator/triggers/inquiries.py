"""Confirms each open alert in pairs, and bisects it. A project has one probe under way at most."""

import dataclasses
import logging
import tempfile
from datetime import timedelta
from pathlib import Path

from sqlalchemy.orm import Session

from orchestrator.alerting.triage import decide
from orchestrator.analysis.bisecting import search
from orchestrator.analysis.bisecting.hunts import Hunt, Probe, Step
from orchestrator.analysis.bisecting.readings import read_run, unusable
from orchestrator.config.project import load_project
from orchestrator.history import Bisection, Suspect
from orchestrator.results import BISECT
from orchestrator.scheduling.runs import Origin, Planned, create_run
from orchestrator.store.alerts import view_alert
from orchestrator.store.history_tables import Alert
from orchestrator.store.phones import why_unavailable
from orchestrator.store.tables import Phone
from orchestrator.store.views import find_run, view_run
from orchestrator.submit.probes import cells_to_probe, line_of_commits, probe_request
from orchestrator.triggers.clock import next_try
from orchestrator.triggers.docket import Docket, abandon, conclude, is_unknown, next_alerts, time_spent_s
from orchestrator.triggers.lab import Lab, Registered, cause_of
from orchestrator.triggers.repositories import Governing
from workers.errors import Cancelled, UsageError

_AFTER_TROUBLE = timedelta(minutes=20)

log = logging.getLogger(__name__)


class Inquiries:
    """Each turn takes one step, and stores it only if the alert is as the turn found it."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    def _next(self, session: Session) -> dict[str, int]:
        return next_alerts(session, self._lab.clock.now(), self._lab.coordinator.settled)

    def due(self, session: Session) -> list[str]:
        return list(self._next(session))

    def work(self, project: Registered) -> None:
        with self._lab.database.reading() as session:
            if not (number := self._next(session).get(project.name)):
                return
            alert = session.get_one(Alert, number)
        docket, news = Docket.model_validate(alert.hunt or {}), None
        try:
            news = self._advance(project, alert, docket) if alert.status == "open" else None
            self._store(alert, docket, news)
        except Cancelled:
            raise
        except Exception as error:  # the repository or the queue may come back
            docket, moment = Docket.model_validate(alert.hunt or {}), self._lab.clock.now()
            docket.failing_since = docket.failing_since or moment
            docket.not_before = next_try(docket.failing_since, moment)
            self._store(alert, docket, cause_of(error))

    def _advance(self, project: Registered, alert: Alert, docket: Docket) -> Planned | Bisection | str | None:
        """A run to start, the end, or what it waits for."""
        docket.not_before = docket.failing_since = None
        if docket.hunt and docket.step and docket.run:
            self._read_probe(docket, docket.hunt, docket.step, docket.run)
        elif docket.hunt is None:
            try:
                docket.hunt = self._begin(project, alert, docket)
            except UsageError as error:
                return Bisection(status="unclear", finding=f"It cannot be tried: {cause_of(error)}.")
            if alert.inquiry == "confirmed" and docket.hunt.budget_s == 0:
                return Bisection(status="confirmed", finding="The night's own pairs confirmed it.")
        step = search.next_step(docket.hunt)
        if isinstance(step, Bisection):
            return step
        if docket.not_before:
            return docket.hunt.probes[-1].reading.note
        with self._lab.database.reading() as session:
            phone = session.get(Phone, docket.hunt.suspect.phone_id)
        if phone is None or is_unknown(phone):
            return search.stop(docket.hunt, "its phone has left the farm")
        docket.awaits = phone.id if phone.unavailable_since else None
        return why_unavailable(phone) or self._plan(project, docket, docket.hunt, step)

    def _begin(self, project: Registered, alert: Alert, docket: Docket) -> Hunt:
        suspect = Suspect.model_validate(alert.suspect)
        with self._lab.database.reading() as session:
            phone = session.get_one(Phone, suspect.phone_id)
            expected = view_alert(session, session.get_one(Alert, alert.id)).change
        if is_unknown(phone):
            raise UsageError(f"{phone.alias} is not one of this farm's trusted phones")
        config = project.repositories.config(code := project.repositories.fetch())
        cells_to_probe(config.project, suspect)
        commits, merges = line_of_commits(code, str(alert.good), str(alert.bad))
        docket.config, docket.config_commit = config.project.document.text, config.place.commit
        if config.place.repository is code.repository:
            ends = commits[0], commits[-1]
            docket.config_changed = bool(code.repository.git("diff-tree", "-r", *ends, "--", project.settings.config))
        docket.prebuilt = bool(config.project.config.builds[suspect.build].dir)
        budget_s = config.project.config.bisect.budget_s
        return Hunt(suspect=suspect, commits=commits, merges=merges, expected=expected, budget_s=budget_s)

    def _read_probe(self, docket: Docket, hunt: Hunt, step: Step, run: int) -> None:
        with self._lab.database.reading() as session:
            reading = read_run(view_run(find_run(session, run, whole=True)), hunt.suspect)
            search.record(hunt, Probe(step=step, reading=reading, run=run, spent_s=time_spent_s(session, run)))
        docket.step = docket.run = None
        if reading.outcome == "trouble":
            docket.not_before = self._lab.clock.now() + _AFTER_TROUBLE

    def _plan(self, project: Registered, docket: Docket, hunt: Hunt, step: Step) -> Planned | None:
        code = project.repositories.fetch()
        config = self._as_it_began(project.repositories.config(code), docket)
        request = probe_request(config.project, hunt, step, "low")
        try:
            planned = self._lab.plan(project, code, config, request, Origin(BISECT, BISECT))
        except UsageError as error:  # such as a file that this commit lacks
            search.record(hunt, Probe(step=step, reading=unusable("skipped", cause_of(error))))
            return None
        docket.step = step
        return planned

    def _as_it_began(self, config: Governing, docket: Docket) -> Governing:
        self._lab.settings.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._lab.settings.scratch, prefix="config-") as folder:
            (file := Path(folder, "phonerack.yml")).write_text(docket.config, encoding="utf-8")
            first = load_project(file, Path(file.name))
        return dataclasses.replace(
            config, project=first, place=dataclasses.replace(config.place, commit=docket.config_commit)
        )

    def _store(self, seen: Alert, docket: Docket, news: Planned | Bisection | str | None) -> None:
        """A run is made in the transaction that notes it, so that none is started twice."""
        with self._lab.coordinator.changing() as session:
            alert = session.get_one(Alert, seen.id)
            if alert.status != "open":
                abandon(session, alert, f"alert {alert.id} is {alert.status}")
            elif _standing(alert) != _standing(seen):
                return
            elif isinstance(news, Bisection):
                self._end(session, alert, docket, news)
            else:
                if isinstance(news, Planned):
                    docket.run = create_run(session, news).id
                    alert.runs = [*alert.runs, docket.run]
                _tell_progress(alert, docket, news if isinstance(news, str) else None)

    def _end(self, session: Session, alert: Alert, docket: Docket, result: Bisection) -> None:
        if result.status == "absent" and docket.blind_spot:
            result.finding += f" But {docket.blind_spot}."
        elif result.status == "absent":
            decide(session, self._lab.coordinator.blobs, alert.id, "dismissed", result.finding, "phonerack")
        conclude(session, alert, result)
        log.info("inquiry ended", extra={"project": alert.project, "alert": alert.id, "status": result.status})


def _standing(alert: Alert) -> tuple[object, ...]:
    return alert.status, alert.hunt, alert.finding, alert.good, alert.bad, alert.suspect


def _tell_progress(alert: Alert, docket: Docket, waits_for: str | None) -> None:
    hunt, sentences = docket.hunt, [f"It waits: {waits_for}."] if waits_for else []
    if hunt and search.is_confirmed(hunt):
        alert.inquiry = "bisecting" if docket.run or alert.inquiry == "bisecting" else "confirmed"
        sentences.insert(0, search.summary(hunt))
    elif docket.run and alert.inquiry == "suspected":
        alert.inquiry = "confirming"
    alert.hunt, alert.finding = docket.model_dump(mode="json"), " ".join(sentences) or None
