"""The phone inventory: which phones are known, which worker has each, and whether it can take work."""

import itertools
import re
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Text, cast, or_, select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import UNTRUSTED, DeviceView
from orchestrator.api_models.runs import UNFINISHED
from orchestrator.planning.plan import CandidatePhone
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Attempt, Job, Phone, PhoneLease, PoolMember, Run, Worker, now
from workers.common.blobs import hash_json
from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.device.serials import serial_hider, serials_of
from workers.protocol import READY, DeviceStatus, PhoneFacts, is_wireless

ABSENT, FORGOTTEN = "absent", "forgotten"
MOST_STRIKES = 3
WITH_PHONE = ("starting", "held")  # the statuses of a lease that has a phone
_DUPLICATE = "duplicate"
_IN_TOUCH = timedelta(seconds=10)
_ROOM_WARMS_C_PER_HOUR = 2


def remember(session: Session, facts: PhoneFacts, trusted: bool = True) -> Phone:
    """Find or create the phone's row, and update its facts. A new phone gets an alias."""
    phone = session.get(Phone, facts.id)
    if phone is None:
        stem = re.sub(r"[\W_]+", "-", (facts.model or "").lower()).strip("-") or "phone"
        taken = set(session.scalars(select(Phone.alias).where(Phone.alias.startswith(stem, autoescape=True))))
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        phone = Phone(
            id=facts.id, alias=next(name for name in names if name not in taken), facts={}, unavailable_since=now()
        )
        phone.tags = [] if trusted else [UNTRUSTED]
        session.add(phone)
        session.flush()
        session.add(PoolMember(phone_id=phone.id, pool=phone.id))
    phone.facts = facts.model_dump(mode="json")
    return phone


def pool_of(session: Session, phone_ids: Collection[str]) -> str:
    """The name of the pool of exactly these phones, which is created if it is new."""
    first, *_ = members = sorted(phone_ids)
    pool = first if len(members) == 1 else hash_json(members)[:32]
    if len(members) > 1 and not session.get(PoolMember, (first, pool)):
        session.add_all(PoolMember(phone_id=member, pool=pool) for member in members)
    return pool


def update_availability(phone: Phone) -> None:
    """Recompute `unavailable_since`. Call this after any change to the phone's state, health or hold."""
    available = phone.state == READY and phone.health == "ok" and not phone.held_until
    phone.unavailable_since = None if available else phone.unavailable_since or now()


def record_device_statuses(
    session: Session, worker: Worker, statuses: Sequence[DeviceStatus], why_absent: str | None = None
) -> None:
    """Update the phones from a worker's full list of devices. Its phones that are not listed become absent."""
    ready = {seen.facts.id: (seen, seen.facts) for seen in statuses if seen.facts}
    unready = {seen.adb_serial: seen for seen in statuses if not seen.facts}
    concerned = session.scalars(select(Phone).where(or_(Phone.worker == worker.name, Phone.id.in_(ready)))).all()
    taken = {seen.adb_serial for seen, _ in ready.values()}
    misplaced = [
        _misplaced(phone, worker, ready.pop(phone.id)[0])
        for phone in concerned
        if phone.id in ready and phone.trusted != worker.trusted
    ]
    duplicates = [
        _duplicate(phone, ready.pop(phone.id)[0])
        for phone in concerned
        if phone.id in ready and _runs_elsewhere(session, phone, worker, ready[phone.id][0])
    ]
    for phone in concerned:
        if phone.id not in ready and phone.worker == worker.name:
            phone.adb_serial = None if phone.adb_serial in taken else phone.adb_serial
            # A device that cannot report its identity is matched by its adb serial.
            own = unready.pop(phone.adb_serial or "", None)
            if own or phone.state != FORGOTTEN:
                phone.state, phone.problem = (own.state, own.problem) if own else (ABSENT, why_absent)
            update_availability(phone)
    worker.unusable = [seen.model_dump(mode="json") for seen in (*unready.values(), *misplaced, *duplicates)]
    for seen, facts in ready.values():
        phone = remember(session, facts, worker.trusted)
        if phone.worker == worker.name or _is_better_link(session, phone, seen):
            _record_ready(phone, worker, seen)


def _runs_elsewhere(session: Session, phone: Phone, worker: Worker, seen: DeviceStatus) -> bool:
    """Whether another live worker has this phone id with another boot id: a clone, or this phone before it moved."""
    if (
        phone.state != READY
        or phone.worker == worker.name
        or not phone.boot_id
        or seen.boot_id in (None, phone.boot_id)
    ):
        return False
    other = session.get(Worker, phone.worker)
    return other is not None and now() - other.seen_at < _IN_TOUCH


