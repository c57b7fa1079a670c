"""Restricts the files, URLs and host variables that a pull request's own config may use.

Its paths are also confined, like all paths of a registered project.
"""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.config.project import Project
from orchestrator.config.sources import BuildConfig
from orchestrator.submit.inputs import Inputs
from workers.common.errors import UsageError


def refuse_from_a_fork(location: str, *, is_path: bool) -> None:
    """Raises if a location that only a fork's config names is not a relative path.

    The farm would read such a location with its own permissions and credentials.
    """
    if not is_path or location.startswith(("/", "~")):
        raise UsageError(
            f"a fork may name only files of the repository, and those that its target names, so not {location};"
            " a maintainer can push this change to a branch of the repository"
        )


def limit_build(inputs: Inputs, name: str, merged: Sequence[BuildConfig], trusted: bool) -> Project:
    """Returns the head's project, with its build limited to the host variables that the `merged` builds get.

    Unless the head is `trusted`, this also raises if the build names a new location outside the repository.
    """
    project, build = inputs.project, inputs.project.config.builds[name]
    if not trusted:
        with inputs.blaming(("builds", name)):
            if build.dir and all(build.dir != one.dir for one in merged):
                refuse_from_a_fork(build.dir, is_path=True)
            for added in build.supplied:
                if all(added not in one.supplied for one in merged):
                    refuse_from_a_fork(added.location, is_path=bool(added.path))
    passed = {variable for one in merged for variable, value in one.env.items() if value is None}
    env = {variable: value for variable, value in build.env.items() if value is not None or variable in passed}
    builds = project.config.builds | {name: build.model_copy(update={"env": env})}
    return replace(project, config=project.config.model_copy(update={"builds": builds}))
