"""Checks how much of the model left the CPU. Subgraphs and delegates are never pooled."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from workers.expectations import Expect, holds
from workers.protocol import Check, CheckStatus, Offload
from workers.runtimes import Reading

_CPU = ("cpu", "xnnpack")
_FAMILIES = {"gpu": ("gpu", "opencl", "vulkan"), "npu": ("npu", "hexagon"), "cpu": _CPU}


def least_offloaded(readings: Sequence[Reading]) -> Reading | None:
    """The worst launch that gave evidence, so that an occasional fallback is not missed."""
    telling = [reading for reading in readings if reading.offload or reading.cpu_only]
    if 2 * len(telling) <= len(readings):  # a few launches do not speak for the rest
        return None
    return min(telling, key=lambda reading: sum(e.delegated for e in _accelerated(reading)))


def check_offload(expect: Expect, head: Sequence[Reading], earlier: Mapping[str, Sequence[Reading]]) -> Iterator[Check]:
    """`earlier` has the readings of the base and the baseline, by their titles."""
    now, bounds = least_offloaded(head), expect.offload.model_dump(exclude_none=True)
    befores = {title: worst for title, readings in earlier.items() if (worst := least_offloaded(readings))}
    if now is None:
        offloading = [title for title, before in befores.items() if any(e.delegated for e in before.offload)]
        if expect.backend or bounds:
            yield _check("unknown", "the log does not show where the work ran")
        elif offloading:
            yield _check("unknown", f"{offloading[0]}'s log shows offloaded work, and the head's does not say")
        return
    if expect.backend:
        yield _check_backend(expect.backend, now)
    for unit, bound in bounds.items():
        yield from _check_share(unit, bound, expect.backend, now)
    for title, before in befores.items():
        yield from _against(now, before, title)


def _check(status: CheckStatus, message: str) -> Check:
    return Check(name="offload", status=status, message=message)


def _accelerated(reading: Reading) -> list[Offload]:
    return [entry for entry in reading.offload if entry.backend not in _CPU]


def _on(backend: str, entries: Sequence[Offload]) -> list[Offload]:
    return [entry for entry in entries if entry.backend in _FAMILIES.get(backend, (backend,))]


def _where(entry: Offload) -> str:
    return entry.backend + (f" (subgraph {entry.subgraph})" if entry.subgraph else "")


def _share(entry: Offload) -> str:
    return f"{entry.delegated} of {entry.total} {entry.unit} ({entry.percent:.3g}%)"


def _check_backend(backend: str, reading: Reading) -> Check:
    working = [entry for entry in reading.offload if entry.delegated]
    others = sorted({entry.backend for entry in working if entry.backend not in _CPU})
    met = not others if backend == "cpu" else bool(_on(backend, working))
    if met:
        return _check("passed", f"work ran on {backend}")
    # A log can show that a GPU or an NPU worked without saying which kind.
    if vague := [name for name in others if backend in _FAMILIES.get(name, ())]:
        return _check("unknown", f"work ran on the {vague[0]}, but the log does not say that it was {backend}")
    return _check("failed", f"work was expected on {backend} but ran on {', '.join(others) or 'the CPU'}")


def _check_share(unit: str, bound: str, backend: str | None, reading: Reading) -> Iterator[Check]:
    entries = _on(backend, reading.offload) if backend else _accelerated(reading)
    counted = [entry for entry in entries if entry.unit == unit]
    for entry in counted:
        met = holds(bound, entry.percent)
        yield _check("passed" if met else "failed", f"{_where(entry)} took {_share(entry)}; expected {bound}")
    if not counted and _accelerated(reading):
        yield _check("unknown", f"the log has no count of {unit}" + (f" for {backend}" if backend else ""))
    elif not counted:
        yield _check("passed" if holds(bound, 0) else "failed", f"no {unit} left the CPU; expected {bound}")


def _keyed(entries: Sequence[Offload]) -> dict[tuple[object, ...], Offload]:
    """Subgraph numbers start again with each model that is loaded, so repeats are counted."""
    seen: Counter[tuple[object, ...]] = Counter()
    keyed: dict[tuple[object, ...], Offload] = {}
    for entry in entries:
        key = (entry.backend, entry.unit, entry.subgraph or 0)
        seen[key] += 1
        keyed[(*key, seen[key])] = entry
    return keyed


def _against(now: Reading, before: Reading, title: str) -> Iterator[Check]:
    # XNNPACK gets what accelerators leave, so its share says something only where there are none.
    watched = _accelerated(before) or ([] if _accelerated(now) else before.offload)
    current = _keyed(now.offload)
    for key, old in _keyed(watched).items():
        new = current.get(key, old.model_copy(update={"delegated": 0}))
        # Fusing nodes lowers the ratio too, but sends no more of them to the CPU.
        if new.percent < old.percent and new.total - new.delegated > old.total - old.delegated:
            yield _check("failed", f"offload to {_where(old)} fell from {_share(old)} to {_share(new)}")
        elif old.delegated:
            yield _check("passed", f"{_where(new)} took {_share(new)}, against {_share(old)} on {title}")
