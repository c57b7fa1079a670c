"""A build's environment variables: a fixed allow-list, plus those that its config names."""

import os
import re

from workers.common.process import environment_without_secrets, fixed_environment, variables_in
from workers.common.secret_masking import has_secret_name
from workers.common.text import some
from workers.protocol import BuildOrder

# Compilers and build systems read these implicitly, so their values are part of a toolchain.
FLAGS = (
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
    *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
)
# These SDK folders are identified by their contents, not their paths.
SDKS = ("HEXAGON_SDK_ROOT", "HEXAGON_TOOLS_ROOT", "OPENCL_SDK_ROOT", "VULKAN_SDK", "SDKROOT", "DEVELOPER_DIR")
NDK_NAMES, ANDROID_SDK_NAMES = (
    ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK"),
    ("ANDROID_HOME", "ANDROID_SDK_ROOT"),
)
_OTHERS = (*NDK_NAMES, *ANDROID_SDK_NAMES, "JAVA_HOME", "CCACHE_DIR", "CMAKE_BUILD_PARALLEL_LEVEL")
_CONSTANT = {"LANG": "C.UTF-8", "TZ": "UTC"}
# Phonerack sets these for each build.
OWN = ("OUT", "TARGET", "CC", "CXX", "CCACHE_BASEDIR")
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "IFS", "_")


def passed_variables(order: BuildOrder) -> dict[str, str]:
    """Returns this host's values for the variables that the config lists by name. A fork's build gets none."""
    own = environment_without_secrets() if order.trusted else {}
    return {name: own[name] for name, value in order.recipe.env.items() if value is None and name in own}


def build_environment(order: BuildOrder) -> dict[str, str]:
    written = {name: value for name, value in order.recipe.env.items() if value is not None}
    return fixed_environment(*FLAGS, *SDKS, *_OTHERS) | _CONSTANT | passed_variables(order) | written


def unnamed_variables(script: str, order: BuildOrder, *, optional: bool) -> list[str]:
    """Lists the variables that a script reads but neither sets nor receives.

    With `optional`, also lists those that the script sets or has a default for.
    """
    given = {*build_environment(order), *order.recipe.env, *OWN, *_OF_THE_SHELL}

    def is_needed(name: str) -> bool:
        return not re.search(rf"\b{name}=|\b(?:for|read)\b[^;\n$]*\b{name}\b|\$\{{{name}:?[-+=]", script)

    return [name for name in variables_in(script) if name not in given and (optional or is_needed(name))]


def needed_settings(order: BuildOrder) -> list[str]:
    """Lists the variables that the recipe's `run` script would silently read as empty.

    Secrets are left out, because a build that lacks one fails anyway.
    """
    return [name for name in unnamed_variables(order.recipe.run, order, optional=False) if not has_secret_name(name)]


def naming_advice(names: list[str]) -> str:
    listed = some([f"${name}" for name in names], 4)
    return f"the build uses {listed}, which it gets only by name: add `env: [{', '.join(names[:4])}]` to the build"


def variable_advice(order: BuildOrder, scripts: str) -> str | None:
    """Returns advice for a failed build if a withheld or unset variable may be the cause."""
    if withheld := [name for name in unnamed_variables(scripts, order, optional=True) if name in os.environ]:
        return naming_advice(withheld)
    given = passed_variables(order)
    if not (unset := [name for name, value in order.recipe.env.items() if value is None and name not in given]):
        return None
    if not order.trusted:
        return f"a fork's build is never passed {some(unset, 4)}: push the commit to a branch of the repository"
    return f"`env` names {some(unset, 4)}, which the host that builds does not set: set it there"
