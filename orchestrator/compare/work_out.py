"""Works out a comparison from what the user typed."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.api_models.runs import Revision
from orchestrator.compare.comparison import Comparison
from orchestrator.compare.model_files import companion, find_model, share_a_tokenizer, tools_for, tools_for_folder
from orchestrator.compare.programs import Programs, comparable_tools, find_programs, program_list, programs_in, shown
from orchestrator.compare.suites import program_suites, tool_suites
from orchestrator.init.choose_suites import source_choice
from orchestrator.init.config_text import USUAL_THREADS
from orchestrator.init.folder import read_folder
from orchestrator.init.known_tools import KnownTool
from orchestrator.init.llama_suites import BENCH, COMPLETION, CORPUS
from orchestrator.init.siblings import sibling_folders
from orchestrator.submit.revision_dependence import is_documentation
from orchestrator.submit.revisions import GitSource
from workers.build.git import Repository
from workers.common.errors import UsageError
from workers.common.text import printable, some, suggest

Kind = Literal["model", "folder", "revision"]
_MODEL_FOLDER = "compared-model"
# llama-perplexity needs two chunks of tokens, and cuts all of the text into tokens however little of it is read.
_LEAST_TEXT_BYTES, _MOST_TEXT_BYTES = 2000, 16_000_000


@dataclass(frozen=True)
class Question:
    """The arguments of `phonerack compare`. `options` are those of `--with`, with their values still as text."""

    base: str
    head: str
    programs: Path | None = None
    model: Path | None = None
    text: Path | None = None
    runtime: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    budget_s: float = 300
    virtual: int | None = None
    names_phones: bool = False

    @property
    def paths(self) -> list[Path]:
        return [_absolute(self.base), _absolute(self.head)]

    @property
    def tools(self) -> list[KnownTool]:
        tools = [tool for tool in comparable_tools() if self.runtime in (None, tool.runtime)]
        if not tools:
            names = (tool.runtime for tool in comparable_tools())
            raise UsageError(f"--runtime: compare cannot set up '{self.runtime}'; {suggest(str(self.runtime), names)}")
        return tools


def _absolute(path: str | Path) -> Path:
    # Links are kept, because a model in a download cache is a link to a file that is named after its hash.
    return Path(os.path.realpath(path) if ".." in Path(path).parts else Path(path).absolute())


def _repository() -> GitSource | None:
    top = Repository(Path.cwd()).try_git("rev-parse", "--show-toplevel")
    return GitSource(top, Repository(Path(top)), Path(top).resolve()) if top else None


def kind_of(question: Question) -> Kind:
    """What the two arguments are. A name that is not on the disk is taken for a revision."""

    def kind(name: str) -> Kind:
        if not os.path.exists(name):  # noqa: PTH110 - Path.exists raises for a name that is too long
            return "revision"
        return "folder" if Path(name).is_dir() and not tools_for_folder(Path(name), comparable_tools()) else "model"

    names = question.base, question.head
    if not all(names):
        raise UsageError("A and B cannot be empty")
    base, head = map(kind, names)
    if {base, head} != {"revision"} and (source := _repository()) and all(map(source.revision, names)):
        if base != head:
            return "revision"
        raise UsageError(
            f"{names[0]} and {names[1]} are both on the disk and revisions;"
            f" write ./{names[0]} for the first meaning, or {names[0]}~0 and {names[1]}~0 for the second"
        )
    if base != head:
        said = {"model": "is a model", "folder": "is a folder", "revision": "is not on the disk"}
        raise UsageError(
            f"{names[0]} {said[base]}, but {names[1]} {said[head]};"
            " give two models, two folders of programs or two revisions"
        )
    if names[0] == names[1] or (base != "revision" and Path(names[0]).samefile(names[1])):
        raise UsageError(f"{names[0]} and {names[1]} are the same {base}, so there is nothing to compare")
    return base


def work_out(question: Question, kind: Kind) -> Comparison:
    if question.programs and kind != "model":
        raise UsageError(f"--programs goes with two models; here the two {kind}s give the programs")
    if question.model and kind == "model":
        raise UsageError("--model goes with two folders or two revisions; here A and B are the models")
    found = {"model": _models, "folder": _folders, "revision": _revisions}[kind](question)
    # No phone can run a program that was built for this computer.
    is_for_the_host = found.build.get("target") == "host" and not question.names_phones
    found.virtual = 1 if question.virtual is None and is_for_the_host else question.virtual
    found.suites.by_name["speed"]["measure"] = {"budget_s": round(question.budget_s)}
    # A virtual phone shares this computer's cores with the farm, so more threads would only add noise.
    for options in found.suites.takes("threads") if "cores" not in question.options else ():
        options["threads"] = 1 if found.virtual else USUAL_THREADS
    if "quality" in found.suites.by_name:
        found.models["corpus"] = _text(question.text) if question.text else CORPUS
    elif question.text:
        why = next(why for what, why in found.suites.unchecked.items() if "quality" in what)
        raise UsageError(f"--text is for perplexity, which cannot be measured: {why}")
    for key, value in question.options.items():
        if key in ("model", "text", "folder"):
            raise UsageError(f"--with cannot set {key}; use {'--text' if key == 'text' else '--model, or A and B'}")
        if not (takers := found.suites.takes(key)):
            raise UsageError(f"--with: there is no option '{key}'; {suggest(key, found.suites.options())}")
        for options in takers if key not in found.models else ():
            options[key] = _value(value)
    return found


def _value(text: str) -> Any:
    """A number, a truth value or a list, if the text is one in JSON. Anything else, such as a prompt, stays text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _file(flag: str, path: str | Path) -> Path:
    if not Path(path).is_file():
        raise UsageError(f"{flag}: there is no file {path}")
    return _absolute(path)


