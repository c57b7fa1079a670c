"""Estimates a planned run: what is cached, what must be pushed and how long it takes. Nothing is written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.analysis.pytest_cases import is_of_tests
from orchestrator.api_models.plans import (
    ASSUMED_NOISE,
    BuildForecast,
    CaseForecast,
    Forecast,
    JobForecast,
    count_launches,
)
from orchestrator.planning.plan import PlannedJob
from orchestrator.scheduling.baseline_builds import old_names
from orchestrator.scheduling.baselines import Reference
from orchestrator.scheduling.orders import with_baseline
from orchestrator.scheduling.runs import Planned
from orchestrator.store.durations import LaunchTimes, Seconds, build_time, usual_noise
from orchestrator.store.run_views import labels_of
from orchestrator.store.tables import Build, Job, Phone, Run
from workers.build.builder import cache_key
from workers.build.inputs import DOWNLOADS
from workers.build.tools import missing_tools
from workers.common.blobs import BlobStore
from workers.protocol import HELD_PREFIX, BuildOrder, Cell, File, Recipe, Role, Side, Tree

_LAUNCH_S, _BUILD_S, _JOB_START_S, _PUSH_MB_PER_S = (1, 30), (2, 600), (1, 10), (100, 10)
_NEW_CASE = "A launch that was never timed on its phone takes {} to {} s.".format(*_LAUNCH_S)
_DATASET_S = 10, 3600
_NEW_DATASET = "A dataset that was never answered on its phone takes from 10 s to an hour for each side."
_NEW_TESTS = "A pytest suite that never ran on its phone takes from 10 s to an hour for each side."
_NEW_BUILD = f"A build that was never made takes {_BUILD_S[0]} s to {_BUILD_S[1] // 60} min."
_PUSH = "Files are pushed at {1} to {0} MB/s.".format(*_PUSH_MB_PER_S)
_UNCHANGED = "Nothing has changed: proving a small slowdown can take several times the launches."
_NEW_NOISE = f"A metric that was never compared on its phone varies by {ASSUMED_NOISE:.0%} from launch to launch."
_SAME_INPUTS = "The variables, tools and outside files of cached builds have not changed."
_ALWAYS = "The phones are free."


@dataclass(frozen=True)
class _Variant:
    """One side of a comparison. `content` is a recipe if the build's files are not known yet."""

    build: str
    content: Tree | Recipe
    inputs: dict[str, File]


def _total(spans: Iterable[Seconds]) -> Seconds:
    lows, highs = zip((0.0, 0.0), *spans, strict=True)
    return sum(lows), sum(highs)


def _minutes(seconds: Seconds) -> Seconds:
    return round(seconds[0] / 60, 2), round(seconds[1] / 60, 2)


