"""Brings back the files that a launch wrote and that the suite's `artifacts` names."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from shlex import quote

from workers.common.text import printable, shorten, some
from workers.device.adb_device import OutputFlood
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import as_user
from workers.measure.context import JobContext
from workers.measure.variant import Variant
from workers.protocol import Check, Role
from workers.protocol.expectations import IN_TMPDIR

MOST_FILES, MOST_FILE_MIB, MOST_LAUNCH_MIB = 20, 30, 64
# Of each side, for the launches that worked and again for those that failed.
MOST_LAUNCHES = 3
_MOST_NAMED, _PULL_S, _PATHS_AT_ONCE = 3, 300, 20
# `find` follows no link, so nothing outside the folder is ever read or removed.
_LIST = "find . -type f -exec stat -c '%s|%y %i|%n' {} + 2>/dev/null; true"
_LISTED = re.compile(r"^(\d+)\|([^|\n]*)\|\./(.+)$", re.M)


def matches(pattern: str, path: str) -> bool:
    """Whether a glob names the file or a folder above it. `*` stays within a name, and `**` is any folders."""
    rests = {tuple(path.split("/"))}
    for part in filter(None, pattern.split("/")):
        if part == "**":
            rests = {rest[skipped:] for rest in rests for skipped in range(len(rest))}
        else:
            rests = {rest[1:] for rest in rests if rest and (rest[0] == part or fnmatchcase(rest[0], part))}
    return bool(rests)


def safe_name(path: str, taken: Collection[str]) -> str:
    """A name for the file that is safe on any disk, and that differs from the `taken` ones even in letter case."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", path)[-90:].lstrip("._-").rstrip(".") or "file"
    lowered, numbered = set(map(str.lower, taken)), (f"{number}-{name}" for number in range(2, len(taken) + 3))
    return next(one for one in (name, *numbered) if one.lower() not in lowered)


@dataclass(frozen=True)
class _Found:
    """A file on the phone. `path` is as a pattern would spell it, and `stamp` changes when the file is written."""

    path: str
    size: int
    stamp: str

    def place(self, spec: LaunchSpec) -> str:
        inside = self.path.removeprefix(IN_TMPDIR)
        return quote(f"{spec.folder if inside == self.path else spec.scratch}/{inside}")


class WrittenFiles:
    """The artifacts of one cell. Call `clear` before each launch and `keep` after it, outside its measured time."""

    def __init__(self, context: JobContext, patterns: Sequence[str]) -> None:
        self._context = context
        self._patterns = patterns
        self._there_before: dict[Role, set[_Found]] = {}
        self._kept = Counter[tuple[Role, bool]]()
        self._titles: dict[Role, str] = {}
        self._matched: set[tuple[Role, str]] = set()
        self._left_out: dict[tuple[Role, str], dict[str, None]] = {}

    def _find(self, spec: LaunchSpec, folder: str, prefix: str = "") -> list[_Found]:
        patterns = [one for one in self._patterns if one.startswith(IN_TMPDIR) == bool(prefix)]
        if not patterns:
            return []
        script = as_user(spec.run_as, f"cd {quote(folder)} 2>/dev/null || exit 0; {_LIST}")
        listed = _LISTED.findall(self._context.phone.ask(script, "listing artifacts", 120))
        found = (_Found(prefix + path, int(size), stamp) for size, stamp, path in listed if ".." not in path.split("/"))
        return [file for file in found if any(matches(pattern, file.path) for pattern in patterns)]

    def clear(self, variant: Variant, spec: LaunchSpec) -> None:
        """Removes what earlier launches wrote, since a program may append to it. A launch empties $TMPDIR itself."""
        found, own = self._find(spec, spec.folder), set(variant.paths)
        stale = [file.place(spec) for file in found if file.path not in own]
        for start in range(0, len(stale), _PATHS_AT_ONCE):
            script = f"rm -f -- {' '.join(stale[start : start + _PATHS_AT_ONCE])} 2>/dev/null; true"
            self._context.phone.ask(as_user(spec.run_as, script), "removing old artifacts")
        # Whatever is still there counts only if the launch writes to it.
        self._there_before[variant.role] = set(found)

    def keep(self, variant: Variant, spec: LaunchSpec, failed: bool, taken: Collection[str]) -> dict[str, str]:
        """Stores the launch's files, and returns their hashes under names that are not `taken`."""
        role, kept, left = variant.role, dict[str, str](), MOST_LAUNCH_MIB << 20
        self._kept[role, failed] += 1
        if not self._patterns or self._kept[role, failed] > MOST_LAUNCHES:
            return {}
        self._titles[role] = variant.title
        found = {*self._find(spec, spec.folder), *self._find(spec, spec.scratch, IN_TMPDIR)} - self._there_before[role]
        self._matched |= {(role, one) for one in self._patterns if any(matches(one, file.path) for file in found)}
        for file in sorted(found, key=lambda one: (one.size, one.path)):
            shown = printable(self._context.order.redactor.text(file.path))
            if file.size > MOST_FILE_MIB << 20:
                why = f"a file may have {MOST_FILE_MIB} MiB"
            elif len(kept) == MOST_FILES or file.size > left:
                why = f"a launch may keep {MOST_FILES} files and {MOST_LAUNCH_MIB} MiB"
            elif (data := self._pull(spec, file)) is None:
                why = "the phone would not let it be read"
            else:
                name = safe_name(shown.removeprefix(IN_TMPDIR), [*taken, *kept])
                kept[name], left = self._context.blobs.publish([self._masked(data)]), left - file.size
                continue
            self._left_out.setdefault((role, why), {})[shorten(shown, 100)] = None
        return kept

    def _pull(self, spec: LaunchSpec, file: _Found) -> bytes | None:
        phone = self._context.phone
        try:
            deadline = phone.deadline(_PULL_S, "pulling an artifact")
            result = phone.shell(as_user(spec.run_as, f"cat {file.place(spec)}"), deadline.check)
        except OutputFlood:
            return None
        return None if result.exit_code else bytes(result.stdout)

    def _masked(self, data: bytes) -> bytes:
        if b"\0" in data:  # a mask would break a binary format
            return data
        return self._context.order.redactor.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def notices(self) -> Iterator[Check]:
        """Tells of the patterns for which a side wrote nothing, and of the files that were left on the phone."""
        for role, title in self._titles.items():
            if missing := [pattern for pattern in self._patterns if (role, pattern) not in self._matched]:
                message = f"{title} wrote no {some(missing, _MOST_NAMED)}, which `artifacts` names"
                yield Check(name="artifacts", status="notice", code="artifact_missing", message=message)
        for (role, why), paths in self._left_out.items():
            message = f"{some(list(paths), _MOST_NAMED)} of {self._titles[role]} was not brought back: {why}"
            yield Check(name="artifacts", status="notice", code="artifact_left_out", message=message)
