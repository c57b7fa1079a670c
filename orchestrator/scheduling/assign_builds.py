"""Assigns queued builds to workers that have their tools, unless the same build is cached or in progress.

All sides of a build get one toolchain and the same inputs. Otherwise a compiler's effect would be blamed on the commit.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.scheduling.availability import takes_work
from orchestrator.scheduling.baseline_builds import baseline_builds, recipe_today, stale_baselines, stored_files_will_do
from orchestrator.scheduling.internal_errors import on_behalf_of
from orchestrator.scheduling.runs import give_up, lacking_tools, no_builder, release_jobs
from orchestrator.scheduling.timing import Timing
from orchestrator.store.tables import Attempt, Build, Run, Worker, now
from workers.build.builder import cache_key
from workers.build.inputs import differing
from workers.common.blobs import BlobStore, hash_json
from workers.common.text import duration, some
from workers.protocol import AttemptOutcome, BuildOrder, Recipe, Tree

_WITH_A_RESULT = ("queued", "running", "built")
_MOST_TWINS = 50


def build_order(build: Build, toolchain: str | None = None) -> BuildOrder:
    toolchain = toolchain or build.toolchain or ""
    return BuildOrder(recipe=build.recipe, target=build.target, toolchain=toolchain, trusted=build.run.trusted)


def claimed_order(session: Session, build: Build) -> BuildOrder:
    """Return the order for a claimed build.

    The order lists the inputs of cached builds, so that the worker can skip the build. For a head it includes a control
    recipe, which shows whether a failure is the commit's fault or the host's.
    """
    known = [twin.inputs for twin in _twins(session, build)]
    control = _control(build) if build.side == "head" else None
    return build_order(build).model_copy(update={"side": build.side, "known": known, "control": control})


def _sides(build: Build) -> list[Build]:
    return [side for side in build.run.builds if (side.name, side.target) == (build.name, build.target)]


def _control(head: Build) -> Recipe | None:
    """Return the recipe to try if the head fails to build: the base's, or else one for a baseline's commit."""
    if base := next((side for side in _sides(head) if side.side == "base" and side.recipe), None):
        return Recipe.model_validate(base.recipe)
    if not (olds := baseline_builds(head)):
        return None
    code = recipe_today(olds[-1], head).model_dump(include={"repo", "commit", "packs"})
    return Recipe.model_validate((head.recipe or {}) | code)


def _twins(session: Session, build: Build) -> list[Build]:
    """Return the latest cached build of the same recipe for each set of inputs, newest first."""
    made = select(Build).filter_by(cache_key=build.cache_key, status="built").order_by(Build.id.desc())
    found: dict[str, Build] = {}
    for twin in session.scalars(made.limit(_MOST_TWINS)) if build.cache_key else ():
        found.setdefault(hash_json(twin.inputs), twin)
    return list(found.values())


def _take(build: Build, twin: Build) -> None:
    build.status, build.reason, build.cached = "built", None, True
    build.tree, build.log, build.inputs = twin.tree, twin.log, twin.inputs


def _match_other_sides(build: Build, timing: Timing) -> None:
    """Requeue each side whose inputs differ from this newly built one's, and rebuild stale baselines."""
    for other in _sides(build):
        if other.status == "built" and (changed := differing(build.inputs, other.inputs)):
            other.status, other.tree, other.cached, other.lab_faults = "queued", None, False, other.lab_faults + 1
            if other.lab_faults >= timing.most_attempts:
                cause = f"its inputs kept changing between the builds of the two sides ({some(changed, 3)})"
                other.status, other.reason = "error", f"{cause}; run again once they hold still"
    for recipe in stale_baselines(build) if build.side == "head" else ():
        if all(side.recipe != recipe.model_dump() for side in _sides(build) if side.side == "baseline"):
            again = Build(name=build.name, side="baseline", target=build.target, revision=recipe.commit)
            again.status, again.recipe, again.toolchain = "queued", recipe.model_dump(), build.toolchain
            build.run.builds.append(again)
            again.cache_key = cache_key(build_order(again))


