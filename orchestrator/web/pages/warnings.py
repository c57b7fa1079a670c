"""Builds the home page's warnings about nightly runs, projects, workers and phones."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal
from urllib.parse import urlencode

from sqlalchemy.orm import Session

from orchestrator.api_models.projects import ProjectView
from orchestrator.api_models.runs import phone_label
from orchestrator.reports.formatting import stamp
from orchestrator.store.farm_status import FarmStatus, is_accepted, last_night
from workers.common.text import plural, some

# A nightly run may start late: it waits for the previous one, and for the phones after a restart.
_LATE = timedelta(hours=1)
_MOST_NAMES = 5
_WORKER_STATES = {
    "lost": "does not answer",
    "stopped": "was stopped",
    "outdated": "needs an upgrade to the coordinator's version",
}


@dataclass(frozen=True)
class FarmWarning:
    """A problem, other than an alert, that the home page lists. `place` is the relative URL of a page with details."""

    tone: Literal["failed", "notice"]
    kind: str
    title: str
    details: list[str]
    place: str | None = None


def of_project(session: Session, project: ProjectView, now: datetime, may_read_problems: bool) -> Iterator[FarmWarning]:
    """Yields warnings about a project's nightly runs and its recorded problems."""
    name, night = project.name, last_night(session, project.name)
    if night and (run := night.run):
        place, reason = f"runs/{run.id}", [run.reason] if run.reason else []
        if run.status == "failed" and not is_accepted(session, run.id):
            yield FarmWarning("failed", "Night", f"The last night of {name} failed", reason, place)
        elif run.status in ("inconclusive", "cancelled"):
            yield FarmWarning("notice", "Night", f"The last night of {name} was {run.status}", reason, place)
        elif run.away_phones:
            title = f"The last night of {name} ran without {plural(len(run.away_phones), 'phone')}"
            yield FarmWarning("notice", "Night", title, [some(run.away_phones, _MOST_NAMES)], place)
    if night and night.missed:
        detail = f"The night of {stamp(night.slot or night.created_at)} stands in for them."
        yield FarmWarning("notice", "Night", f"{name} missed {plural(night.missed, 'night')}", [detail])
    if project.next_night and project.next_night < now - _LATE:
        detail = f"It was due at {stamp(project.next_night)}."
        yield FarmWarning("failed", "Night", f"A night of {name} has not started", [detail], "phones#queue")
    if project.problems:
        title = f"{name} has {plural(len(project.problems), 'problem')}"
        # Problems can contain repository URLs and file paths, so anonymous readers do not see them.
        if may_read_problems:
            yield FarmWarning("failed", "Project", title, project.problems)
        else:
            yield FarmWarning("failed", "Project", title, ["Sign in to read more."], "sign-in")


def of_farm(farm_status: FarmStatus) -> Iterator[FarmWarning]:
    """Yields warnings about workers that are gone and phones that have problems."""
    for worker, phones in farm_status.gone_workers:
        away = some([phone_label(phone.alias, phone.virtual) for phone in phones], _MOST_NAMES)
        detail = f"It was last seen at {stamp(worker.seen_at)}." + (
            f" Its phones are unavailable: {away}." if away else ""
        )
        title = f"{worker.name} {_WORKER_STATES[worker.state]}"
        yield FarmWarning(
            "notice" if worker.state == "stopped" else "failed", "Worker", title, [detail], "phones#workers"
        )
    for phone in farm_status.troubled_phones:
        title = f"{phone_label(phone.alias, phone.virtual)}: {farm_status.standing(phone)}"
        details, place = [phone.problem] if phone.problem else [], f"phones?{urlencode({'search': phone.alias})}"
        yield FarmWarning("failed" if phone.health == "quarantined" else "notice", "Phone", title, details, place)
