"""Lists the functions that each changed source file defines, so that a profile can name a slow function's file."""

import json
import os
import re
import tempfile
from pathlib import Path

from orchestrator.api_models.runs import Revision
from orchestrator.submit.revisions import GitSource
from orchestrator.submit.uploads import Uploader
from workers.build.git import GitError, Repository
from workers.common.text import printable
from workers.protocol import File

_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|hxx|inl|inc|m|mm|rs|s|asm)$", re.I)
_MOST_FILES, _MOST_FILE_BYTES, _MOST_BYTES = 500, 2 << 20, 16 << 20
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"?')
_PARAMETERS = r"\((?>(?:[^;{}()]++|\((?>(?:[^;{}()]++|\([^;{}()]*+\))*)\))*)\)"
# A name, its parameters, and a body with no semicolon before it. Rust and assembly name their functions more plainly.
_DEFINITION = re.compile(
    rf"(?<![\w.])(?<!->)(~?[A-Za-z_]\w*+)\s*+(?:<[^;{{}}()<>]{{0,200}}>\s*)?(?={_PARAMETERS}\s*+(?:(?:const|noexcept|override|final|->|:)[^;{{}}]{{0,500}}+)?\{{)"
    r"|\bfn\s+(\w+)|^\s*\.globa?l\s+(\w+)",
    re.M,
)
# An operator is found by its class.
_CLASS = re.compile(r"\b(?:struct|class)\s+(\w++)[^;{}()]{0,200}+\{|\b(\w++)::operator\b")
_KEYWORDS = {"if", "for", "while", "switch", "catch", "constexpr"}


def defined_in(code: str) -> list[str]:
    code = _COMMENT_OR_STRING.sub(" ", code)
    found = _DEFINITION.findall(code) + (_CLASS.findall(code) if "operator" in code else [])
    return sorted({"".join(names) for names in found} - _KEYWORDS)


def changed_sources(
    source: GitSource, base: Revision, head: Revision, uploader: Uploader, scratch: Path
) -> File | None:
    """Stores the list as JSON. There is none if no source changed, or git cannot tell."""
    try:
        changed = source.changed_files(base, head)
    except GitError:
        return None
    if not (functions := _functions_by_file(source.repository, str(head.commit), changed)):
        return None
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        size = (path := Path(folder, "changed-sources.json")).write_bytes(json.dumps(functions).encode())
        return File(path=path.name, sha256=uploader.store(path), size=size)


def _functions_by_file(repository: Repository, head: str, changed: list[str]) -> dict[str, list[str]]:
    if not (paths := list(filter(_SOURCE.search, changed))[:_MOST_FILES]):
        return {}
    listing, blobs, total = repository.try_git("ls-tree", "-r", "-z", "-l", "--full-tree", head, "--", *paths), [], 0
    for blob, size, path in re.findall(r"(?:^|\0)\d+ blob (\w+) +(\d+)\t([^\0]+)", listing or ""):
        if int(size) <= _MOST_FILE_BYTES and (total := total + int(size)) <= _MOST_BYTES:
            blobs.append((blob, int(size), path))
    # `show` prints a blob once however often it is named.
    sizes = {blob: size for blob, size, _ in blobs}
    contents, at, functions = os.fsencode((sizes and repository.try_git("show", *sizes)) or ""), 0, {}
    for blob, size in sizes.items():
        functions[blob] = defined_in(contents[at : (at := at + size)].decode("latin-1"))
    return {printable(path): functions[blob] for blob, _, path in blobs}
