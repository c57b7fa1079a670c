"""Compares the times of operators, and finds those that left an accelerator for the CPU."""

import re
from collections.abc import Collection, Sequence

from workers.logs.operators import CPU, DELEGATE, Operator
from workers.profiles.rows import Times, most_telling
from workers.protocol import ProfileRow

Launches = Sequence[Sequence[Operator]]
_MOST_COMPARED = 400


def compare_operators(
    base: Launches, head: Launches, new_on_the_cpu: Collection[str], more_splits: bool
) -> list[ProfileRow]:
    """Compares the operators of each launch of the two sides. A profile of one side has no `base`.

    ggml times only its accelerators, and a fusion renames its rows. So a row that vanished has moved only if the head's
    graph has `more_splits` between backends, or its kernel is among the functions that are `new_on_the_cpu`.
    """
    sides = [[{(one.name, one.backend): one for one in launch} for launch in side] for side in (base, head)]
    keys = list(dict.fromkeys(key for side in sides for launch in side for key in launch))
    old_calls, new_calls = (
        {key: min((own[key].calls if key in own else 0 for own in side), default=0) for key in keys} for side in sides
    )
    was_delegated = any(backend == DELEGATE and calls for (_, backend), calls in old_calls.items())
    remaining = {word for (name, _), calls in new_calls.items() if calls for word in _kinds(name)}
    found = {}
    for key in keys:
        old, new = ([own[key].time_ms if key in own else 0 for own in side] for side in sides)
        times = found[key] = Times(old, new)
        (name, backend), is_gone = key, bool(old_calls[key]) and not any(key in own for own in sides[1])
        if backend == CPU:
            has_moved = was_delegated and new_calls[key] > old_calls[key]
        else:
            kernels = {f"ggml_compute_forward_{kind.lower()}" for kind in _kinds(name)}
            has_left = more_splits and not any(
                f"_{kind}_" in f"_{word}_" for kind in _kinds(name) for word in remaining
            )
            has_moved = is_gone and backend != DELEGATE and (has_left or not kernels.isdisjoint(new_on_the_cpu))
        is_new = bool(base) and not any(key in own for own in sides[0])
        times.fate = "moved_to_cpu" if has_moved else "gone" if is_gone else "new" if is_new else None
    all_ms = sum(times.mean_ms for times in found.values())
    large = sorted(found, key=lambda key: (found[key].fate != "moved_to_cpu", -found[key].mean_ms))[:_MOST_COMPARED]
    return most_telling(_judged(found[key].row(*key, all_ms, None)) for key in large)


def _kinds(name: str) -> list[str]:
    """The operator in a row's name: `MUL_MAT` for `MUL_MAT_VEC q8_0`, and both words of a fusion."""
    return [word.replace("_VEC", "") for word in re.findall(r"\b[A-Z][A-Z0-9_]+\b", name)] or [name]


def _judged(row: ProfileRow) -> ProfileRow:
    """An operator that left an accelerator is no gain, though its time there has gone."""
    return row.model_copy(update={"verdict": "worse"}) if row.fate == "moved_to_cpu" else row
