"""Finds llama.cpp and the programs of a CMake project, by parsing CMakeLists.txt without running CMake."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.init.folder import Folder, Place, is_vendored
from orchestrator.init.known_tools import llama_bench
from orchestrator.init.printed_metrics import GOOGLE_BENCHMARK, figure_in_program
from orchestrator.init.proposal import Proposal, Rank, running

LISTS = "CMakeLists.txt"
_MOST_LISTS = 500
_TOKEN = re.compile(r'#\[\[.*?\]\]|#[^\n]*|"(?>(?:\\.|[^"\\])*)"|[()]|[^\s()"#]+', re.S)
_TRUE = ("ON", "TRUE", "YES", "1")
_BLOCKS = ("if", "function", "macro", "foreach", "while")

# The options that must be on for a command to take effect, or None if that cannot be told.
Condition = tuple[str, ...] | None


def llama_trees(folder: Folder) -> list[Place]:
    """The folders that hold llama.cpp. A submodule counts even if not checked out, since the build fetches it."""
    headers = (file.parent for file in folder.files if file.name == "llama.h")
    tops = [place.parent if place.name == "include" else place for place in headers]
    found = [top for top in tops if re.search(r'project\s*\(\s*"?llama\.cpp', folder.text(top / LISTS), re.I)]
    for entry in folder.text(Place(".gitmodules")).split("[submodule"):
        if re.search(r"url\s*=.*llama\.cpp", entry) and (path := re.search(r"path\s*=\s*(\w.*)", entry)):
            found.append(Place(path[1].strip()))
    clones = folder.clones()
    return [top for top in dict.fromkeys(found) if top in clones or not (".." in top.parts or folder.is_ignored(top))]


def llama_proposal(folder: Folder, top: Place) -> Proposal:
    found = f"llama.cpp in {top}" if top.parts else "llama.cpp"
    proposal = Proposal("llama", found, Rank.KNOWN_TOOL, {"recipe": "llama.cpp"}, "llama-bench", {}, tool=llama_bench())
    if top in folder.clones():
        proposal.repo = top
    else:
        proposal.build |= _source_key(folder, top)
        proposal.sources = [top / LISTS]
    return proposal


def _source_key(folder: Folder, top: Place) -> dict[str, str]:
    return {"source": str(folder.prefix / top)} if (folder.prefix / top).parts else {}


@dataclass
class _Target:
    lists: Place
    sources: list[Place]
    condition: Condition
    file_name: str
    libraries: list[str] = field(default_factory=list)


def _commands(text: str) -> Iterator[tuple[str, list[str]]]:
    name, depth, arguments = "", 0, list[str]()
    for token in (token for token in _TOKEN.findall(text) if token[0] != "#"):
        depth = max(0, depth + (token == "(") - (token == ")"))
        if token == ")" and not depth:
            yield name.lower(), arguments
        elif not depth:
            name, arguments = token, []
        elif token not in "()":
            arguments.append(token.strip('"'))


class _Reader:
    def __init__(self, folder: Folder, skipped: list[Place]) -> None:
        self._folder = folder
        self._seen = set(skipped)
        self._options: dict[str, bool] = {}
        self.targets: dict[str, _Target] = {}

    def _condition(self, words: list[str]) -> Condition:
        names = [name for name in words if name not in ("AND", "PROJECT_IS_TOP_LEVEL")]
        if not all(name in self._options for name in names):
            return None
        return tuple(name for name in names if not self._options[name])

    def read(self, place: Place, values: dict[str, str], outer: Condition) -> None:
        if place in self._seen or len(self._seen) > _MOST_LISTS or ".." in place.parts or place.is_absolute():
            return
        self._seen.add(place)
        values, blocks = values | {"CMAKE_CURRENT_SOURCE_DIR": ".", "CMAKE_CURRENT_LIST_DIR": "."}, [outer]
        for command, written in _commands(self._folder.text(place / LISTS)):
            filled = (re.sub(r"\$\{(\w+)\}", lambda name: values.get(name[1], name[0]), one) for one in written)
            first, *rest = ";".join(filled)[:20_000].split(";")
            here = None if None in blocks else tuple(name for block in blocks for name in block or ())
            if command in _BLOCKS:
                blocks.append(self._condition([first, *rest]) if command == "if" else None)
            elif command.removeprefix("end") in _BLOCKS and len(blocks) > 1:
                blocks.pop()
            elif command in ("else", "elseif"):
                blocks[-1] = None
            elif command == "project":
                values["PROJECT_NAME"] = first
                values.setdefault("CMAKE_PROJECT_NAME", first)
            elif command == "set":
                values[first] = ";".join(rest)
            elif command == "option" and re.fullmatch(r"\w+", first):
                self._options[first] = rest[-1].upper() in _TRUE if rest else False
            elif command == "add_subdirectory" and not is_vendored(Place(first)):
                self.read(Place(posixpath.normpath(place / first)), values, here)
            elif command == "add_executable" and {"IMPORTED", "ALIAS"}.isdisjoint(rest):
                sources = [Place(posixpath.normpath(place / name)) for name in rest if name[:1] != "/"]
                self.targets[first] = _Target(place / LISTS, sources, here, first)
            elif command == "target_link_libraries" and first in self.targets:
                self.targets[first].libraries += rest
            elif command == "set_target_properties" and first in self.targets and "OUTPUT_NAME" in rest[:-1]:
                self.targets[first].file_name = rest[rest.index("OUTPUT_NAME") + 1]


def cmake_proposals(folder: Folder, skipped: list[Place]) -> Iterator[Proposal]:
    """Proposes each CMake executable. A nested project is read only if its parent adds it as a subdirectory."""
    reader, tops = _Reader(folder, skipped), list[Place]()
    for top in (file.parent for file in folder.sources(".txt") if file.name == LISTS):
        if any(top.is_relative_to(other) for other in (*tops, *skipped)):
            continue
        tops.append(top)
        reader.targets = {}
        reader.read(top, {}, ())
        for name, target in reader.targets.items():
            if re.fullmatch(r"\w[\w.+-]*", name) and "$" not in target.file_name:
                yield _proposal(folder, top, name, target)


def _proposal(folder: Folder, top: Place, name: str, target: _Target) -> Proposal:
    build: dict[str, object] = {"recipe": "cmake", **_source_key(folder, top), "targets": [name]}
    if target.condition:
        build["defines"] = dict.fromkeys(target.condition, True)
    texts = {source: text for source in target.sources[:50] if (text := folder.text(source))}
    is_google = any(re.fullmatch(r"(benchmark::)?benchmark(_main)?", library) for library in target.libraries)
    proposal = running(
        target.file_name,
        f"the CMake program {name}",
        build,
        [target.lists, *texts],
        next(filter(None, map(figure_in_program, texts.values())), None),
        is_google=is_google or any(map(GOOGLE_BENCHMARK.search, texts.values())),
    )
    if target.condition is None:  # the target may be disabled by a condition that we cannot evaluate
        proposal.rank = Rank.PROGRAM if proposal.rank < Rank.PROGRAM else Rank.DOUBTFUL
    return proposal