def _duplicate(phone: Phone, seen: DeviceStatus) -> DeviceStatus:
    """Build the status of a device whose id is in use on another worker.

    The status carries the other phone's `boot_id`, which lets the worker recognise a clone and give it a new id.
    """
    problem = f"it has the id of {phone.alias}, which {phone.worker} has; if it is a clone, it gets an id of its own"
    return DeviceStatus(adb_serial=seen.adb_serial, state=_DUPLICATE, problem=problem, boot_id=phone.boot_id)


def duplicates_of(worker: Worker) -> dict[str, str]:
    """Map the adb serial of each of the worker's duplicate devices to the other phone's boot id."""
    return {seen["adb_serial"]: seen["boot_id"] for seen in worker.unusable or () if seen["state"] == _DUPLICATE}


def _misplaced(phone: Phone, worker: Worker, seen: DeviceStatus) -> DeviceStatus:
    """Build the status of a phone whose trust differs from its worker's. The worker's report of it is ignored."""
    if worker.trusted:
        advice = f"wipe it, then `phonerack devices tag {phone.alias} {UNTRUSTED} --remove`"
    else:
        advice = f"to give it to forks, `phonerack devices tag {phone.alias} {UNTRUSTED}`"
    problem = f"one of {phone.alias} and its worker, {worker.name}, is untrusted and the other is not; {advice}"
    return DeviceStatus(adb_serial=seen.adb_serial, state="misplaced", problem=problem)


def retag(session: Session, phone: Phone, tags: Collection[str]) -> None:
    """Replace a phone's tags. A change of trust also detaches the phone from its worker."""
    if (UNTRUSTED in tags) == phone.trusted:
        queued = select(Job.id).join(PoolMember, PoolMember.pool == Job.pool).where(Job.status.in_(UNFINISHED))
        if phone.id in busy_phones(session) or session.scalar(queued.where(PoolMember.phone_id == phone.id).limit(1)):
            raise UsageError(f"{phone.alias} has work, running or queued; change its trust once that has ended")
        phone.state, phone.worker, phone.adb_serial = ABSENT, None, None
        phone.problem = f"it needs {'an untrusted' if phone.trusted else 'a trusted'} worker"
        update_availability(phone)
    phone.tags = sorted(tags)


def _is_better_link(session: Session, phone: Phone, seen: DeviceStatus) -> bool:
    """Whether a phone that two workers can see should move to the one reporting `seen`.

    A ready phone moves only from Wi-Fi to a cable, and only while it is idle.
    """
    if phone.state != READY:
        return True
    by_cable = is_wireless(phone.adb_serial or "") and not is_wireless(seen.adb_serial)
    return by_cable and not session.scalar(select(Attempt.id).filter_by(phone_id=phone.id, ended_at=None))


def _record_ready(phone: Phone, worker: Worker, seen: DeviceStatus) -> None:
    if phone.state != READY and phone.quarantined_until and phone.strikes < MOST_STRIKES:
        phone.quarantined_until = now()  # the phone is back, so check it without waiting out the quarantine
    _update_idle_temperature(phone, seen.sensors.temperature_c)
    phone.state, phone.problem, phone.seen_at = READY, None, now()
    phone.worker, phone.adb_serial, phone.boot_id = worker.name, seen.adb_serial, seen.boot_id
    phone.sensors, phone.holds = seen.sensors.model_dump(mode="json"), seen.holds
    update_availability(phone)


def _update_idle_temperature(phone: Phone, reading_c: float | None) -> None:
    """Track the phone's lowest recent temperature.

    The value may rise only as fast as a room warms, so the heat of a job does not count.
    """
    if reading_c is not None and phone.idle_c is not None:
        hours = (now() - phone.seen_at).total_seconds() / 3600
        phone.idle_c = min(reading_c, phone.idle_c + _ROOM_WARMS_C_PER_HOUR * hours)
    elif reading_c is not None:
        phone.idle_c = reading_c


def _when(moment: datetime) -> str:
    return f"{moment:%F %H:%M} UTC"


def by_alias(phone: Phone, text: str) -> str:
    """Replace the phone's serials in `text` with its alias. Workers use serials, which no report may show."""
    return serial_hider([(phone.alias, serials_of(as_candidate(phone).facts, phone.adb_serial))])(text)