def _text(given: Path) -> Path:
    path = _file("--text", given)
    try:
        if not _LEAST_TEXT_BYTES <= (size := path.stat().st_size) <= _MOST_TEXT_BYTES:
            wanted = f"from {_LEAST_TEXT_BYTES:,} to {_MOST_TEXT_BYTES:,}"
            raise UsageError(f"--text: {given} has {size:,} bytes, and perplexity needs {wanted}")
        path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise UsageError(f"--text: {given} is not UTF-8, which is all that llama.cpp reads; save it as that") from None
    except OSError as error:
        raise UsageError(f"--text: cannot read {given}: {error.strerror}") from error
    return path


def _models(question: Question) -> Comparison:
    models = question.paths
    old, new = (tools_for(path, question.tools) for path in models)
    if old != new:
        raise UsageError(
            f"{question.base} is for {old[0].programs[0]} and {question.head} for {new[0].programs[0]};"
            " both sides need one runtime"
        )
    if question.programs:
        programs = programs_in(_absolute(question.programs), new)
    else:
        programs = find_programs([Path.cwd(), *(path.parent for path in models)], new)
    side = Revision(name=printable(programs.path.name) or "programs")
    return _with_tool(question, new, [programs], models, (side, side), {"dir": programs.path})


def _folders(question: Question) -> Comparison:
    folders = [programs_in(path, question.tools) for path in question.paths]
    old, new = ([tool for tool in question.tools if one.has(tool)] for one in folders)
    if not (tools := [tool for tool in new if tool in old]):
        raise UsageError(
            f"{question.base} has {program_list(old)} and {question.head} has {program_list(new)};"
            " both sides need the same program"
        )
    if all(targets := [one.target for one in folders]) and targets[0] != targets[1]:
        raise UsageError(
            f"{question.base} is built for {targets[0]} and {question.head} for {targets[1]}; one phone must run both"
        )
    releases = sibling_folders([one.path for one in folders])
    base, head = (Revision(name=name) for name in releases.names)
    tools, models = _the_model(question, tools, [Path.cwd(), *reversed(question.paths)])
    return _with_tool(question, tools, folders, models, (base, head), {"dir": Path(releases.template("rev"))})


def _revisions(question: Question) -> Comparison:
    if not (source := _repository()):
        raise UsageError(
            f"{question.base} and {question.head} are not on the disk, and cannot be revisions,"
            " because this folder is not in a git repository and has no config"
        )
    base, head = source.revision(question.base), source.revision(question.head)
    if not (base and head):
        name = question.head if base else question.base
        raise UsageError(f"{name} is neither on the disk nor a revision of {source.location}")
    require_two_commits(base, head)
    if not (proposals := source_choice(read_folder(Path.cwd()))):
        raise UsageError("found nothing to build and measure in this folder; write a config with `phonerack init`")
    best, *others = proposals
    build = best.build | ({"dir": Path.cwd() / best.build["dir"]} if "dir" in best.build else {})
    if best.tool:
        tools, models = _the_model(question, [best.tool], [Path.cwd()])
        prebuilt = [programs_in(Path.cwd() / best.top, tools)] if best.top else []
        found = _with_tool(question, tools, prebuilt, models, (base, head), build)
    elif question.model or question.runtime:
        raise UsageError(f"--model and --runtime do not suit {best.found}; write a config with `phonerack init`")
    else:
        found = Comparison(base, head, build, program_suites(best), subject=best.name)
    if others:
        found.suites.unchecked[some([one.name for one in others], 5)] = (
            "`phonerack init` writes a suite for each program"
        )
    found.repo = source.work_tree
    return found


