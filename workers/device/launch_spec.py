"""A launch as data: its command, its surroundings, and the tools that wrap it."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from shlex import quote

from workers.device.adb_device import ROOT

# A launch's $TMPDIR. The next launch empties it, and so does the end of the job.
SCRATCH = f"{ROOT}/models/scratch"


def new_marker() -> str:
    """Returns a random number that tags a launch's processes.

    The marker is set in the environment and as the limit on file locks, which Linux does not enforce. A child that
    clears its environment and leaves its session still inherits the limit.
    """
    return str(random.SystemRandom().randrange(1 << 30, 1 << 31))


@dataclass(frozen=True)
class Wrapper:
    """Shell code around a launch, outside its environment and its pinning.

    `prefix` is a program that runs the words which follow it. `before` and `after` are commands. What `after` prints,
    and what the prefix prints on stderr once the launch has ended, becomes the section `name` of the result. With
    `own_lines`, only lines that match it do, and the rest stay the launch's.
    """

    name: str
    prefix: str = ""
    before: str = ""
    after: str = ""
    drops_status: bool = False
    own_lines: str | None = None

    @property
    def _heading(self) -> str:
        return f"\n--- {self.name}\n"

    def around(self, inner: str, scratch: str) -> str:
        """Wraps a script that passes `$1` on and sets `$status`. The result does the same."""
        run, file = f"{inner}; printf %s {quote(self._heading)} >&2", quote(f"{scratch}/status-{self.name}")
        if self.prefix and self.drops_status:
            noting = quote(f"{run}; echo $status >{file}")
            run = f'{self.prefix} sh -c {noting} sh "$1"; read -r status <{file} || status=1'
        elif self.prefix:
            # The shell in between turns a signal into 128 + its number.
            run = f'{self.prefix} sh -c {quote(f"{run}; exit $status")} sh "$1"; status=$?'
        return "; ".join(filter(None, [self.before, run, self.after and f"{{ {self.after}; }} >&2"]))

    def split(self, stderr: str) -> tuple[str, str]:
        """Splits stderr into what the wrapped command printed, and this wrapper's section."""
        inner, heading, section = stderr.rpartition(self._heading)
        if not heading:
            return stderr, ""
        if self.own_lines is None:
            return inner, section
        pattern = re.compile(f"^(?:{self.own_lines})\n", re.M)
        return inner + pattern.sub("", section), "".join(pattern.findall(section))


@dataclass(frozen=True)
class LaunchSpec:
    """A shell command to run in `folder`. `cores` is a mask, and the first of the `wrappers` is the innermost."""

    command: str
    folder: str
    timeout_s: float
    env: Mapping[str, str] = field(default_factory=dict)
    cores: str | None = None
    run_as: str | None = None
    scratch: str = SCRATCH
    wrappers: tuple[Wrapper, ...] = ()
    marker: str = field(default_factory=new_marker)

    def wrapped(self, wrapper: Wrapper) -> "LaunchSpec":
        return replace(self, wrappers=(*self.wrappers, wrapper))

    def script(self, preamble: str = "") -> str:
        """Shell code that runs the command and sets `$status`. `preamble` runs first, inside the wrappers.

        The command must be in `$1`, so that it is quoted once however many shells it passes through.
        """
        env = {"TMPDIR": self.scratch, **self.env, "PHONERACK_LAUNCH": self.marker}
        assignments = " ".join(f"{name}={quote(value)}" for name, value in env.items())
        pinning = f"taskset {self.cores} " if self.cores else ""
        script = f'({preamble}export {assignments}; exec {pinning}sh -c "$1"); status=$?'
        for wrapper in self.wrappers:
            script = wrapper.around(script, self.scratch)
        return f"cd {quote(self.folder)} || exit; {script}"
