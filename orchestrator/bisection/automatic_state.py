"""Keeps the state of an alert's automatic bisection, picks the next alert to work on, and ends bisections."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.history import Bisection, Inquiry
from orchestrator.bisection.state import BisectState, BisectStep
from orchestrator.scheduling.clock import is_due
from orchestrator.scheduling.runs import cancel_run
from orchestrator.store.history_tables import Alert
from orchestrator.store.phones import FORGOTTEN
from orchestrator.store.tables import Attempt, Build, Job, Phone, Run
from orchestrator.store.trigger_tables import RegisteredProject
from workers.common.text import printable, shorten

_UNTRIED = (
    (Alert.status == "open")
    & Alert.finding.is_(None)
    & Alert.cause.is_(None)
    & Alert.good.is_not(None)
    & Alert.bad.is_not(None)
)


class AutoBisectState(BaseModel):
    """The state of an automatic bisection in progress, stored in `Alert.hunt`.

    `run` is the id of the run that carries out `step`. `awaits` is the id of an unavailable phone that it waits for.
    `config` is the config text for every run. `config_changed` says that the good and bad commits' own copies of it
    differ.
    """

    hunt: BisectState | None = None
    config: str = ""
    config_commit: str | None = None
    config_changed: bool = False
    prebuilt: bool = False
    step: BisectStep | None = None
    run: int | None = None
    awaits: str | None = None
    not_before: datetime | None = None
    failing_since: datetime | None = None

    @property
    def blind_spot(self) -> str | None:
        """The reason, if any, why paired runs might miss a real change."""
        if self.config_changed:
            return "the config differs between them, and a comparison gives both sides the same suites"
        if self.prebuilt and self.hunt and any(one.same_files for one in self.hunt.confirming):
            return "they are prebuilt, and may have been replaced outside git"
        return None


def is_unknown(phone: Phone) -> bool:
    """Whether the phone is forgotten or untrusted. One known only from imported history is stored as forgotten."""
    return phone.state == FORGOTTEN or not phone.trusted


def next_alerts(session: Session, moment: datetime, may_start: bool) -> dict[str, int]:
    """Returns the id of the alert to work on next, by project.

    An alert that waits for its phone, or for a pause to end, does not block the others.
    """
    parts = Alert.hunt["run"].as_integer(), Alert.hunt["awaits"].as_string(), Alert.hunt["not_before"].as_string()
    query = select(Alert.id, Alert.project, Alert.status, *parts).join(
        RegisteredProject, RegisteredProject.name == Alert.project
    )
    query = query.where(Alert.hunt.is_not(None) | _UNTRIED).order_by(parts[0].is_(None), Alert.hunt.is_(None), Alert.id)
    found: dict[str, int] = {}
    busy = set()
    for number, project, status, run, awaits, not_before in session.execute(query).all():
        if status != "open":
            found[project] = number
        elif run and session.get_one(Run, run).status == "running":
            busy.add(project)
        elif may_start and project not in busy and project not in found:
            phone = session.get(Phone, awaits) if awaits else None
            is_away = phone and phone.unavailable_since and not is_unknown(phone)
            if not is_away and is_due(datetime.fromisoformat(not_before) if not_before else moment, moment):
                found[project] = number
    return found


def time_spent_s(session: Session, run: int) -> float:
    """Returns the seconds that a run spent building and on the phone, without its time in the queue."""
    spans = select(Attempt.created_at, Attempt.ended_at)
    own = [row for work in (Build, Job) for row in session.execute(spans.join(work).where(work.run_id == run))]
    return sum((end - start).total_seconds() for start, end in own if end)


def _stop(session: Session, alert: Alert, why: str) -> None:
    if run := (alert.hunt or {}).get("run"):
        cancel_run(session.get_one(Run, run), why)
    alert.hunt = None


def abandon(session: Session, alert: Alert, why: str) -> None:
    """Stops an alert's bisection without a result. If the alert is reopened, the bisection starts again."""
    if alert.hunt is not None:
        _stop(session, alert, why)
        alert.inquiry, alert.finding = "confirmed" if _was_confirmed(alert) else "suspected", None


def _was_confirmed(alert: Alert) -> bool:
    return alert.inquiry in ("confirmed", "bisecting")


def conclude(session: Session, alert: Alert, result: Bisection) -> None:
    """Stores a bisection's result on its alert. An unclear result does not undo what was already established."""
    _stop(session, alert, f"alert {alert.id} was bisected by hand")
    alert.runs = list(dict.fromkeys([*alert.runs, *result.runs]))
    if alert.inquiry == "bisected" and result.status in ("unclear", "confirmed"):
        return
    holds = result.status == "confirmed" or (result.status == "unclear" and _was_confirmed(alert))
    inquiry: Inquiry = "bisected" if result.culprits else "confirmed" if holds else "unconfirmed"
    finding = _with_subject(session, result)
    alert.inquiry, alert.finding, alert.culprits = inquiry, printable(finding), result.culprits


def _with_subject(session: Session, result: Bisection) -> str:
    """Returns the finding with the culprit's commit subject added, taken from a run that had it as head."""
    heads = session.scalars(select(Run.head).where(Run.id.in_(result.runs))) if result.status == "found" else ()
    for head in heads:
        if [head.get("commit")] == result.culprits and (subject := head.get("subject")):
            name = result.culprits[0][:7]
            return result.finding.replace(name, f'{name} "{shorten(subject, 80)}"', 1)
    return result.finding
