"""Finds models, and programs that are already built."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.init.folder import Folder, Place
from orchestrator.init.proposal import Proposal, Rank, name_for, rank_of, word, written_path
from workers.artifacts.detect import MODEL_FORMATS, format_of, read_artifact
from workers.artifacts.elf import Elf
from workers.artifacts.gguf import Gguf
from workers.common.errors import UsageError
from workers.runtimes.interface import without_platform
from workers.runtimes.registry import load_runtime

_FORMAT_OF = {"llama-bench": "gguf", "benchmark_model": "tflite", "litert-lm": "litertlm"}
_ABIS = {"aarch64": "arm64-v8a", "arm": "armeabi-v7a", "x86_64": "x86_64", "x86": "x86"}
_MOST_READ = 30


@dataclass(frozen=True)
class Model:
    """A model file in the folder, and its format."""

    place: Place
    format: str


def find_models(folder: Folder) -> tuple[list[Model], list[str]]:
    """Finds the smallest valid model of each format, for a quick first run, and the problems of smaller ones."""
    models, problems = [], []
    for kind in MODEL_FORMATS:
        named = [file for file in folder.files if file.suffix == f".{kind}" and "ggml-vocab-" not in file.name]
        for file in sorted(named, key=lambda file: (folder.path / file).stat().st_size)[:_MOST_READ]:
            with suppress(UsageError):
                found = read_artifact(folder.path / file)
                if found.problems:
                    problems.append(f"{file} is not used: {found.problems[0]}")
                elif found.format == kind and (not isinstance(found, Gguf) or _is_whole_model(found)):
                    models.append(Model(file, kind))
                    break
    return models, problems


def _is_whole_model(gguf: Gguf) -> bool:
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


def prebuilt_proposals(folder: Folder) -> Iterator[Proposal]:
    runtime_of = {program: name for name in _FORMAT_OF for program in load_runtime(name).programs}
    files = [file for file in folder.files if not file.suffix or without_platform(file.name) in runtime_of]
    runtime_of |= {file.name: runtime_of[name] for file in files if (name := without_platform(file.name)) in runtime_of}
    for file in sorted(files, key=lambda file: (file.name not in runtime_of, rank_of(file, None)))[: 10 * _MOST_READ]:
        elf, runtime = _program(folder, file), runtime_of.get(file.name)
        if not (elf or runtime):
            continue
        top = file.parent
        if top.name == "bin" and top.parent.parts and (folder.path / top.parent / "lib").is_dir():
            top = top.parent
        target = elf and _target(elf)
        build = {"dir": written_path(top)} | ({"target": target} if target else {})
        name, found = name_for(file.name), f"the prebuilt {file}" + (f", for {target}" if target else "")
        if runtime:
            yield Proposal(name, found, Rank.KNOWN_TOOL, build, runtime, {}, model_format=_FORMAT_OF[runtime])
        else:
            # Rank it low: a binary beside sources was probably built from them, and building them is better.
            rank = Rank.PROGRAM if target != "host" and rank_of(file, None) == Rank.BENCHMARK else Rank.DOUBTFUL
            yield Proposal(name, found, rank, build, "command", {"run": word(f"./{file.relative_to(top)}")})
