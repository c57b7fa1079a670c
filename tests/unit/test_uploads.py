"""Storing a file in the coordinator's own process, as a local run does."""

import hashlib

import pytest

from orchestrator.submit import uploads
from orchestrator.submit.uploads import Uploader
from workers.common.blobs import BlobStore, read_chunks
from workers.common.errors import HostError, UsageError

WEIGHTS = b"weights" * 100
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


@pytest.fixture
def uploader(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "_LARGE", 100)
    monkeypatch.setattr(uploads, "_SETTLED_NS", -(10**9))
    return Uploader(blobs, tmp_path / "hashes.json", print)


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(WEIGHTS)
    return path


def test_a_large_file_is_read_once_and_never_again_while_unchanged(uploader, blobs, model, monkeypatch):
    reads = []
    monkeypatch.setattr(uploads, "hash_file", reads.append)
    monkeypatch.setattr(uploads, "read_chunks", lambda path: reads.append(path) or read_chunks(path))
    assert [uploader.store(model) for _ in range(2)] == [SHA256] * 2
    assert (reads, uploader.uploads, blobs.path(SHA256).read_bytes()) == ([model], 1, WEIGHTS)


def test_a_later_edit_of_the_file_leaves_its_blob_alone(uploader, blobs, model):
    uploader.store(model)
    with model.open("r+b") as file:
        file.write(b"edited")
    assert blobs.path(SHA256).read_bytes() == WEIGHTS


def test_a_copy_of_a_stored_file_is_not_new_and_does_not_replace_its_blob(uploader, blobs, model):
    inode = blobs.path(blobs.add([WEIGHTS])).stat().st_ino
    assert (uploader.store(model), uploader.uploads) == (SHA256, 0)
    assert [path.stat().st_ino for _, _, path in blobs.by_last_use()] == [inode]


@pytest.mark.parametrize("known", [None, SHA256])
def test_a_file_that_changes_while_it_is_copied_is_not_stored(uploader, blobs, model, monkeypatch, known):
    def torn(path):
        yield WEIGHTS[:10]
        path.write_bytes(b"other weights")
        yield from read_chunks(path, 10)

    monkeypatch.setattr(uploads, "read_chunks", torn)
    with pytest.raises(UsageError, match="changed while it was being read"):
        uploader.store(model, known)
    assert blobs.by_last_use() == []


def test_a_full_disk_refuses_only_a_new_file(uploader, blobs, model, monkeypatch):
    monkeypatch.setattr(blobs, "fits", lambda _: False)
    with pytest.raises(HostError, match=r"cannot store m\.gguf: the disk of .* is full"):
        uploader.store(model)
    blobs.add([WEIGHTS])
    assert uploader.store(model) == SHA256
