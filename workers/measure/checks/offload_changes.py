"""Checks for offload regressions by comparing the head's log with the base's or the baseline's."""

from collections import Counter
from collections.abc import Iterator, Sequence

from workers.measure.checks.offload import FALLBACK, offload_check, where
from workers.protocol import Check
from workers.protocol.offload import Offload
from workers.runtimes import Reading

# Sizes are printed rounded, and padding differs between versions.
_WEIGHT_POINTS = 2
# One operator that moves to the CPU adds two splits.
_JUMP_FACTOR, _JUMP_STEPS = 1.25, 2


def check_change(now: Reading | None, before: Reading, title: str) -> Iterator[Check]:
    if now is None:
        if any(entry.worked for entry in before.offload):
            yield offload_check(
                "unknown", "no_evidence", f"{title}'s log shows offloaded work, and the head's does not say"
            )
        return
    # XNNPACK gets what accelerators leave, so its share says something only where there are none.
    watched = [entry for entry in before.offload if entry.accelerates]
    if not any(entry.accelerates for entry in (*before.offload, *now.offload)):
        watched = [entry for entry in before.offload if entry.backend == "xnnpack"]
    current = _keyed(now.offload)
    for key, old in _keyed(before.offload).items():
        if old in watched and old.worked:
            uncounted = [one for one in now.offload if one.backend == old.backend and one.total is None]
            nothing = old.model_copy(update={"delegated": 0} if old.total else {"extent": "none"})
            new = current.get(key) or next(iter(uncounted), None) or _successor(old, now, before)
            yield _compare(new or nothing, old, title)


def _successor(old: Offload, now: Reading, before: Reading) -> Offload | None:
    """Finds the accelerator that replaced `old`: one that only the head uses, on the same graph."""
    earlier = {entry.backend for entry in before.offload}
    new = (entry for entry in now.offload if entry.accelerates and entry.backend not in earlier)
    alike = (old.unit, old.precompiled, old.subgraph or 0)
    return next((one for one in new if (one.unit, one.precompiled, one.subgraph or 0) == alike), None)


def _keyed(entries: Sequence[Offload]) -> dict[tuple[object, ...], Offload]:
    """Gives each entry a unique key. Subgraph numbers restart with each loaded model, so repeats are numbered."""
    seen: Counter[tuple[object, ...]] = Counter()
    keyed: dict[tuple[object, ...], Offload] = {}
    for entry in entries:
        key = (entry.backend, entry.unit, entry.precompiled, entry.subgraph or 0)
        seen[key] += 1
        keyed[(*key, seen[key])] = entry
    return keyed


def _compare(new: Offload, old: Offload, title: str) -> Check:
    fell = f"offload to {where(old)} fell from {old.share_text} to {new.share_text}"
    if not new.worked:
        return offload_check("failed", "offload_fell", fell, FALLBACK if old.accelerates else None)
    if _fell(new, old):
        return offload_check("failed", "offload_fell", fell)
    # `npu` is a vendor's NPU that the log does not name.
    if new.backend != old.backend and (new.processor != old.processor or "npu" not in (new.backend, old.backend)):
        moved = f"work moved from {where(old)} to {where(new)}"
        return offload_check("notice" if new.processor == old.processor else "failed", "offload_moved", moved)
    if changes := [*_weights_moved(new, old), *_jumps(new, old)]:
        claim = f", although both logs say {new.share_text}" if new.share_text == old.share_text else ""
        return offload_check("failed", "offload_fell", f"on {where(new)}, {' and '.join(changes)}{claim}")
    if new.percent is None and old.percent is not None and not new.precompiled and old.extent != "part":
        return offload_check(
            "unknown", "no_evidence", f"{where(old)} took {old.share_text} on {title}, and the head's log has no count"
        )
    return offload_check("passed", "same", f"{where(new)} took {new.share_text}, against {old.share_text} on {title}")


def _fell(new: Offload, old: Offload) -> bool:
    if new.total is None or old.total is None or new.delegated is None or old.delegated is None:
        return old.percent == 100 and new.extent == "part" and not old.hardware
    # Fusing nodes lowers the ratio too, but sends no more of them to the CPU.
    more_left = new.total - new.delegated > old.total - old.delegated
    return more_left and new.delegated * old.total < old.delegated * new.total


def _weights_moved(new: Offload, old: Offload) -> Iterator[str]:
    now, before = new.weight_percent, old.weight_percent
    if now is None or before is None or now >= before - _WEIGHT_POINTS:
        return
    # A more compact layout lowers the share too, but leaves the CPU no more to do.
    if new.weight_bytes.get("cpu", 0) > 1.02 * old.weight_bytes.get("cpu", 0) or (new.splits or 0) > (old.splits or 0):
        yield f"the share of the weights fell from {before:.3g}% to {now:.3g}%"


def _jumps(new: Offload, old: Offload) -> Iterator[str]:
    counts = {"graph splits": (new.splits, old.splits)}
    if (new.batch_splits, old.batch_splits) != (new.splits, old.splits):
        counts["graph splits for a prompt"] = (new.batch_splits, old.batch_splits)
    if new.partitions_count_cpu == old.partitions_count_cpu and new.backend != "xnnpack":
        counts["partitions"] = (new.partitions, old.partitions)
    for name, (now, before) in counts.items():
        if now is not None and before is not None and now > max(before * _JUMP_FACTOR, before + _JUMP_STEPS):
            yield f"{name} rose from {before} to {now}"
