"""Says what a profile found, in at most three lines."""

from workers.common.text import shorten, some
from workers.profiles.functions import UNNAMED
from workers.protocol import Profile, ProfileRow

_LONGEST_NAME, _MOST_NAMED = 80, 3
_CLEARLY_LONGER = 0.05
_UNITS = (("s", 1e3), ("ms", 1.0), ("µs", 1e-3), ("ns", 1e-6))
_WITH_OTHERS = {
    "renamed": "probably renamed from {}",
    "inlined": "with {} probably inlined",
    "split": "with {} probably split from it",
}
_ALONE = {"new": "new", "gone": "gone", "moved_to_cpu": "moved to the CPU"}


def _unit(time_ms: float) -> tuple[str, float]:
    return next(
        (unit for unit in _UNITS if abs(time_ms) >= unit[1] * (10 if unit[0] == "s" else 0.1)),
        _UNITS[-1 if time_ms else 1],
    )


def _figure(value: float, like: float, sign: str = "") -> str:
    """A number with the decimals that give `like` two or three digits."""
    digits = 0 if abs(like) >= 100 or not like else 1 if abs(like) >= 1 else 2
    return f"{round(value, digits) + 0.0:{sign},.{digits}f}"


def time_text(time_ms: float) -> str:
    name, size = _unit(time_ms)
    return f"{_figure(time_ms / size, time_ms / size)} {name}"


def _change_and_bounds(row: ProfileRow, direction: int = 1, sign: str = "") -> tuple[str, str]:
    assert row.change_ms is not None and row.interval_ms
    bounds = sorted(direction * bound for bound in row.interval_ms)
    name, size = _unit(like := max(abs(row.change_ms), (bounds[1] - bounds[0]) / 4))
    change, low, high = (_figure(one / size, like / size, sign) for one in (direction * row.change_ms, *bounds))
    return f"{change} {name}", f"({low} to {high})"


def change_and_interval(row: ProfileRow) -> tuple[str, str]:
    return _change_and_bounds(row, sign="+") if row.interval_ms else ("", "")


def change_text(row: ProfileRow) -> str:
    return " ".join(change_and_interval(row))


def fate_text(row: ProfileRow) -> str:
    if row.fate in _WITH_OTHERS:
        return _WITH_OTHERS[row.fate].format(some([shorten(name, _LONGEST_NAME) for name in row.others], 2))
    return _ALONE.get(row.fate or "", "")


def _name(row: ProfileRow) -> str:
    return shorten(row.name, _LONGEST_NAME)


def _takes(row: ProfileRow, name: str) -> str:
    is_more = (row.change_ms or 0) >= 0
    change, bounds = _change_and_bounds(row, 1 if is_more else -1)
    fate = f", {fate_text(row)}," if row.others else " is new, and" if row.fate == "new" else ""
    more = "" if row.fate == "new" else " more" if is_more else " less"
    where = f", in {some(row.sources, _MOST_NAMED)}" if row.sources else ""
    return f"{name}{fate} takes {change}{more} {bounds}{where}"


def profile_lines(profile: Profile) -> list[str]:
    if not profile.has_times:
        return [f"no profile: {profile.problem}"]
    if profile.against is None:
        return _where_the_time_goes(profile)
    moved = [_name(row) for row in profile.operators if row.fate == "moved_to_cpu"]
    lines = [f"{some(moved, 2 * _MOST_NAMED)} moved from the accelerator to the CPU"] * bool(moved)
    named = [(row, f"{_name(row)} on {row.place}") for row in profile.operators if row.fate != "moved_to_cpu"]
    named += [(row, _name(row)) for row in profile.rows]
    losses, gains = ([one for one in named if one[0].verdict == verdict] for verdict in ("worse", "better"))
    gains.sort(key=lambda one: one[0].change_ms or 0)
    shown = [*losses, *gains][: 2 - len(lines)]
    lines += [_takes(*one) for one in shown]
    rest = [(row, name) for row, name in (*losses, *gains) if (row, name) not in shown]
    if lines:
        return [*lines, _the_rest(profile, rest, [row for row, _ in named])]
    return _nothing_proven(profile, named)


def _is_changed(row: ProfileRow | None) -> bool:
    return bool(row and row.verdict in ("worse", "better"))


def _the_rest(profile: Profile, rest: list[tuple[ProfileRow, str]], every: list[ProfileRow]) -> str:
    parts = []
    for verdict, word in (("worse", "slower"), ("better", "faster")):
        if names := [name for row, name in rest if row.verdict == verdict]:
            parts.append(f"{'also ' * (verdict == 'worse')}{word}: {some(names, 2)}")
    if profile.waiting and _is_changed(profile.waiting):
        parts.append(_takes(profile.waiting, profile.waiting.name))
    if profile.problem:
        parts.append(f"functions have no times: {profile.problem}")
    elif any(row.name.startswith(UNNAMED) and row.verdict == "worse" for row in profile.rows):
        parts.append("an unstripped copy of that file in the build would name its functions")
    in_doubt = any(row.verdict == "inconclusive" for row in every)
    return "; ".join(parts) or ("nothing else is proven to have moved" if in_doubt else "nothing else moved")


def _nothing_proven(profile: Profile, named: list[tuple[ProfileRow, str]]) -> list[str]:
    lines = [f"no single {'function' if profile.rows else 'operator'} is proven to have changed"]
    if profile.waiting and _is_changed(profile.waiting):
        lines.append(_takes(profile.waiting, profile.waiting.name))
    row, name = max(named, key=lambda one: one[0].change_ms or 0)
    if len(lines) < 2 and row.verdict == "inconclusive" and (row.change_ms or 0) > 0:
        lines.append(f"the likeliest is {name}: {change_text(row)}")
    if total := profile.total:
        elsewhere = ", so look at sleeping, the kernel or an accelerator" * _is_off_the_cpu(profile, total)
        lines.append(
            f"all CPU time per {profile.per}: {change_text(total)} on {time_text(total.base_ms or 0)}{elsewhere}"
        )
    else:
        lines.append(f"functions have no times: {profile.problem}")
    return lines


def _is_off_the_cpu(profile: Profile, total: ProfileRow) -> bool:
    """Whether the head's launches took longer, by far more than their CPU time can have grown."""
    extra_s = sum(one.duration_s * (1 if one.side == "head" else -1) for one in profile.launches)
    extra_ms = 2000 * extra_s / max(1, len(profile.launches))
    is_clear = extra_ms > max(_CLEARLY_LONGER * total.head_ms, 2 * max(total.interval_ms or [0]))
    return profile.per == "launch" and is_clear


def _where_the_time_goes(profile: Profile) -> list[str]:
    def largest(rows: list[ProfileRow]) -> str:
        return ", ".join(f"{_name(row)} {time_text(row.head_ms)}" for row in rows[:_MOST_NAMED])

    lines = [f"operators: {largest(profile.operators)}"] * bool(profile.operators)
    if not profile.total:
        return [*lines, f"functions have no times: {profile.problem}"]
    waiting = f", of which {time_text(profile.waiting.head_ms)} is {profile.waiting.name}" if profile.waiting else ""
    return [
        *lines,
        largest(profile.rows),
        f"all CPU time per {profile.per}: {time_text(profile.total.head_ms)}{waiting}",
    ]