def why_unavailable(phone: Phone) -> str | None:
    if phone.unavailable_since is None:
        return None
    if phone.held_until:
        reason = f" ({phone.held_for})" if phone.held_for else ""
        return f"{phone.alias} is held by {phone.held_by}{reason} until {_when(phone.held_until)}"
    if phone.quarantined_until:
        return f"{phone.alias} is quarantined until {_when(phone.quarantined_until)}: {phone.health_reason}"
    if phone.health == "recovering":
        return f"{phone.alias} is being checked: {phone.health_reason}"
    since = f"{phone.alias} has been away since {_when(phone.unavailable_since)}"
    return f"{since}: {by_alias(phone, phone.problem)}" if phone.problem else since


def current_leases(session: Session) -> dict[str | None, PhoneLease]:
    """The leases that have a phone, by the phone's id."""
    live = select(Attempt.phone_id, PhoneLease).join(PhoneLease.attempt).where(PhoneLease.status.in_(WITH_PHONE))
    return {row.phone_id: row.PhoneLease for row in session.execute(live)}


def leased_to(phone: Phone, lease: PhoneLease) -> str:
    reason = f" ({lease.reason})" if lease.reason else ""
    return f"{phone.alias} is leased by {lease.holder}{reason}" + (
        f" until {_when(lease.ends_at)}" if lease.ends_at else ""
    )


def as_candidate(phone: Phone) -> CandidatePhone:
    return CandidatePhone(PhoneFacts.model_validate(phone.facts), phone.alias, phone.tags, phone.adb_serial)


def find_phone(session: Session, name: str) -> Phone:
    known = session.scalars(select(Phone).where(Phone.state != FORGOTTEN)).all()
    named = [phone for phone in known if as_candidate(phone).answers_to(name)]
    if len(named) == 1:
        return named[0]
    advice = suggest(name, [phone.alias for phone in named or known])
    raise (
        UsageError(f"several phones are called '{name}'; {advice}")
        if named
        else NotFound(f"no phone is called '{name}'; {advice}")
    )


def rename_phone(session: Session, name: str, alias: str) -> Phone:
    """Give a phone another alias. It may be one that is forgotten, or known only from imports."""
    phone = session.scalar(select(Phone).filter_by(alias=name)) or find_phone(session, name)
    if not re.fullmatch(r"\w[\w.+-]{0,63}", alias):
        raise UsageError(f"'{alias}' cannot be a phone's name: use up to 64 letters, digits and . + - _")
    others = session.scalars(select(Phone).where(Phone.id != phone.id))
    if taken := next((other for other in others if as_candidate(other).answers_to(alias)), None):
        raise UsageError(f"the phone {taken.alias} already answers to '{alias}'")
    for run in session.scalars(select(Run).where(cast(Run.away_phones, Text) != "[]")):
        run.away_phones = [alias if one == phone.alias else one for one in run.away_phones]
    phone.alias = alias
    return phone


def view_phone(phone: Phone, busy: bool, lease: PhoneLease | None = None) -> DeviceView:
    shown = "busy" if busy and phone.health == "ok" else "held" if phone.held_until else None
    own = ("alias", "tags", "worker", "adb_serial", "health", "held_until", "quarantined_until")
    return DeviceView.model_validate(
        phone.facts
        | (phone.sensors if phone.state == READY else {})
        | {name: getattr(phone, name) for name in own}
        | {"state": shown if shown and phone.state == READY else phone.state, "problem": why_unavailable(phone)}
        | (
            {"leased_by": lease.holder, "leased_until": lease.ends_at, "problem": leased_to(phone, lease)}
            if lease
            else {}
        )
    )


def view_unusable(seen: DeviceStatus, worker: str | None) -> DeviceView:
    names = {"id": seen.adb_serial, "alias": seen.adb_serial, "worker": worker, "health": "unusable"}
    return DeviceView.model_validate(seen.model_dump(include={"adb_serial", "state", "problem"}) | names)


def busy_phones(session: Session) -> set[str | None]:
    return set(session.scalars(select(Attempt.phone_id).filter_by(ended_at=None)))


def view_phones(session: Session) -> list[DeviceView]:
    busy, known = busy_phones(session), session.scalars(select(Phone).where(Phone.state != FORGOTTEN))
    leases = current_leases(session)
    return [view_phone(phone, phone.id in busy, leases.get(phone.id)) for phone in known] + [
        view_unusable(DeviceStatus.model_validate(seen), worker.name)
        for worker in session.scalars(select(Worker))
        for seen in worker.unusable
    ]
