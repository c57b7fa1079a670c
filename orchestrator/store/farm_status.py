"""Finds the phones, workers and nightly runs that need a person's attention."""

import re
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from orchestrator.api_models.farm import GONE, DeviceView, WorkerView
from orchestrator.store.phones import ABSENT, view_phones
from orchestrator.store.tables import Job, Worker
from orchestrator.store.trigger_tables import Night
from workers.protocol import READY

# Matches the name of a local `phonerack run`'s worker, which exits with the command.
_LOCAL_WORKER = re.compile("local-[0-9a-f]{8}")


@dataclass(frozen=True)
class FarmStatus:
    """A snapshot of the farm's phones and workers.

    `workers` omits the workers of local runs that have ended. Neither they nor their phones count as missing.
    """

    phones: list[DeviceView]
    workers: dict[str | None, WorkerView]

    def standing(self, phone: DeviceView) -> str:
        """Sum up a phone's state and health in one word."""
        if phone.state == ABSENT and phone.worker not in self.workers:
            return "offline"
        return phone.health if phone.health in ("recovering", "quarantined") else phone.state

    def is_in_trouble(self, phone: DeviceView) -> bool:
        return self.standing(phone) not in (READY, "busy", "held", "offline")

    @property
    def gone_workers(self) -> list[tuple[WorkerView, list[DeviceView]]]:
        """The lost, stopped or outdated workers, each with its phones.

        A worker with no phones counts as retired and is omitted, unless it needs an upgrade.
        """
        gone = (worker for worker in self.workers.values() if worker.state in GONE)
        found = [(one, [phone for phone in self.phones if phone.worker == one.name]) for one in gone]
        return [(one, phones) for one, phones in found if phones or one.needs_upgrade]

    @property
    def troubled_phones(self) -> list[DeviceView]:
        """The phones that need attention, except those whose worker is gone."""
        gone = {worker.name for worker in self.workers.values() if worker.state in GONE}
        return [phone for phone in self.phones if self.is_in_trouble(phone) and phone.worker not in gone]


def view_farm_status(session: Session) -> FarmStatus:
    workers: dict[str | None, WorkerView] = {
        worker.name: WorkerView.model_validate(worker, from_attributes=True)
        for worker in session.scalars(select(Worker).order_by(Worker.name))
        if not (worker.state in GONE and _LOCAL_WORKER.fullmatch(worker.name))
    }
    found = FarmStatus(view_phones(session), workers)
    found.phones.sort(key=lambda one: (not found.is_in_trouble(one), found.standing(one) == "offline", one.alias))
    return found


def last_night(session: Session, project: str) -> Night | None:
    """Return the project's latest nightly run that has ended."""
    ended = select(Night).filter_by(project=project, closed=True).options(joinedload(Night.run))
    return session.scalar(ended.order_by(Night.id.desc()).limit(1))


def is_accepted(session: Session, run: int) -> bool:
    """Whether the run has failed jobs and a user has accepted all of them."""
    reasons = session.scalars(select(Job.accepted).filter_by(run_id=run, status="failed")).all()
    return bool(reasons) and all(reasons)
