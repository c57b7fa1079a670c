"""Monitoring routes: the `/healthz` health check and Prometheus's `/metrics`.

`GET /healthz` needs no token. It answers 200 with `status` `ok`, or `degraded` without Redis; and 503 when the
scheduler cannot work, as without its database.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from orchestrator.api_models.runs import UNFINISHED
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.store.phones import view_phones
from orchestrator.store.tables import Attempt, Build, Job, Run, Worker, now
from orchestrator.store.trigger_tables import Post
from orchestrator.web.auth import READ, Access

_STUCK = timedelta(seconds=30)
_OUTCOMES = ("done", "failed", "error", "cancelled", "yielded", "expired")


class Health(BaseModel):
    """The response of `/healthz`.

    Without its broker the farm is `degraded`: work still goes out, a few seconds later.
    """

    status: Literal["ok", "degraded", "failing"]
    scheduler: bool
    broker: bool


class _Farm(Collector):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def collect(self) -> Iterator[Metric]:
        with self._coordinator.database.reading() as session:
            yield from _counts(session)
            oldest = session.scalar(select(func.min(Job.not_before)).where(Job.status == "queued"))
        waited_s = max(0, (now() - (oldest or now())).total_seconds())
        yield GaugeMetricFamily("phonerack_longest_wait_seconds", "The wait of the oldest queued job.", waited_s)
        yield GaugeMetricFamily("phonerack_broker_up", "Whether the broker answers.", self._coordinator.broker_works())


def _counts(session: Session) -> Iterator[Metric]:
    phones = GaugeMetricFamily("phonerack_phones", "Phones.", labels=["state", "health"])
    for labels, count in Counter((phone.state, phone.health) for phone in view_phones(session)).items():
        phones.add_metric(labels, count)
    yield phones
    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    families = (
        (gauge, "workers", "Workers.", Worker.state, ("up", "draining", "stopped", "lost", "outdated")),
        (gauge, "jobs", "Jobs that have not ended.", Job.status, UNFINISHED),
        (gauge, "builds", "Builds that have not ended.", Build.status, ("queued", "running")),
        (counter, "runs", "Runs that have ended.", Run.status, ("passed", "failed", "inconclusive", "cancelled")),
        (counter, "attempts", "Attempts that have ended.", Attempt.outcome, _OUTCOMES),
    )
    for kind, name, meaning, column, values in families:
        counting = select(column, func.count()).where(column.in_(values)).group_by(column)
        found = dict(session.execute(counting).all())
        family = kind(f"phonerack_{name}", meaning, labels=[column.key])
        for value in values:
            family.add_metric([value], found.get(value, 0))
        yield family
    unsent = session.scalar(select(func.count()).where(Post.send_at.is_not(None))) or 0
    yield gauge("phonerack_unsent_posts", "Statuses, comments and digests in the outbox.", unsent)


def monitoring_routes(coordinator: Coordinator, access: Access) -> list[APIRouter]:
    # `/healthz` needs no token: it reveals only three status fields, and does not touch the database.
    public, reading = APIRouter(tags=["monitoring"]), access.router(READ, "monitoring")
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Farm(coordinator))
    ProcessCollector(registry=registry)

    @public.get("/healthz", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        scheduling, broker = (
            not coordinator.trouble and now() - coordinator.swept_at < _STUCK,
            coordinator.broker_works(),
        )
        response.status_code = 200 if scheduling else 503
        status = "failing" if not scheduling else "ok" if broker else "degraded"
        return Health(status=status, scheduler=scheduling, broker=broker)

    @reading.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return [public, reading]
