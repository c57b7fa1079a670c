"""Files named by their SHA-256: the coordinator's store and each host's cache."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from workers.errors import LabError

CHUNK = 1 << 20


class HashMismatch(LabError):
    def __init__(self, expected: str, found: str) -> None:
        super().__init__(f"expected sha256 {expected}, but the content has {found}")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    """Stored keys depend on this exact encoding."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class BlobWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self.hash.update(chunk)
        self._file.write(chunk)


class BlobStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._partial = root / "partial"

    def path(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256

    def fetch(self, sha256: str) -> Path:
        """A store that is a cache gets the blob first."""
        return self.path(sha256)

    def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    @contextmanager
    def writing(self, expected: str | None = None) -> Iterator[BlobWriter]:
        """The blob appears whole and verified, or not at all."""
        self._partial.mkdir(parents=True, exist_ok=True)
        partial = self._partial / uuid.uuid4().hex
        try:
            with partial.open("wb") as file:
                writer = BlobWriter(file)
                yield writer
            found = writer.hash.hexdigest()
            if expected not in (None, found):
                raise HashMismatch(str(expected), found)
            self.path(found).parent.mkdir(exist_ok=True)
            partial.replace(self.path(found))
        finally:
            partial.unlink(missing_ok=True)

    def add(self, chunks: Iterable[bytes], expected: str | None = None) -> str:
        with self.writing(expected) as writer:
            for chunk in chunks:
                writer.write(chunk)
        return writer.hash.hexdigest()

    def drop_if_damaged(self, sha256: str) -> bool:
        damaged = self.has(sha256) and hash_file(self.path(sha256)) != sha256
        if damaged:
            self.path(sha256).unlink(missing_ok=True)
        return damaged

    def discard_partial(self) -> None:
        """Remove what a killed writer left. Only the store's sole owner may call this."""
        shutil.rmtree(self._partial, ignore_errors=True)
