"""Puts builds and models on a phone, pushing only the files that it does not already have.

files/<sha256>              content, stored once
builds/<digest>/            a real folder, copied from files/
stamps/{files,builds}/<id>  size, time and inode at the last verification; its own time is the last use
models/<side>/<name>        a symlink into files/, per side so that weight caches stay apart
parked/<name>/              the models/ of a cell that waits for its next launch
partial/                    what is not verified yet
repro/                      what the commands of `phonerack repro` pushed

A large file is hashed on the phone by reading it back as it grows. The transfer stays adb's own, which reports a full
disk, and the hash is of what was written. A stored file is hashed again only if its size, time or inode changed, or
before a failure is reported.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import Protocol

from workers.common.errors import LabError, PhonerackError, UnsupportedOnPhone
from workers.device.adb_device import ROOT, AdbDevice, ShellSession, StorageFull
from workers.protocol import File, Tree

# A file whose key is `model+2` lies in the folder of the one whose key is `model`.
BESIDE = "+"
_RESERVE_SHARE = 0.02
_RESERVE_MOST = 512 << 20
_FULL_SHARE = 0.25
_SLOWEST_HASH_BYTES_PER_S = 10_000_000
# A larger file is hashed while it arrives, in pieces of this size. For a smaller one that is not worth another shell.
_PIECE = 16 << 20

_FUNCTIONS = r"""
export TZ=UTC LC_ALL=C
mark() {
  if [ -d "$1" ]; then find "$1" ! -type d -exec stat -c '%n %s %y %i %a' {} + | sort | sha256sum
  else stat -c '%s %y %i' "$1"; fi
}
stamp() { mark "$1" >"stamps/$1"; }
drop() { rm -rf "stamps/$1"; [ ! -d "$1" ] || chmod -R u+w "$1"; rm -rf "$1"; }
stamped() {
  [ -e "$1" ] && [ -f "stamps/$1" ] && read -r old <"stamps/$1" && [ "$old" = "$(mark "$1")" ] &&
  touch "stamps/$1"
}
hashes() { [ -f "$1" ] && sum=$(sha256sum <"$1") && [ "${sum%% *}" = "$2" ]; }
"""
# For each line of input, this hashes what the file has gained: every `cat` goes on where the last one stopped.
# It reads the file, and not the link, so the hash is of what was written.
_FOLLOWER = """
trap - HUP PIPE
while read -r word; do
  if [ ! "$opened" ] && [ -f {file} ]; then exec 3<{file}; opened=1; fi
  [ ! "$opened" ] || cat <&3
  [ "$word" = more ] || break
done | sha256sum
"""


class NoSpace(UnsupportedOnPhone):
    """The job's files do not fit on the phone, even if Phonerack's old files are evicted."""


class BlobSource(Protocol):
    """The host's blob store, from which files are pushed."""

    def fetch(self, sha256: str) -> Path: ...

    def drop_if_damaged(self, sha256: str) -> bool: ...


def build_folder(tree: Tree) -> str:
    return f"{ROOT}/{_build_key(tree)}"


def model_folder(side: str, option: str) -> str:
    return side + option.removeprefix("model") if option.partition(BESIDE)[0] == "model" else f"{side}-{option}"


def model_path(side: str, model: File) -> str:
    return f"{ROOT}/models/{side.partition(BESIDE)[0]}/{model.path}"


def stored_path(file: File) -> str:
    return f"{ROOT}/{_file_key(file)}"


def _build_key(tree: Tree) -> str:
    return f"builds/{tree.digest[:32]}"


def _file_key(file: File) -> str:
    return f"files/{file.sha256}"


def _time_for(files: Iterable[File]) -> float:
    return 60 + sum(0.2 + file.size / _SLOWEST_HASH_BYTES_PER_S for file in files)


def free_and_reserve(phone: AdbDevice) -> tuple[int, int]:
    """Returns the phone's free bytes, and the bytes that Phonerack always leaves free."""
    listing = phone.script("df -Pk .", "reading free space")
    row = re.search(r"\s(\d+)\s+\d+\s+(\d+)\s+\d+%", listing)
    if not row:
        raise LabError(f"cannot read the free space of {phone.adb_serial} from: {listing.strip()}")
    return int(row[2]) * 1024, int(min(_RESERVE_MOST, int(row[1]) * 1024 * _RESERVE_SHARE))


