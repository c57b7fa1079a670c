"""Chooses between a baseline's stored builds and rebuilding its commit.

A baseline is rebuilt if the host's tools or inputs have changed.
"""

from orchestrator.planning.renames import OldNames
from orchestrator.store.tables import Build, Job, Json
from workers.build.git import is_url
from workers.build.inputs import DOWNLOADS, differing
from workers.protocol import Recipe


def old_names(job: Job) -> OldNames:
    return OldNames.model_validate(job.baseline_names or {"suite": job.suite})


def _old_builds(job: Job, name: str) -> list[Build]:
    then = old_names(job).builds.get(name, name)
    return [old for old in (job.baseline.builds if job.baseline else []) if _is_counterpart(old, then, job.target)]


def _is_counterpart(old: Build, name: str, target: str) -> bool:
    return (old.name, old.target, old.side, old.status) == (name, target, "head", "built")


def _has_unknown_inputs(old: Build) -> bool:
    """Whether the build is from version 0.1.0, which passed on the host's whole environment and recorded none."""
    return "env" not in (old.recipe or {})


def baseline_builds(head: Build) -> list[Build]:
    """Return the baseline builds that `head` will be compared with and that have a recipe, oldest first."""
    jobs = [job for job in head.run.jobs if head.name in job.build_names and job.target == head.target]
    found = {old for job in jobs for old in _old_builds(job, head.name) if old.recipe}
    return sorted(found, key=lambda old: old.id)


def recipe_today(old: Build, head: Build) -> Recipe:
    """Update a baseline's recipe for a rebuild: take the head's host variables, and its path if the repo is local."""
    then, today = Recipe.model_validate(old.recipe), Recipe.model_validate(head.recipe)
    moved: Json = {"repo": then.repo if is_url(then.repo) else today.repo}
    return then.model_copy(update=moved | ({"env": today.env} if _has_unknown_inputs(old) else {})).with_variables_of(
        today
    )


def _is_stale(old: Build, head: Build) -> bool:
    if not (old.recipe and head.recipe):
        return False
    return old.toolchain != head.toolchain or DOWNLOADS in old.inputs or bool(differing(old.inputs, head.inputs))


def stale_baselines(head: Build) -> list[Recipe]:
    return [recipe_today(old, head) for old in baseline_builds(head) if _is_stale(old, head)]


def baseline_tree(job: Job, name: str) -> Json | None:
    """Return the files to launch as the baseline of the job's build `name`."""
    olds = _old_builds(job, name)
    heads = [head for head in job.run.builds if _is_counterpart(head, name, job.target)]
    if not (olds and heads and _is_stale(olds[0], heads[0])):
        return olds[0].tree if olds else None
    wanted = name, job.target, "baseline", recipe_today(olds[0], heads[0]).model_dump()
    again = next(one for one in job.run.builds if (one.name, one.target, one.side, one.recipe) == wanted)
    return olds[0].tree if again.status == "skipped" else again.tree


def stored_files_will_do(again: Build, head: Build) -> bool:
    """Whether a baseline that cannot be rebuilt may use its stored files, since no input is known to differ."""
    olds = [old for old in baseline_builds(head) if old.revision == again.revision]
    return not head.inputs and all(map(_has_unknown_inputs, olds))
