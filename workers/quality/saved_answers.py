"""Keeps a job's answers on the host, with each launch's evidence, so that its next attempt can go on from them."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workers.common.blobs import hash_json

_KEPT_S = 14 * 86_400  # longer than any job can last


@dataclass(frozen=True)
class Part:
    """One launch's answers, to the items from `start` up to `end`.

    `evidence` is a digest of where the launch's work ran. Unless they are `in_step`, it may have skipped an item or
    answered one twice.
    """

    start: int
    end: int
    evidence: str
    in_step: bool


class Answers:
    """One side's answers to the first `count` items of a dataset.

    The file has a JSON string on a line for each answer, and after each launch's answers an object for their part.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.count = 0
        self.parts: list[Part] = []
        self.drop_open()

    def add(self, answer: str) -> None:
        self._append(answer)
        self.count += 1

    def close(self, evidence: str, *, in_step: bool) -> None:
        """Makes a part of the answers that were added since the last one."""
        if self.count > (start := self.parts[-1].end if self.parts else 0):
            self.parts.append(Part(start, self.count, evidence, in_step))
            self._append(vars(self.parts[-1]))

    def drop_open(self) -> None:
        """Drops the answers that are in no part, such as those that a killed worker left."""
        self.parts, size, read = [], 0, 0
        with self._path.open("a+b") as file:
            file.seek(0)
            for line in file:
                read += len(line)
                if line.startswith(b"{") and line.endswith(b"}\n"):
                    self.parts.append(Part(**json.loads(line)))
                    size = read
                elif not (line.startswith(b'"') and line.endswith(b'"\n')):
                    break
            file.truncate(size)
        self.count = self.parts[-1].end if self.parts else 0

    def keep_first(self, most: int) -> None:
        """Drops the answers after these."""
        count, size = 0, 0
        with self._path.open("r+b") as file:
            for line in file:
                if count == most:
                    break
                count, size = count + line.startswith(b'"'), size + len(line)
            file.truncate(size)
        for part in self.parts:
            if part.start < most <= part.end:
                self._append(vars(replace(part, end=most)))
        self.drop_open()

    def _append(self, value: object) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(value) + "\n")

    def __iter__(self) -> Iterator[str]:
        with self._path.open() as file:
            yield from (json.loads(line) for line in file if line.startswith('"'))


class SavedAnswers:
    """The answers of one job on one phone, in a folder of its own under `root`."""

    def __init__(self, root: Path, job_key: str, phone_id: str) -> None:
        self._root = root
        self._folder = root / hash_json([job_key, phone_id])
        self._sides: dict[str, Answers] = {}

    def of(self, inputs: object) -> Answers:
        """The answers to these inputs, which are JSON data. Cells that share a reference share its answers."""
        if (key := hash_json(inputs)) not in self._sides:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._sides[key] = Answers(self._folder / key)
        return self._sides[key]

    def discard(self) -> None:
        """Deletes this job's answers, and those of jobs that never came back."""
        self._sides = {}
        shutil.rmtree(self._folder, ignore_errors=True)
        for folder in self._root.glob("*"):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _KEPT_S:
                    shutil.rmtree(folder)