def is_full(phone: AdbDevice) -> bool:
    """Whether most of the reserved space is gone. Flashing never uses it, so something else did."""
    free, reserve = free_and_reserve(phone)
    return free < reserve * _FULL_SHARE


def clear_if_full(phone: AdbDevice) -> None:
    """Deletes Phonerack's stored files if the phone is full. Raises StorageFull if that does not help."""
    if is_full(phone):
        phone.script(
            f"{_FUNCTIONS}for key in partial repro models parked builds files; do drop $key; done", "making room", 300
        )
        if is_full(phone):
            raise StorageFull(phone.adb_serial)


class Flasher:
    """Pushes builds and models to a phone, verifies them, and evicts old files to make room."""

    def __init__(self, phone: AdbDevice, source: BlobSource, progress: Callable[[str], None] = lambda _: None) -> None:
        self._phone = phone
        self._source = source
        self._progress = progress
        self.pushed_bytes = 0

    def flash(self, trees: Sequence[Tree], models: Mapping[str, File], in_use: Collection[Tree | File] = ()) -> None:
        """Make `trees` and `models` (by the name of their folder) ready, all at once.

        What is `in_use` was flashed earlier in the job. It is neither checked again nor evicted.
        """
        kept = {_build_key(one) if isinstance(one, Tree) else _file_key(one) for one in in_use}
        builds = {key: tree for tree in trees if (key := _build_key(tree)) not in kept}
        files = {key: model for model in models.values() if (key := _file_key(model)) not in kept}
        present = self._keep_intact(builds, files)
        to_lay_out = {key: tree for key, tree in builds.items() if key not in present}
        parts = {_file_key(file): file for tree in to_lay_out.values() for file in tree.files}
        if parts:
            present |= self._keep_intact({}, parts)
        to_push = [file for key, file in (files | parts).items() if key not in present]
        if to_push or to_lay_out:
            copies = [file for tree in to_lay_out.values() for file in tree.files]
            self._make_room(sum(file.size for file in to_push + copies), {*builds, *files, *parts, *kept}, not in_use)
            try:
                for file in to_push:
                    self._push(file)
                for key, tree in to_lay_out.items():
                    self._lay_out(key, tree)
            except PhonerackError:
                with suppress(LabError):
                    self._phone.uncancellable().script("rm -rf partial", "cleaning up", seconds=10)
                raise
        self._link(models, alone=not in_use)

    def swap_models(self, park: str | None, restore: str | None, forget: Iterable[str] = ()) -> None:
        """Sets the linked models aside under one name, with any caches beside them, and brings others back."""
        lines = ["set -e", "mkdir -p parked", *(f"drop parked/{name}" for name in forget)]
        lines += [f"mkdir -p models; drop parked/{park}; mv models parked/{park}" if park else "drop models"]
        lines += [f"mv parked/{restore} models"] if restore else []
        self._run(lines, "linking models")

    def discard_damaged(self, trees: Sequence[Tree], models: Mapping[str, File]) -> bool:
        """Hash everything afresh, whatever its stamp says. True if something must be flashed again."""
        self._progress("verifying files")
        lines = []
        for model in models.values():
            key = _file_key(model)
            lines.append(f"hashes {key} {model.sha256} || {{ drop {key}; echo damaged; }}")
        for tree in trees:
            key = _build_key(tree)
            for file in tree.files:
                # The stored copy is suspect too, so it loses its stamp and is hashed before it is used.
                lines.append(
                    f"hashes {quote(f'{key}/{file.path}')} {file.sha256} ||"
                    f" {{ rm -f stamps/{key} stamps/{_file_key(file)}; echo damaged; }}"
                )
        files = [*models.values(), *(file for tree in trees for file in tree.files)]
        return "damaged" in self._run(lines, "verifying files", _time_for(files))

    def _run(self, lines: Iterable[str], what: str, seconds: float = 60) -> str:
        return self._phone.script("\n".join([_FUNCTIONS, *lines]), what, seconds)

    def _keep_intact(self, builds: Mapping[str, Tree], files: Mapping[str, File]) -> set[str]:
        """Returns the keys that are intact on the phone, and removes damaged entries."""
        lines = ["mkdir -p files builds stamps/files stamps/builds", "drop partial", "drop repro"]
        lines += [f"if stamped {key}; then echo {key}; else drop {key}; fi" for key in builds]
        lines += [
            f"if stamped {key} || {{ hashes {key} {file.sha256} && stamp {key}; }};"
            f" then echo {key}; else drop {key}; fi"
            for key, file in files.items()
        ]
        return set(self._run(lines, "checking files", _time_for(files.values())).split())

    def _make_room(self, needed: int, keep: set[str], alone: bool) -> None:
        """Evicts the least recently used files. Evicts none and raises if that would not free enough."""
        free, reserve = free_and_reserve(self._phone)
        if free >= needed + reserve:
            return
        listing = self._run(
            [
                "drop models; drop parked" if alone else "drop models",
                'for key in files/* builds/*; do [ ! -e "$key" ] ||',
                """echo "$(du -sk "$key") $(stat -c %y "stamps/$key" 2>/dev/null)"; done""",
            ],
            "listing stored files",
        )
        free, _ = free_and_reserve(self._phone)
        entries = re.findall(r"^(\d+)\s+((?:files|builds)/[0-9a-f]+) (.*)$", listing, re.M)
        victims, at_present = [], free
        for size_kb, key, _ in sorted(entries, key=lambda entry: entry[2]):
            if key not in keep and free < needed + reserve:
                victims.append(key)
                free += int(size_kb) * 1024
        # We always leave the reserve free, so something else has filled the phone, and it needs attention.
        if free < needed + reserve and at_present < reserve * _FULL_SHARE:
            raise StorageFull(self._phone.adb_serial)
        if free < needed + reserve:
            raise NoSpace(
                f"not enough space on the phone: {(needed + reserve) / 1e6:,.0f} MB are needed, and removing"
                f" Phonerack's old files would leave {free / 1e6:,.0f} MB"
            )
        self._run([f"drop {key}" for key in victims], "evicting old files", seconds=300)

    def _push(self, file: File) -> None:
        name, key, partial = posixpath.basename(file.path), _file_key(file), f"partial/{file.sha256}"
        source, done = self._source.fetch(file.sha256), 0

        def count(sent: int) -> None:
            nonlocal done
            if follower and (done + sent) // _PIECE > done // _PIECE:
                follower.say("more")
            done += sent
            self.pushed_bytes += sent
            self._progress(f"pushing {name}, {done / file.size:.0%}")

        with self._following(file, f"{ROOT}/{partial}", f"verifying {name}") as follower:
            self._phone.push(source, f"{ROOT}/{partial}", count)
            self._progress(f"verifying {name}")
            if follower:
                follower.say("last")
            verified = follower and follower.hear().startswith(f"{file.sha256} ")
        # Only a hash of the whole file at rest may call it damaged: the follower could have been killed.
        is_intact = "true" if verified else f"hashes {partial} {file.sha256}"
        commit = f"if {is_intact}; then mv {partial} {key} && stamp {key}; else echo damaged; fi"
        if "damaged" in self._run([commit], f"verifying {name}", _time_for([file])):
            where = "in the host's store" if self._source.drop_if_damaged(file.sha256) else "in transfer"
            raise LabError(f"{name} was damaged {where}")

    @contextmanager
    def _following(self, file: File, path: str, what: str) -> Iterator[ShellSession | None]:
        """Yields a shell that hashes the file while it is pushed to `path`, or None for a small file."""
        if file.size <= _PIECE:
            yield None
            return
        with self._phone.dialogue(_FOLLOWER.format(file=path), what, _time_for([file])) as follower:
            yield follower

    def _lay_out(self, key: str, tree: Tree) -> None:
        def inside(path: str) -> str:
            return quote(f"partial/build/{path}")

        parents = {posixpath.dirname(path) for path in [*(file.path for file in tree.files), *tree.links]}
        lines = [
            "set -e",
            *(f"mkdir -p {inside(folder)}" for folder in sorted({"", *parents, *tree.folders})),
        ]
        for file in tree.files:
            lines += [f"cp {_file_key(file)} {inside(file.path)}", f"chmod {file.mode:o} {inside(file.path)}"]
        lines += [f"ln -s -- {quote(target)} {inside(path)}" for path, target in tree.links.items()]
        self._run([*lines, f"mv partial/build {key}", f"stamp {key}"], "laying out a build", _time_for(tree.files))

    def _link(self, models: Mapping[str, File], alone: bool) -> None:
        lines = ["set -e", "drop models", *["drop parked"] * alone]
        for key, model in models.items():
            side = key.partition(BESIDE)[0]
            link = quote(f"models/{side}/{model.path}")
            lines += [f"mkdir -p {quote(f'models/{side}')}", f"ln -s ../../{_file_key(model)} {link}"]
        self._run(lines, "linking models")
