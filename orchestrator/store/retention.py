"""Garbage-collects the blobs that nothing needs. Database rows are never removed."""

import re
import time
from datetime import timedelta

from sqlalchemy import Select, Text, cast, func, or_, select, union
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import Pruned
from orchestrator.store.baselines import nightly_references
from orchestrator.store.history_tables import Alert, Symptom
from orchestrator.store.tables import Accepted, Baseline, Build, Job, Launch, Run, StoredCase, now
from workers.common.blobs import BlobStore

# Recently used blobs are kept: a client uploads its files, or finds them stored, before any run refers to them.
_GRACE_S = 86_400
_HASH = re.compile(r"\b[0-9a-f]{64}\b")


def _kept_runs(keep: timedelta) -> Select[tuple[int]]:
    """Select the runs whose blobs are kept: recent runs, those behind open alerts, baselines and references."""
    recent = select(Run.id).where(or_(Run.finished_at.is_(None), Run.finished_at >= now() - keep))
    compared_with = select(Job.baseline_run_id).join(Job.run).where(Run.status == "running")
    references = select(nightly_references().c.run_id)
    alarming = select(Symptom.run_id).join(Alert).where(Alert.status == "open")
    return select(union(recent, select(Baseline.run_id), references, compared_with, alarming).subquery().c.id)


def _needed(session: Session, keep: timedelta) -> set[bytes]:
    """Collect the hashes of the blobs to keep. It scans the rows' text, so a new JSON field cannot be missed."""
    runs = _kept_runs(keep)
    jobs = select(Job.id).where(Job.run_id.in_(runs))
    queries = [
        select(cast(Run.submission_json, Text)).where(Run.id.in_(runs)),
        select(cast(Build.tree, Text), Build.log).where(Build.run_id.in_(runs)),
        select(cast(StoredCase.files, Text), cast(StoredCase.produced, Text)).where(StoredCase.job_id.in_(jobs)),
        select(cast(StoredCase.profile, Text)).where(StoredCase.job_id.in_(jobs)),
        select(Launch.log, cast(Launch.artifacts, Text)).where(Launch.job_id.in_(jobs)),
        select(cast(Accepted.produced, Text)),
    ]
    return {
        bytes.fromhex(sha256)
        for query in queries
        for row in session.execute(query.execution_options(yield_per=200))
        for text in row
        for sha256 in _HASH.findall(text or "")
    }


def prune(session: Session, blobs: BlobStore, keep: timedelta, dry_run: bool = False) -> Pruned:
    since, needed, sizes = time.time() - _GRACE_S, _needed(session, keep), []
    # Older blobs belong to a database that used this folder before.
    ours_since = (session.scalar(select(func.min(Run.started_at))) or now()).timestamp() - _GRACE_S
    for used_at, size, path in blobs.by_last_use():
        wanted = path == blobs.path(path.name) and _HASH.fullmatch(path.name) and bytes.fromhex(path.name) in needed
        if ours_since <= used_at < since and not wanted and (dry_run or blobs.remove_unless_used(path, since)):
            sizes.append(size)
    return Pruned(blobs=len(sizes), bytes=sum(sizes))