def _hosts(session: Session, timing: Timing) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(takes_work(now() - timing.silence)).order_by(Worker.name)).all()


def _able(hosts: Sequence[Worker], builds: Sequence[Build]) -> list[Worker]:
    return [host for host in hosts if not any(host.name in b.unable or lacking_tools(b, host) for b in builds)]


def why_queued(session: Session, build: Build, timing: Timing) -> str:
    hosts = [host for host in _hosts(session, timing) if host.trusted == build.run.trusted]
    if not hosts:
        return "no worker is up to build it"
    if not (able := _able(hosts, [build])):
        return "no worker that is up can build it"
    return f"waiting for {some([host.name for host in able], 3)}"


def match_builds(session: Session, blobs: BlobStore, timing: Timing, in_grace_period: bool) -> list[Attempt]:
    """Assign queued builds to workers, and return the new attempts.

    `in_grace_period` is true just after the coordinator starts. Workers may not have reconnected by then, so no build
    fails for lack of one.
    """
    queued = select(Build).filter_by(status="queued").join(Run).order_by(Run.priority.desc(), Build.id)
    builds = session.scalars(queued).all()
    if not builds:
        return []
    # Builds that have waited too long go first, whatever their priority.
    builds = sorted(builds, key=lambda build: now() - build.not_before < timing.patience)
    matcher = _Matcher(session, blobs, timing, in_grace_period)
    for first in {(build.run_id, build.name, build.target): build for build in builds}.values():
        with on_behalf_of(first):
            matcher.match(_sides(first))
    session.flush()
    return matcher.started


