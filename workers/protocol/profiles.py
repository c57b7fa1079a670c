"""A profile: where a launch's time goes, and how that differs between two sides."""

from typing import Annotated, Literal

from pydantic import Field

from workers.protocol.base import Message, Role, Sha256, Verdict

MOST_ROWS, MOST_FRAMES = 60, 800
# These become the names of files on a user's disk.
Artifacts = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")], Sha256]
Fate = Literal["new", "gone", "renamed", "inlined", "split", "moved_to_cpu"]
Time = Annotated[float, Field(allow_inf_nan=False)]


class ProfileRow(Message):
    """The mean time of one function or operator on each side.

    `place` is a function's library or an operator's backend. `interval_ms` bounds the change, together with all other
    rows' intervals. A profile of one side has only `head_ms`. `fate` says what else became of it, and `others` has the
    functions that it was renamed from, took in or gave work to. `sources` are the changed files that define it.
    """

    name: str
    place: str = ""
    head_ms: Time
    base_ms: Time | None = None
    change_ms: Time | None = None
    interval_ms: tuple[Time, Time] | None = None
    verdict: Verdict | None = None
    fate: Fate | None = None
    others: list[str] = []
    sources: list[str] = []


class FlameFrame(Message):
    """One box of a flame graph, with the time of all that it calls. Its caller is the last earlier one less deep."""

    name: str
    depth: int = Field(ge=0, le=100)
    base_ms: Time
    head_ms: Time


class ProfiledLaunch(Message):
    """A launch that was made for a profile, and so gave no sample."""

    side: Role
    duration_s: float
    log: Sha256
    artifacts: Artifacts = {}


class Profile(Message):
    """The CPU time of a case's functions and the time of its operators, for each launch or iteration.

    `rows` has the largest loss first. It leaves out `waiting`, the time that threads spun at barriers, which `total`
    includes. `problem` says why there are no rows. `cases` are those that the launches were made for.
    """

    against: str | None = None
    cases: list[str] = []
    per: Literal["launch", "iteration"] = "launch"
    rows: list[ProfileRow] = Field([], max_length=MOST_ROWS)
    waiting: ProfileRow | None = None
    total: ProfileRow | None = None
    operators: list[ProfileRow] = Field([], max_length=MOST_ROWS)
    flame: list[FlameFrame] = Field([], max_length=MOST_FRAMES)
    launches: list[ProfiledLaunch] = []
    artifacts: Artifacts = {}
    problem: str | None = None

    @property
    def has_times(self) -> bool:
        return bool(self.rows or self.operators)
