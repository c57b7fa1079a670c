"""Keeps a job's answers on the host as they arrive, so that its next attempt goes on from the next item."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workers.common.blobs import hash_json

_KEPT_S = 14 * 86_400  # longer than any job can last


class Answers:
    """One side's answers to the first `count` items of a dataset, as a line of JSON each."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.count = 0
        self.keep_first(None)

    def keep_first(self, most: int | None) -> None:
        """Drops the answers after these, and a last line that a crash cut short."""
        self.count, size = 0, 0
        with self._path.open("a+b") as file:
            file.seek(0)
            for line in file:
                if self.count == most or not (line.startswith(b'"') and line.endswith(b'"\n')):
                    break
                self.count, size = self.count + 1, size + len(line)
            file.truncate(size)

    def add(self, answer: str) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(answer) + "\n")
        self.count += 1

    def __iter__(self) -> Iterator[str]:
        with self._path.open() as file:
            yield from map(json.loads, file)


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
