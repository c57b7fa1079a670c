"""Finds the folder of programs for a comparison, and the tools in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from orchestrator.init.binaries import program_names, target_of, top_of
from orchestrator.init.folder import Place, read_folder
from orchestrator.init.known_tools import KnownTool, known_tools, llama_bench
from orchestrator.init.llama_suites import COMPLETION, OPTIONS
from workers.common.errors import UsageError
from workers.common.text import some
from workers.runtimes import FirstSuite
from workers.runtimes.interface import without_platform


@dataclass(frozen=True)
class Programs:
    """A folder that goes to a phone. `names` are those of its files, and `target` is None if it is unclear."""

    path: Path
    names: set[str]
    target: str | None

    def has(self, tool: KnownTool) -> bool:
        return not self.names.isdisjoint(tool.programs)


@cache
def comparable_tools() -> list[KnownTool]:
    """The tools that `init` knows, and one to time llama.cpp in a folder that lacks `llama-bench`."""
    programs, suite = (COMPLETION, "llama-cli"), FirstSuite(OPTIONS[COMPLETION])
    return [*known_tools(), replace(llama_bench(), runtime=COMPLETION, programs=programs, suite=suite)]


def shown(path: Path) -> str:
    """A path from the current folder, if it is under it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def program_list(tools: Sequence[KnownTool]) -> str:
    return some(list(dict.fromkeys(tool.programs[0] for tool in tools)), 20)


def programs_under(path: Path, tools: Sequence[KnownTool]) -> list[Programs]:
    """The folders of these tools' programs. If `path` has some itself, or in its bin/, it is the only one."""
    folder, wanted = read_folder(path), {program for tool in tools for program in tool.programs}
    files = [file for file in folder.files if without_platform(file.name) in wanted]
    # A bin/ goes alone unless libraries lie beside it, since the rest may be the user's own files.
    has_libraries = any(file.parts[0] in ("lib", "lib64") for file in folder.files)
    own = {Place() if has_libraries else file.parent: file for file in files if str(file.parent) in (".", "bin")}
    own = {Place(): own[Place()]} if Place() in own else own
    return [
        Programs(path / top, program_names(folder, top), target_of(folder, file))
        for top, file in (own or {top_of(folder, file): file for file in files}).items()
    ]


def programs_in(path: Path, tools: Sequence[KnownTool]) -> Programs:
    """The programs of a folder that the user named."""
    if not path.is_dir():
        raise UsageError(f"{shown(path)} is not a folder; name the folder that holds the programs")
    found = programs_under(path, tools)
    if not found:
        raise UsageError(
            f"{shown(path)} has no program that fits: looked for {program_list(tools)}."
            " For a program of your own, write a config with `phonerack init`"
        )
    if found[1:]:
        raise UsageError(f"{shown(path)} has several folders of programs; name one of {_listed(found)}")
    return found[0]


def find_programs(places: Sequence[Path], tools: Sequence[KnownTool]) -> Programs:
    """The only folder of programs in the first of `places` that has any."""
    found = next(filter(None, (programs_under(place, tools) for place in dict.fromkeys(places))), [])
    if not found:
        raise UsageError(f"found no {program_list(tools)} here to run the models; name its folder with --programs DIR")
    if found[1:]:
        raise UsageError(f"several folders could run the models: {_listed(found)}; choose one with --programs DIR")
    return found[0]


def _listed(found: Sequence[Programs]) -> str:
    return some([shown(one.path) for one in found], 5)