class _Matcher:
    """The state of one pass over the build queue."""

    def __init__(self, session: Session, blobs: BlobStore, timing: Timing, in_grace_period: bool) -> None:
        self._patient = in_grace_period
        self._session = session
        self._blobs = blobs
        self._timing = timing
        self._hosts = _hosts(session, timing)
        live = session.execute(
            select(Attempt.worker, Build.cache_key).join(Build).where(Attempt.ended_at.is_(None))
        ).all()
        # One build at a time on a host: a build uses all of its cores.
        self._building = {worker for worker, _ in live}
        self._being_made = {key for _, key in live}
        self.started: list[Attempt] = []

    def match(self, sides: Sequence[Build]) -> None:
        if not (queued := [side for side in sides if side.status == "queued"]):
            return  # skipped earlier in this pass
        able = _able(self._hosts, queued)
        on_offer = {host.toolchains[sides[0].target] for host in able}
        if able and sides[0].toolchain not in on_offer and not any(side.status == "running" for side in sides):
            self._choose_toolchain(sides, able)
        for build in sides:
            if build.status == "queued" and not self._take_cached(build):
                self._start_or_wait(build, able)

    def _choose_toolchain(self, sides: Sequence[Build], able: Sequence[Worker]) -> None:
        run, target = sides[0].run, sides[0].target
        wanted = [side for side in sides if side.status in _WITH_A_RESULT and side.recipe]
        options = {host.toolchains[target] for host in able}
        keys = {option: [cache_key(build_order(side, option)) for side in wanted] for option in options}
        planned = select(Build.cache_key).where(Build.status.in_(_WITH_A_RESULT)).distinct()
        known = set(
            self._session.scalars(planned.where(Build.cache_key.in_([k for own in keys.values() for k in own])))
        )
        baselines = {job.baseline for job in run.jobs if job.baseline}
        of_baselines = {build.toolchain for old in baselines for build in old.builds if build.target == target}
        near = {job.phone.worker for job in run.jobs if job.target == target}

        def merit(host: Worker) -> tuple[bool, int, bool, bool]:
            own = host.toolchains[target]
            return (
                own in of_baselines,
                len(known.intersection(keys[own])),
                host.name not in self._building,
                host.name in near,
            )

        # A virtual phone runs its host's programs, which a host of another kind cannot make.
        chosen = max([host for host in able if target != "host" or host.name in near] or able, key=merit)
        for side, key in zip(wanted, keys[chosen.toolchains[target]], strict=True):
            side.status, side.tree, side.cached = "queued", None, False
            side.toolchain, side.cache_key = chosen.toolchains[target], key
        sides[0].toolchain = chosen.toolchains[target]

    def _take_cached(self, build: Build) -> bool:
        """Reuse a cached build if possible, and return whether one was reused.

        A cached build that took inputs from its host is left for a worker to check. One whose files were pruned is
        dropped from the cache.
        """
        for twin in _twins(self._session, build):
            tree = Tree.model_validate(twin.tree)
            if not all(self._blobs.renew(file.sha256) for file in (*tree.files, *tree.symbols)):
                twin.cache_key = None
                return self._take_cached(build)
            if not twin.inputs:
                _take(build, twin)
                _match_other_sides(build, self._timing)
                release_jobs(self._session, build.run)
                return True
        return False

    def _last_host(self, build: Build) -> str | None:
        """Return the worker that last built another side, if that side took inputs from its host."""
        others = [side.id for side in _sides(build) if side.status == "built" and side.inputs]
        done = select(Attempt.worker).where(Attempt.build_id.in_(others), Attempt.outcome == "done")
        return self._session.scalar(done.order_by(Attempt.ended_at.desc()).limit(1)) if others else None

    def _start_or_wait(self, build: Build, able: Sequence[Worker]) -> None:
        timing, waited = self._timing, now() - build.not_before
        own = [host.name for host in able if host.toolchains[build.target] == build.toolchain]
        if (last := self._last_host(build)) in own:
            own = [last]
        free = [name for name in own if name not in self._building]
        # Checking a cached build's inputs need not wait for another run's build.
        if not free and all(side.status != "running" for side in _sides(build)) and _twins(self._session, build):
            free = own
        if free and build.cache_key not in self._being_made and build.not_before <= now():
            if build.lab_faults:  # the fault may lie with a host, so prefer the one tried least
                free.sort(key=self._session.scalars(select(Attempt.worker).filter_by(build_id=build.id)).all().count)
            build.status = "running"
            self.started.append(Attempt(build_id=build.id, worker=free[0], expires_at=now() + timing.lease))
            self._session.add(self.started[-1])
            self._building.add(free[0])
            self._being_made.add(build.cache_key)
        elif self._patient:
            return
        elif not able and self._none_is_expected(build):
            peers = [host for host in self._hosts if host.trusted == build.run.trusted]
            lacking = min((lacking_tools(build, host) for host in peers), key=len, default=[])
            give_up(self._session, build, build.reason or "; ".join(lacking) or no_builder(build))
        elif waited > timing.longest_wait:
            give_up(self._session, build, f"no host was free to build it for {duration(timing.longest_wait)}")

    def _none_is_expected(self, build: Build) -> bool:
        """Whether no recently seen worker could make this build."""
        lately = select(Worker).where(Worker.seen_at >= now() - self._timing.absence)
        sides = [side for side in build.run.builds if side.status == "queued" and side.name == build.name]
        return not _able(self._session.scalars(lately).all(), [side for side in sides if side.target == build.target])


def conclude_build(session: Session, attempt: Attempt, build: Build, outcome: AttemptOutcome, timing: Timing) -> None:
    build.reason = outcome.reason
    if outcome.status == "done" and outcome.tree:
        build.status, build.tree, build.inputs = "built", outcome.tree.model_dump(), outcome.inputs
    elif outcome.status == "done" and (same := [t for t in _twins(session, build) if t.inputs == outcome.inputs]):
        _take(build, same[0])
    elif outcome.status == "failed":
        build.status = "failed"
    else:  # this host lacks something, and another may have it
        build.unable = [*build.unable, attempt.worker]
        build.status = "queued" if _able(_hosts(session, timing), [build]) else "error"
    if build.status == "built":
        _match_other_sides(build, timing)
    elif build.side == "baseline" and build.status != "queued" and stored_files_will_do(build, _sides(build)[0]):
        build.status, build.reason = "skipped", "it cannot be built again, so its stored files are launched"
    release_jobs(session, build.run)
