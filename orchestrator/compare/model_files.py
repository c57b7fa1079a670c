"""Recognises the models of a comparison, and finds the files that go with them."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from orchestrator.compare.programs import shown
from orchestrator.init.binaries import is_whole_model, valid_models
from orchestrator.init.folder import read_folder
from orchestrator.init.known_tools import KnownTool
from workers.artifacts.detect import MODEL_FORMATS, read_artifact
from workers.artifacts.gguf import Gguf
from workers.common.errors import UsageError
from workers.common.text import some
from workers.runtimes import ModelFormat
from workers.runtimes.model_files import read_as


def format_of(tool: KnownTool) -> ModelFormat | None:
    return (tool.needs | tool.extras).get("model")


def tools_for_folder(path: Path, tools: Sequence[KnownTool]) -> list[KnownTool]:
    """The tools that take this folder as their model."""
    return [tool for tool in tools if tool.suite.folder_with and (path / tool.suite.folder_with).is_file()]


def tools_for(path: Path, tools: Sequence[KnownTool]) -> list[KnownTool]:
    """The tools that take this model. It is an error if there is none, or if the model is damaged."""
    if path.is_dir():
        if not (fitting := tools_for_folder(path, tools)):
            raise UsageError(f"{shown(path)} is a folder, and not a model that fits; name the model's file")
        return fitting
    start = read_artifact(path).format
    if start in ("elf", "apk"):
        advice = "name the folder that holds it" if start == "elf" else "an app needs a config, with `android-app`"
        raise UsageError(f"{shown(path)} is a program, not a model; {advice}")
    kinds = list(dict.fromkeys(filter(None, map(format_of, tools))))
    named = (one for one in kinds if (one.name == start if start in MODEL_FORMATS else fnmatch(path.name, one.pattern)))
    # With only one runtime to choose from, its own check decides, whatever the file is called.
    if not (kind := next(named, kinds[0] if len(kinds) == 1 and start not in MODEL_FORMATS else None)):
        patterns = ", ".join(one.pattern for one in kinds) or "a folder"
        raise UsageError(f"{shown(path)} is not a model that fits: expected {patterns}; --runtime names its runtime")
    found = read_as(path, kind)
    if found.problems:
        raise UsageError(f"{shown(path)}: {found.problems[0]}")
    if isinstance(found, Gguf) and not is_whole_model(found):
        raise UsageError(f"{shown(path)} is not a whole model, but a vocabulary, an image encoder or one of its parts")
    return [tool for tool in tools if format_of(tool) == kind]


def find_model(places: Sequence[Path], tools: Sequence[KnownTool]) -> Path | None:
    """The only model for these tools in the first of `places` that has any. None if a tool has its own."""
    kinds = list(dict.fromkeys(filter(None, map(format_of, tools))))
    marks = [tool.suite.folder_with for tool in tools if tool.suite.folder_with]
    problems: list[str] = []
    for place in dict.fromkeys(places):
        folder = read_folder(place)
        folders = [file.parent for file in folder.files if file.name in marks]
        files = [file for kind in kinds for file in valid_models(folder.without(folders), kind, problems)]
        found = list({(place / one).resolve(): place / one for one in (*folders, *files)}.values())
        if found[1:]:
            raise UsageError(f"several models fit: {some(list(map(shown, found)), 5)}; choose one with --model FILE")
        if found:
            return found[0]
    if any(not (tool.needs or tool.suite.folder_with) for tool in tools):
        return None
    wanted = " or ".join([*(kind.pattern for kind in kinds), *(f"folder with {mark}" for mark in marks)])
    raise UsageError("; ".join([f"found no {wanted} here", *problems[:1], "name the model with --model FILE"]))


def companion(model: Path, kind: ModelFormat, *, is_required: bool) -> Path | None:
    """The only file of a format beside a model, such as its tokenizer. An optional one is named after the model."""
    found = [file for file in model.parent.glob(kind.pattern) if is_required or file.name.startswith(model.name)]
    return found[0] if len(found) == 1 else None


def share_a_tokenizer(models: Sequence[Path]) -> bool:
    return len({found.tokenizer for path in set(models) if isinstance(found := read_artifact(path), Gguf)}) <= 1
