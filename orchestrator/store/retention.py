"""Finds which runs refer to which blobs, and which blobs must be kept."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import Select, Text, cast, or_, select, union
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import StoredKind
from orchestrator.store.baselines import nightly_references
from orchestrator.store.history_tables import Alert, Symptom
from orchestrator.store.tables import Accepted, Baseline, Build, Job, Launch, Run, StoredCase, now

_HASH = re.compile(r"\b[0-9a-f]{64}\b")
RunIds = Select[int]


def recent_runs(span: timedelta) -> RunIds:
    """Select the runs that are unfinished, or that finished within `span`."""
    return select(Run.id).where(or_(Run.finished_at.is_(None), Run.finished_at >= now() - span))


def _pinned_runs() -> RunIds:
    """Select the runs whose blobs always stay: unfinished runs, those behind open alerts, baselines and references."""
    unfinished = select(Run.id).where(Run.finished_at.is_(None))
    compared_with = select(Job.baseline_run_id).join(Job.run).where(Run.status == "running")
    references = select(nightly_references().c.run_id)
    alarming = select(Symptom.run_id).join(Alert).where(Alert.status == "open")
    return select(union(unfinished, select(Baseline.run_id), references, compared_with, alarming).subquery().c.id)


def hashes_in(session: Session, query: Select[*tuple[Any, ...]]) -> Iterator[str]:
    """Yield every hash in the query's rows. It scans their text, so a new JSON field cannot be missed."""
    for row in session.execute(query.execution_options(yield_per=200)):
        for text in row:
            yield from _HASH.findall(text or "")


def blobs_of(session: Session, runs: RunIds) -> Iterator[tuple[str, StoredKind]]:
    """Yield each hash that the runs refer to, with its kind. The first kind that a hash comes with is the best."""
    jobs = select(Job.id).where(Job.run_id.in_(runs))
    builds, cases, launches = Build.run_id.in_(runs), StoredCase.job_id.in_(jobs), Launch.job_id.in_(jobs)
    queries: list[tuple[StoredKind, Select[*tuple[Any, ...]]]] = [
        ("logs", select(Build.log).where(builds)),
        ("logs", select(Launch.log).where(launches)),
        ("outputs", select(cast(StoredCase.produced, Text), cast(StoredCase.profile, Text)).where(cases)),
        ("outputs", select(cast(Launch.artifacts, Text)).where(launches)),
        ("builds", select(cast(Build.tree, Text)).where(builds)),
        ("models", select(cast(StoredCase.files, Text)).where(cases)),
        ("models", select(cast(Run.submission_json, Text)).where(Run.id.in_(runs))),
    ]
    for kind, query in queries:
        for sha256 in hashes_in(session, query):
            yield sha256, kind


def pinned_blobs(session: Session) -> set[str]:
    """Collect the hashes of the blobs that are never removed."""
    accepted = hashes_in(session, select(cast(Accepted.produced, Text)))
    return {sha256 for sha256, _ in blobs_of(session, _pinned_runs())}.union(accepted)
