"""The tools that `init` can write a suite for. Each runtime declares its own."""

from dataclasses import dataclass, field
from functools import cache

from workers.runtimes import FirstSuite, ModelFormat
from workers.runtimes.registry import installed_runtimes


@dataclass(frozen=True)
class KnownTool:
    """A runtime that `init` proposes.

    `needs` has the format of the file for each option that it requires, and `extras` for each other one.
    """

    runtime: str
    programs: tuple[str, ...]
    suite: FirstSuite
    needs: dict[str, ModelFormat]
    extras: dict[str, ModelFormat] = field(default_factory=dict)


def llama_bench() -> KnownTool:
    return next(tool for tool in known_tools() if tool.runtime == "llama-bench")


@cache
def known_tools() -> list[KnownTool]:
    tools = []
    for name, runtime in installed_runtimes().items():
        if runtime.first_suite and runtime.programs:
            required = {key for key, one in runtime.options.model_fields.items() if one.is_required()}
            needs = {key: kind for key, kind in runtime.model_formats.items() if key in required}
            extras = {key: kind for key, kind in runtime.model_formats.items() if key not in required}
            tools.append(KnownTool(name, runtime.programs, runtime.first_suite, needs, extras))
    return tools