class Forecaster:
    """Builds the forecast that `phonerack plan` shows for a planned run."""

    def __init__(self, session: Session, blobs: BlobStore, planned: Planned) -> None:
        self._session = session
        self._blobs = blobs
        self._planned = planned
        self._submission = planned.submission
        self._contents: dict[tuple[str, str, Role], Tree | Recipe] = {}
        self._on_phone: dict[str, set[str]] = {}
        self._assumptions = {_ALWAYS}

    def forecast(self) -> Forecast:
        plan, submission = self._planned.plan, self._submission
        builds = [build for name, target in plan.builds for build in self._builds(name, target)]
        jobs = [self._job(job) for job in plan.jobs]
        by_phone = [_total(job.minutes for job in jobs if job.phone == phone) for phone in {job.phone for job in jobs}]
        slowest = max((low for low, _ in by_phone), default=0), max((high for _, high in by_phone), default=0)
        low, high = _total([slowest, *(build.minutes for build in builds)])
        for name, suite in submission.suites.items():
            if all(job.suite != name for job in plan.jobs):
                unfit = dict.fromkeys(range(len(suite.cells)), "no phone")
                jobs.append(JobForecast(suite=name, phone=None, cases=_cases(suite.cells, unfit)))
        return Forecast(
            project=submission.project,
            head=submission.head,
            base=submission.base,
            builds=builds,
            jobs=jobs,
            minutes=(round(low, 2), round(high, 2)),
            assumptions=sorted(self._assumptions) if high else [],
            not_tested=plan.absences,
            warnings=[*submission.warnings, *(f"no verdict: {gap.message}" for gap in self._planned.baselines.gaps)],
        )

    def _builds(self, name: str, target: str) -> list[BuildForecast]:
        sides, builds = self._submission.builds[name].sides, []
        recipes = {side: source for side, source in sides.items() if isinstance(source, Recipe)}
        hosts = [host for host in self._planned.workers if host.state == "up" and target in host.toolchains]
        # As in a run, both sides use one toolchain: the one with the most cached builds.
        by_toolchain = [self._cached(recipes, target, one) for one in {host.toolchains[target] for host in hosts}]
        cached = max(by_toolchain, key=len, default={})
        for side, source in sorted(sides.items(), reverse=True):
            self._contents[name, target, side] = cached.get(side, source)
            revision = self._submission.revision(side)
            build = BuildForecast(
                name=name, side=side, revision=revision.commit or revision.name, target=target, status="prebuilt"
            )
            if side in cached or (side == "base" and side in recipes and source == recipes.get("head")):
                build.status = "cached"
            elif isinstance(source, Recipe):
                lacking = sorted((missing_tools(source, target, host.tools) for host in hosts), key=len)
                build.status = "needed" if hosts else "unknown"
                build.reason = ("; ".join(map(str, lacking[0])) or None) if hosts else "no worker takes builds"
                earlier = build_time(self._session, self._submission.project, name, target)
                build.minutes = _minutes(earlier or self._assume(_NEW_BUILD, _BUILD_S))
            builds.append(build)
        return builds

    def _cached(self, recipes: dict[Side, Recipe], target: str, toolchain: str) -> dict[Side, Tree]:
        found = {}
        for side, recipe in recipes.items():
            key = cache_key(BuildOrder(recipe=recipe, target=target, toolchain=toolchain))
            made = select(Build).filter_by(cache_key=key, status="built").order_by(Build.id.desc()).limit(1)
            if (stored := self._session.scalar(made)) and DOWNLOADS not in stored.inputs:
                found[side] = Tree.model_validate(stored.tree)
                self._assumptions.update([_SAME_INPUTS] if stored.inputs else [])
        return {side: tree for side, tree in found.items() if all(self._blobs.has(one.sha256) for one in tree.files)}

    def _assume(self, assumption: str, seconds: Seconds) -> Seconds:
        self._assumptions.add(assumption)
        return seconds

    def _job(self, planned: PlannedJob) -> JobForecast:
        suite, (phone, *others) = self._submission.suites[planned.suite], planned.phones
        facts, measure = phone.facts, suite.measure
        cells = [cell.on(facts.soc) for cell in suite.cells if cell.index not in planned.unfit]
        against: list[Role] = ["base"] if self._submission.base else []
        if pinned := self._planned.baselines.pinned.get(planned.suite):
            against.append("baseline")
            cells = self._with_baseline(cells, planned, pinned)
        referring = {cell.index for cell in cells if cell.reference not in (None, cell.index, *planned.unfit)}
        job = JobForecast(
            suite=planned.suite,
            phone=phone.alias,
            other_phones=[other.alias for other in others],
            against=[*against, *[suite.reference_name] * bool(referring)],
            cases=_cases(suite.cells, planned.unfit),
        )
        if not cells:
            return job
        times, spans, variants = LaunchTimes(self._session, self._submission.project, planned.suite, facts.id), [], []
        noise = usual_noise(self._session, self._submission.project, planned.suite, facts.id)
        for cell in cells:
            own = self._variants(cell, facts.target, against)
            rounds = len(own) - 1 + (cell.index in referring)
            if cell.quality or is_of_tests(cell):
                fewest = most = 1 + rounds
                low, high = times.of(cell) or self._assume(_NEW_DATASET if cell.quality else _NEW_TESTS, _DATASET_S)
                spans.append((fewest * low, most * high))
            else:
                fewest, most = count_launches(cell, measure, rounds, noise)
                low, high = times.of(cell) or self._assume(_NEW_CASE, _LAUNCH_S)
                sustained_s = 60 * (measure.sustained_minutes or 0) * len(own)
                spans.append((fewest * low + sustained_s, most * min(high, measure.timeout_s) + sustained_s))
                self._assumptions.update([_UNCHANGED, *[_NEW_NOISE] * (not noise)] if rounds else [])
            job.launches = job.launches[0] + fewest, job.launches[1] + most
            variants += own
        self._count_bytes(job, facts.id, variants)
        fast, slow = (job.push_bytes / 1e6 / speed for speed in _PUSH_MB_PER_S)
        self._assumptions.update([_PUSH] if slow >= 1 else [])
        sharing = min(len(planned.phones), len(cells))
        longest = math.ceil(len(cells) / sharing) / len(cells)  # the largest share of the cells that a phone gets
        low, high = (min(seconds * longest, measure.budget_s) for seconds in _total(spans))
        job.minutes = _minutes(_total([(low, high), (fast, slow), _JOB_START_S]))
        return job

    def _with_baseline(self, cells: list[Cell], planned: PlannedJob, pinned: Reference) -> list[Cell]:
        facts, baseline = planned.phones[0].facts, self._session.get_one(Run, pinned.run_id)
        unsaved = Job(
            suite=planned.suite, phone_id=facts.id, phone_facts={"soc": facts.soc}, baseline_names=pinned.names
        )
        new_names = {old: new for new, old in old_names(unsaved).builds.items()}
        for build in baseline.builds:
            if (build.side, build.status) == ("head", "built"):
                name = new_names.get(build.name, build.name)
                self._contents[name, build.target, "baseline"] = Tree.model_validate(build.tree)
        return with_baseline(cells, unsaved, baseline)

    def _variants(self, cell: Cell, target: str, against: Sequence[Role]) -> list[_Variant]:
        """Return the head, and each other side that exists and differs from it."""
        head, *others = [
            _Variant(cell.build, self._contents[cell.build, target, role], cell.flashed(role))
            for role in ("head", *against)
            if (cell.build, target, role) in self._contents
        ]
        return [
            head,
            *(variant for variant in others if variant != head and variant.inputs.keys() == head.inputs.keys()),
        ]

    def _count_bytes(self, job: JobForecast, phone_id: str, variants: Sequence[_Variant]) -> None:
        """Fill in the job's bytes to push. Files that an earlier job of this run pushes count as already there."""
        held = self._on_phone.setdefault(phone_id, set(self._session.get_one(Phone, phone_id).holds))
        files = {
            file.sha256[:HELD_PREFIX]: file.size
            for variant in variants
            for file in [
                *(variant.content.files if isinstance(variant.content, Tree) else variant.content.added),
                *variant.inputs.values(),
            ]
        }
        job.held_bytes = sum(size for prefix, size in files.items() if prefix in held)
        job.push_bytes = sum(files.values()) - job.held_bytes
        unmade = {f"build {variant.build}" for variant in variants if isinstance(variant.content, Recipe)}
        inputs = [
            file for variant in variants for file in variant.inputs.values() if file.sha256[:HELD_PREFIX] not in held
        ]
        job.unsized = sorted(unmade | {file.path for file in inputs if not file.size})
        held.update(files)


def _cases(cells: Sequence[Cell], unfit: dict[int, str]) -> list[CaseForecast]:
    cases = [(cell, case) for cell in cells for case in cell.cases]
    labels = labels_of([(case.name, cell.build, case.params) for cell, case in cases])
    return [
        CaseForecast(name=case.name, label=label, build=cell.build, params=case.params, skipped=unfit.get(cell.index))
        for (cell, case), label in zip(cases, labels, strict=True)
    ]
