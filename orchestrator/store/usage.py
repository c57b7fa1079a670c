"""Adds up what takes a home's space, by kind and by project."""

from datetime import timedelta

from sqlalchemy import select

from orchestrator.api_models.farm import ProjectUsage, Usage
from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.inventory import name_kinds, sizes_besides_blobs, stored_blobs
from orchestrator.store.pruning import prune
from orchestrator.store.retention import blobs_of, pinned_blobs
from orchestrator.store.tables import Run


def measure_usage(database: Database, settings: Settings, keep: timedelta) -> Usage:
    with database.reading() as session:
        parts, blobs = sizes_besides_blobs(session, settings), stored_blobs(session, settings)
        name_kinds(session, blobs)
        for one in blobs:
            parts[one.kind] += one.size
        sizes = {one.path.name: one.size for one in blobs}
        pinned, projects = pinned_blobs(session), []

        def size(hashes: set[str]) -> int:
            return sum(sizes.get(one, 0) for one in hashes)

        for name in session.scalars(select(Run.project).distinct().order_by(Run.project)).all():
            own = {one for one, _ in blobs_of(session, select(Run.id).where(Run.project == name)) if one in sizes}
            projects.append(ProjectUsage(name=name, bytes=size(own), pinned_bytes=size(own & pinned)))
    return Usage(
        bytes=parts.total(),
        max_bytes=settings.max_bytes,
        parts=dict((+parts).most_common()),
        projects=sorted(projects, key=lambda one: -one.bytes),
        pinned_bytes=size(pinned),
        prunable_bytes=prune(database, settings, keep, dry_run=True).bytes,
    )
