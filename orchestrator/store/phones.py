"""The phones that are known, and which of them a worker has now."""

import itertools
import re
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.planning.plan import Candidate
from orchestrator.store.tables import Phone, Worker, now
from workers.device.survey import READY
from workers.protocol import PhoneFacts, Sighting

ABSENT = "absent"
_ROOM_WARMS_C_PER_HOUR = 2


def remember(session: Session, facts: PhoneFacts) -> Phone:
    """The phone's row. A new phone gets an alias, which it keeps."""
    phone = session.get(Phone, facts.id)
    if phone is None:
        stem = re.sub(r"[\W_]+", "-", (facts.model or "").lower()).strip("-") or "phone"
        taken = set(session.scalars(select(Phone.alias)))
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        phone = Phone(id=facts.id, alias=next(name for name in names if name not in taken), tags=[])
        session.add(phone)
    phone.facts = facts.model_dump(mode="json")
    return phone


def record_sightings(session: Session, worker: Worker, sightings: Sequence[Sighting]) -> None:
    worker.unusable = [seen.model_dump(mode="json") for seen in sightings if seen.facts is None]
    for phone in session.scalars(select(Phone).where(Phone.worker == worker.name)):
        phone.state = ABSENT
    for seen in sightings:
        if seen.facts:
            phone = remember(session, seen.facts)
            _update_idle_temperature(phone, seen.sensors.temperature_c)
            phone.state, phone.worker, phone.adb_serial, phone.seen_at = READY, worker.name, seen.adb_serial, now()
            phone.sensors = seen.sensors.model_dump(mode="json")


def _update_idle_temperature(phone: Phone, reading_c: float | None) -> None:
    """The coolest reading of late. It may rise only as fast as a room warms, so a job's heat does not count."""
    if reading_c is not None and phone.idle_c is not None:
        hours = (now() - phone.seen_at).total_seconds() / 3600
        phone.idle_c = min(reading_c, phone.idle_c + _ROOM_WARMS_C_PER_HOUR * hours)
    elif reading_c is not None:
        phone.idle_c = reading_c


def as_candidate(phone: Phone, ready: bool) -> Candidate:
    return Candidate(PhoneFacts.model_validate(phone.facts), phone.alias, phone.tags, phone.adb_serial, ready)
