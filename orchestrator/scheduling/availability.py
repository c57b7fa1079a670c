"""Says whether a worker takes work, whether a phone is busy, and how ready it is for a job."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import BindParameter, ColumnElement, exists
from sqlalchemy.orm import aliased

from orchestrator.store.tables import Attempt, Job, Phone, PoolMember, Worker

OCCUPIED = exists().where(Attempt.phone_id == Phone.id, Attempt.ended_at.is_(None))
_Queued, _Member = aliased(Job), aliased(PoolMember)
HAS_WORK = OCCUPIED | exists().where(
    _Member.phone_id == Phone.id, _Queued.status == "queued", _Queued.pool == _Member.pool
)
_WARM_OVER_IDLE_C = 3


def takes_work(heard_since: datetime | BindParameter[datetime]) -> ColumnElement[bool]:
    return (Worker.state == "up") & (Worker.seen_at >= heard_since)


def cost_of_using(phone: Phone, sizes: Mapping[str, int]) -> tuple[bool, int, float, str]:
    """Orders phones for a job with these files: not warm first, then the fewest bytes to push, then the coolest."""
    now_c = phone.sensors.get("temperature_c") or 0
    warm = now_c > (phone.idle_c or now_c) + _WARM_OVER_IDLE_C or bool(phone.sensors.get("thermal_status"))
    return warm, -sum(sizes.get(prefix, 0) for prefix in phone.holds), now_c, phone.alias
