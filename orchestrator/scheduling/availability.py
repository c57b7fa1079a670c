"""SQL conditions for whether a worker takes work, and whether a phone is busy."""

from datetime import datetime

from sqlalchemy import BindParameter, ColumnElement, exists

from orchestrator.store.tables import Attempt, Phone, Worker

OCCUPIED = exists().where(Attempt.phone_id == Phone.id, Attempt.ended_at.is_(None))


def takes_work(heard_since: datetime | BindParameter[datetime]) -> ColumnElement[bool]:
    return (Worker.state == "up") & (Worker.seen_at >= heard_since)
