"""Finds each side's first load in a job, and whether earlier launches had used the same files."""

import statistics
from datetime import datetime
from functools import cached_property
from typing import Literal, cast

from orchestrator.api_models.runs import FirstLoad
from orchestrator.store.tables import Job, Launch, StoredCase
from workers.common.blobs import hash_json
from workers.protocol import Role
from workers.runtimes.metrics import FIRST_LOAD, LOAD

_Kind = Literal["model", "build"]


class FirstLoads:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _trees(self) -> dict[tuple[str, str], str]:
        builds = (one for one in self._job.run.builds if one.target == self._job.target)
        return {(one.name, one.side): hash_json(one.tree) for one in builds}

    @cached_property
    def _cells(self) -> dict[int, StoredCase]:
        return {case.cell: case for case in self._job.cases}

    @cached_property
    def _pinned(self) -> set[str]:
        return self._job.baseline.submission.blobs if self._job.baseline else set()

    def _used_by(self, launch: Launch) -> list[tuple[_Kind, str]]:
        cell, side = launch.cell, launch.side
        if side == "reference":  # it is the head of another cell
            cell, side = self._job.request.cells[cell].reference or 0, "head"
        if not (case := self._cells.get(cell)):
            return []
        hashes = [file["sha256"] for file in case.files.get("head" if side == "baseline" else side, {}).values()]
        # A case does not store its baseline's files. Those that matter here are the ones that it shares with the head.
        used: list[tuple[_Kind, str]] = [("model", one) for one in hashes if side != "baseline" or one in self._pinned]
        return [*used, ("build", self._trees.get((case.build, side), f"{case.build} {side}"))]

    @cached_property
    def _first_uses(self) -> dict[tuple[_Kind, str], datetime]:
        latest_first = sorted(self._job.launches, key=lambda one: one.started_at, reverse=True)
        return {used: launch.started_at for launch in latest_first for used in self._used_by(launch)}

    def of(self, case: StoredCase) -> dict[Role, FirstLoad]:
        found: dict[Role, FirstLoad] = {}
        if FIRST_LOAD in case.better:  # the suite's own metric of that name
            return found
        for first in (one for one in case.samples if one.series.metric == FIRST_LOAD):
            launch = first.launch
            loads = (one for one in case.samples if one.series.metric == LOAD and one.launch.side == launch.side)
            later = [one.value for one in loads if one.launch is not launch]
            before = (used[0] for used in self._used_by(launch) if self._first_uses[used] < launch.started_at)
            found[cast(Role, launch.side)] = FirstLoad(
                first_ms=first.value,
                later_ms=statistics.median(later) if later else None,
                used_before=next(before, None),
            )
        return found
