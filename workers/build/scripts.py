"""Finds the scripts that a recipe runs, and the commands and paths that they mention."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from workers.build.git import Repository
from workers.common.text import decode
from workers.protocol import Recipe

_MOST_BYTES = 1 << 20
_COMMENT = re.compile(r"(?m)^[ \t]*#(?!!).*")
_RUNNING = "sh|bash|zsh|source|python3?|perl|ruby|node|exec|env|include|if|then|else|do"
_RUNNER = rf"(?:\b(?:{_RUNNING})|(?<![^\s;&|(])(?:\.|-f|-P))"
_COMMAND = re.compile(
    rf"(?m)(?:^|[;&|(`]|{_RUNNER}(?=[ \t]))(?=[ \t@]*(?:(?:-\w+|\w+=\S*)[ \t]+)*"
    r"[\"']?(?:\$\([^)\n]*\)\"?)?([\w./${}+-]+))"
)
_START = r"(?:~|\$\w+|\$\{\w+\}|\$\(\w+\)|\$ENV\{\w+\})?/"
_PATH = re.compile(
    rf"\"({_START}[^\"\n]+)\"|'({_START}[^'\n]+)'"
    rf"|(?:(?<![^\s=:,;(<>\"'`@])|(?<=-[ILB]))({_START}(?!/)[\w./+*?@%${{}}-]+)"
)
_INCLUDE = r'^[[:space:]]*#[[:space:]]*include[[:space:]]*["<]/[^">]+'
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


@dataclass(frozen=True)
class Scripts:
    """The text of the scripts that a recipe runs, without comments.

    `links` lists the files outside the checkout that are reached by symlinks, `#include` lines or script calls.
    """

    shell: str
    make: str
    cmake: str
    links: list[str]


def commands_in(text: str) -> list[str]:
    return [posixpath.basename(word) for word in _COMMAND.findall(text)]


def paths_in(text: str) -> list[str]:
    """Lists the paths in a text that are absolute or start with ~ or a variable, unexpanded."""
    quoted = [one or other for one, other, _ in _PATH.findall(text)]
    bare = [
        found[2]
        for found in _PATH.findall(re.sub(r"[\"'](?=/)|(?<=\w)[\"']", "", text).replace('"', " ").replace("'", " "))
    ]
    return [path for path in dict.fromkeys([*quoted, *bare]) if path]


def _outside_scripts(text: str, env: Mapping[str, str], known: Sequence[Path]) -> list[Path]:
    """Lists the non-system scripts outside the checkout that the text runs. Also looks next to `known` ones."""
    named = [Path(re.sub(r"^~(?=/)", "$HOME", word)) for word in _COMMAND.findall(text)]
    paths = [Template(str(path)).safe_substitute(env) for path in named]
    paths += [str(one.with_name(path.name)) for one in known for path in named if path.name not in ("", "..")]
    return [
        Path(path)
        for path in dict.fromkeys(paths)
        if re.match(r"/(?!usr/|bin/)", path) and Path(path) not in known
        if os.access(path, os.R_OK) and Path(path).is_file()
    ]


def read_scripts(recipe: Recipe, checkout: Path, env: Mapping[str, str]) -> Scripts:
    """Collects the scripts that a recipe runs, directly or indirectly.

    Files are matched by name alone, because a script can change its working directory.
    """
    by_name: dict[str, list[Path]] = defaultdict(list)
    links = []
    for parent, folders, names in os.walk(checkout):
        folders[:] = sorted(set(folders) - {".git"})
        for path in (Path(parent, name) for name in (*folders, *sorted(names))):
            if path.is_symlink() and path.readlink().is_absolute():
                links.append(str(path.readlink()))
            elif os.path.isfile(path):  # noqa: PTH113 - Path raises for a loop of links
                by_name[path.name].append(path)

    def read(name: str) -> str:
        contents = [path.read_bytes() for path in by_name.pop(name, []) if path.stat().st_size <= _MOST_BYTES]
        return "".join(f"{_COMMENT.sub('', decode(content))}\n" for content in contents if b"\0" not in content)

    included = Repository(checkout).try_git("grep", "-Iho", "--recurse-submodules", "-E", _INCLUDE) or ""
    outside: list[Path] = []

    def note_outside(text: str) -> None:
        for path in _outside_scripts(text, env, outside):
            outside.append(path)
            by_name[path.name].append(path)

    shell, make, cmake = [_COMMENT.sub("", recipe.run)], list[str](), list[str]()
    waiting = ["cmake"] if recipe.cmake else commands_in(shell[0])
    note_outside(shell[0])
    while waiting:
        name = waiting.pop()
        if name == "cmake":
            cmake += [read(one) for one in list(by_name) if one == "CMakeLists.txt" or one.endswith(".cmake")]
        elif name in ("make", "gmake"):
            waiting += _MAKEFILES
        elif text := read(name):
            (make if name in _MAKEFILES or name.endswith(".mk") else shell).append(text)
            note_outside(text)
            waiting += commands_in(text)
    links += [*re.findall(r'["<](.+)', included), *map(str, outside)]
    return Scripts("\n".join(shell), "".join(make), "".join(cmake), links)
