"""Finds what varies among paths, so that one template with a `{name}` can stand for them all."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True)
class Siblings:
    """Paths that are each `before`, one of `names`, and `after`."""

    before: str
    names: list[str]
    after: str

    def template(self, key: str) -> str:
        return f"{self.before}{{{key}}}{self.after}"


def _split(texts: Sequence[str], separators: str) -> Siblings:
    """Cuts off the whole words that all of the texts start and end with. Every text keeps at least one."""
    words = [re.split(f"([{separators}])", text) for text in texts]
    spare = min(map(len, words)) - 1

    def shared(lists: list[list[str]], most: int) -> int:
        return min(len(os.path.commonprefix(lists)), most) // 2 * 2  # noqa: RUF071 - a word and its separator

    start = shared(words, spare)
    end = shared([own[::-1] for own in words], spare - start)
    names = ["".join(own[start : len(own) - end]) for own in words]
    return Siblings("".join(words[0][:start]), names, "".join(words[0][len(words[0]) - end :]))


def sibling_folders(folders: Sequence[PurePath]) -> Siblings:
    found = _split([str(folder) for folder in folders], "/")
    # With only the root in common, each name is a whole path.
    return Siblings("", [f"/{name}" for name in found.names], found.after) if found.before == "/" else found


def sibling_files(files: Sequence[PurePath]) -> Siblings:
    return _split([str(file) for file in files], "/.-")


def in_release_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts b999 before b1000, and 1.9 before 1.10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]{1,18})|([^0-9]+)", name)]
