"""Ships a commit as git packfiles to a host that cannot reach its repository, such as one on a laptop."""

import posixpath
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from workers.build.git import Repository, is_url
from workers.common.blobs import BlobStore
from workers.common.secret_masking import without_login
from workers.protocol import Pack

# Single-threaded packing is deterministic, so the same commit is uploaded only once.
_UPLOAD_PACK = "git -c pack.threads=1 -c uploadpack.allowAnySHA1InWant=true upload-pack"


def _init(folder: Path, commit: str, cancel: threading.Event | None = None) -> Repository:
    folder.mkdir(parents=True, exist_ok=True)
    repository = Repository(folder, cancel)
    repository.git("init", "--quiet", f"--object-format={'sha256' if len(commit) == 64 else 'sha1'}")
    return repository


def _below(parent: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(parent, path))


def pack(repository: Repository, commit: str, store: Callable[[Path], str], path: str = ".") -> Iterator[Pack]:
    """Yields a pack for the commit and for each submodule checked out locally. `store` returns a file's hash."""
    with tempfile.TemporaryDirectory(prefix="phonerack-") as folder:
        flags = ["--quiet", "--keep", "--no-tags", "--depth=1", f"--upload-pack={_UPLOAD_PACK}"]
        _init(Path(folder), commit).git("fetch", *flags, str(repository.path), commit)
        [file] = Path(folder).glob(".git/objects/pack/*.pack")
        origin = repository.try_git("remote", "get-url", "origin") or ""
        without_password = without_login(origin) if origin.startswith("http") else origin
        yield Pack(path=path, commit=commit, sha256=store(file), origin=without_password if is_url(origin) else None)
    for inner, pinned in repository.submodules(commit).items():
        if local := repository.own_copy(inner, pinned):
            yield from pack(local, pinned, store, _below(path, inner))


def unpack(packs: Sequence[Pack], blobs: BlobStore, into: Path, cancel: threading.Event) -> None:
    """Checks out the packs at `into`, and fetches any submodule that has no pack."""
    for one in packs:
        repository = _init(into / one.path, one.commit, cancel)
        blobs.drop_if_damaged(one.sha256)
        file = shutil.copyfile(blobs.fetch(one.sha256), repository.path / f".git/objects/pack/pack-{one.commit}.pack")
        (repository.path / ".git/shallow").write_text(f"{one.commit}\n")
        repository.git("index-pack", str(file))
        repository.git("checkout", "--quiet", "--detach", one.commit)
        if one.origin:
            repository.git("remote", "add", "--", "origin", one.origin)
        for inner in repository.submodules(one.commit):
            if _below(one.path, inner) not in (other.path for other in packs):
                repository.fetch_submodule(inner)
