"""Finds models, and programs that are already built."""

import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch

from orchestrator.init.folder import Folder, Place
from orchestrator.init.known_tools import KnownTool, known_tools
from orchestrator.init.proposal import Proposal, Rank, name_for, rank_of, word, written_path
from workers.artifacts.detect import format_of, read_artifact
from workers.artifacts.elf import Elf
from workers.artifacts.gguf import Gguf
from workers.common.errors import UsageError
from workers.runtimes import ModelFormat
from workers.runtimes.interface import without_platform
from workers.runtimes.model_files import read_as

_ABIS = {"aarch64": "arm64-v8a", "arm": "armeabi-v7a", "x86_64": "x86_64", "x86": "x86"}
_MOST_READ = 30
# The repositories of llama.cpp and whisper.cpp have these files, which hold no weights.
_FOR_TESTS = re.compile("ggml-vocab-|for-tests-")


@dataclass(frozen=True)
class Model:
    """A model file in the folder, and its format. `others` are the larger models of that format."""

    place: Place
    format: ModelFormat
    others: tuple[Place, ...] = ()


def valid_models(folder: Folder, kind: ModelFormat, problems: list[str]) -> Iterator[Place]:
    """Yields the valid models of a format, the smallest first. What is wrong with others is added to `problems`."""
    named = [file for file in folder.files if fnmatch(file.name, kind.pattern) and not _FOR_TESTS.match(file.name)]
    for file in sorted(named, key=lambda file: (folder.path / file).stat().st_size)[:_MOST_READ]:
        with suppress(UsageError):
            found = read_as(folder.path / file, kind)
            if found.problems:
                problems.append(f"{file} is not used: {found.problems[0]}")
            elif found.format == kind.name and (not isinstance(found, Gguf) or is_whole_model(found)):
                yield file


def find_models(folder: Folder, formats: Iterable[ModelFormat]) -> tuple[list[Model], list[str]]:
    """Finds the smallest valid model of each format, for a quick first run, and the problems of invalid ones."""
    models, problems = [], list[str]()
    for kind in formats:
        if valid := list(valid_models(folder, kind, problems)):
            models.append(Model(valid[0], kind, tuple(valid[1:])))
    return models, problems


def is_whole_model(gguf: Gguf) -> bool:
    """Whether a GGUF file is a complete model, and not a vocabulary, an image encoder or one part of several."""
    return bool(gguf.tensor_types) and gguf.architecture != "clip" and gguf.parts == 1


def _program(folder: Folder, file: Place) -> Elf | None:
    with suppress(OSError, UsageError):
        with (folder.path / file).open("rb") as opened:
            if format_of(opened.read(8)) != "elf":
                return None
        if isinstance(found := read_artifact(folder.path / file), Elf) and not found.problems and not found.soname:
            return found
    return None


def _target(elf: Elf) -> str | None:
    """The build target of a program, or None if it is unclear.

    A static program for this computer's architecture is unclear, because a phone may run it too.
    """
    if elf.interpreter and not elf.interpreter.startswith("/system/"):
        return "host"
    if not elf.interpreter and elf.machine == platform.machine():
        return None
    return f"android-{_ABIS[elf.machine]}" if elf.machine in _ABIS else None


def target_of(folder: Folder, program: Place) -> str | None:
    return _target(elf) if (elf := _program(folder, program)) else None


def top_of(folder: Folder, program: Place) -> Place:
    """The folder that must go to a phone with a program: its own, or the one that holds its bin/ and lib/."""
    own = program.parent
    return own.parent if own.name == "bin" and own.parent.parts and (folder.path / own.parent / "lib").is_dir() else own


def program_names(folder: Folder, top: Place) -> set[str]:
    return {without_platform(file.name) for file in folder.under(top)}


def _model_folder(folder: Folder, top: Place, tool: KnownTool) -> tuple[dict[str, str], list[str]]:
    """The `folder` option of a tool that takes one, and what to do if the build at `top` holds no model."""
    if not (mark := tool.suite.folder_with):
        return {}, []
    found = [file.parent for file in folder.files if file.name == mark]
    if inside := [place for place in found if place.is_relative_to(top)]:
        return {"folder": str(inside[0].relative_to(top))}, []
    if found and found[0].name:
        return {"folder": found[0].name}, [f"move {found[0]} into {top}: a model that is a folder is part of the build"]
    return {"folder": "model"}, [f"put the model's folder, which has {mark}, at {top / 'model'}"]


def prebuilt_proposals(folder: Folder) -> Iterator[Proposal]:
    tools = {program: tool for tool in known_tools() for program in tool.programs}
    tool_of = {file: tool for file in folder.files if (tool := tools.get(without_platform(file.name)))}
    files = [file for file in folder.files if not file.suffix or file in tool_of]
    for file in sorted(files, key=lambda file: (file not in tool_of, rank_of(file, None)))[: 10 * _MOST_READ]:
        elf, tool = _program(folder, file), tool_of.get(file)
        if not (elf or tool):
            continue
        top, target = top_of(folder, file), elf and _target(elf)
        build = {"dir": written_path(top)} | ({"target": target} if target else {})
        name, found = name_for(file.name), f"the prebuilt {file}" + (f", for {target}" if target else "")
        if tool:
            options, before = _model_folder(folder, top, tool)
            yield Proposal(
                name, found, Rank.KNOWN_TOOL, build, tool.runtime, options, tool=tool, before=before, top=top
            )
        else:
            # Rank it low: a binary beside sources was probably built from them, and building them is better.
            rank = Rank.PROGRAM if target != "host" and rank_of(file, None) == Rank.BENCHMARK else Rank.DOUBTFUL
            yield Proposal(name, found, rank, build, "command", {"run": word(f"./{file.relative_to(top)}")})