def require_two_commits(base: Revision, head: Revision) -> None:
    if base.commit == head.commit:
        raise UsageError(f"{base.name} and {head.name} are the same commit, so there is nothing to compare")


def _the_model(question: Question, tools: list[KnownTool], places: list[Path]) -> tuple[list[KnownTool], list[Path]]:
    """The one model of both sides, unless the tool needs none, and those of the tools that take it."""
    model = _absolute(question.model) if question.model else find_model(places, tools)
    if not model:
        return [tool for tool in tools if not (tool.needs or tool.suite.folder_with)], []
    return tools_for(model, tools), [model]


def _files_of(question: Question, tool: KnownTool, model: Path) -> dict[str, Path]:
    """The file for each of a tool's options, of those that were given or can be found."""
    files = {"model": model}
    for key, kind in (tool.needs | tool.extras).items():
        if key in question.options and key != "model":
            files[key] = _file(f"--with {key}", question.options[key])
        elif key != "model" and (found := companion(model, kind, is_required=key in tool.needs)):
            files[key] = found
    return files


def _choose(question: Question, tools: Sequence[KnownTool], models: Sequence[Path]) -> KnownTool:
    """Of the tools that have all their files, the one that uses most: a tokenizer shows that a model is an LLM."""

    def lacks(tool: KnownTool) -> list[str]:
        return [key for model in models for key in tool.needs if key not in _files_of(question, tool, model)]

    if any(tool.runtime == BENCH for tool in tools):
        tools = [tool for tool in tools if tool.runtime != COMPLETION]
    if not (fed := [tool for tool in tools if not lacks(tool)]):
        key = lacks(tools[0])[0]
        raise UsageError(f"{tools[0].programs[0]} needs a file as its {key}; name it, as in --with {key}=FILE")
    best = [tool for tool in fed if len(tool.needs) == max(len(one.needs) for one in fed)]
    if best[1:]:
        raise UsageError(f"several runtimes fit: {', '.join(one.runtime for one in best)}; choose one with --runtime")
    return best[0]


def _with_tool(
    question: Question,
    tools: Sequence[KnownTool],
    folders: Sequence[Programs],
    models: Sequence[Path],
    sides: tuple[Revision, Revision],
    build: dict[str, Any],
) -> Comparison:
    """`folders` and `models` each have the base's and the candidate's, or one for both. A recipe has no folder."""
    present = [tool for tool in tools if all(one.has(tool) for one in folders)]
    tool = _choose(question, present, models)
    if target := next((one.target for one in folders if one.target), None):
        build = build | {"target": target}
    old: dict[str, Path] = {}
    new: dict[str, Path] = {}
    if tool.suite.folder_with:
        options, build = {"folder": _MODEL_FOLDER}, build | {"add": list(_added(models))}
        if models[1:]:
            base, head = sibling_folders(models).names
            sides = Revision(name=base), Revision(name=head)
    else:
        if models:
            old, new = _files_of(question, tool, models[0]), _files_of(question, tool, models[-1])
        if odd := old.keys() ^ new.keys():
            raise UsageError(f"only one of the models has a file as its {min(odd)}; save both in the same way")
        options = {key: key for key in new}
    suites = tool_suites(
        tool,
        options,
        {shown(one.path): one.names for one in folders},
        models_differ=len(models) > 1,
        same_tokenizer=not models[1:] or models[0].is_dir() or share_a_tokenizer(models),
    )
    for other in (one for one in present if "output" in suites.unchecked and len(one.needs) > len(tool.needs)):
        key = min(other.needs.keys() - tool.needs.keys())
        suites.unchecked["output"] += f"; --with {key}=FILE runs {other.programs[0]} instead"
    swapped = {key: path for key, path in old.items() if path != new[key]}
    return Comparison(*sides, build, suites, new, swapped, subject=models[-1].stem if models else tool.runtime)


def _added(models: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """The entries of `add` that put a model's folder in the build. For two models, {rev} chooses the folder."""
    old, new = ({one for one in read_folder(models[at]).files if not is_documentation(str(one))} for at in (0, -1))
    if odd := old ^ new:
        raise UsageError(f"only one of the models' folders has {min(odd)}; both need files of the same names")
    folder = Path(sibling_folders(models).template("rev")) if models[1:] else models[0]
    return ({"path": folder / file, "to": f"{_MODEL_FOLDER}/{file}"} for file in sorted(new))
