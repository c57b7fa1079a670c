"""Checks that work ran on the expected backend. Each model, subgraph and delegate is checked separately.

These fail a case without being asked:

- A silent CPU fallback: the options name a `device`, `gpu_layers`, `gpu`, `delegate`, `provider` or `backend`, and the
  CPU did the work.
- Layers in name only: llama.cpp claims layers, but the backend holds under a tenth of that share of the weights; or
  under half, with more splits than layers. If you keep weights on the CPU on purpose, set `offload.bytes`.
- A fall against the base: a smaller share of nodes or layers, with more of them on the CPU. Or a share of the weights
  more than 2 points smaller, with more bytes on the CPU or more splits.
- Another processor: work that the base did on the NPU is on the GPU, or the reverse. Another backend on the same one is
  a notice.
- A jump against the base: splits or partitions rose by more than a quarter and by more than two.

In reading the counts:

- Some weights always stay on the CPU, often a quarter. With `mmap`, llama.cpp counts the whole mapped stretch as the
  CPU's.
- Partitions are as printed. One of LiteRT's wordings counts the CPU's stretches too; `partitions_count_cpu` says so,
  and unlike counts are not compared.
- A second delegate's share is of the original graph. A precompiled NPU graph that is not whole has no share, since each
  of its nodes stands for many.

The worst launch counts. Logs sometimes lose their end, so launches with no evidence are passed over while they are
fewer than half.
"""

from collections.abc import Iterator, Sequence

from workers.common.text import plural
from workers.logs.signatures import FALLBACK_ADVICE
from workers.protocol import RUN, Check, CheckCode, CheckStatus
from workers.protocol.expectations import Expect, OffloadExpectation, holds
from workers.protocol.offload import Offload
from workers.runtimes import Reading
from workers.runtimes.interface import ANY_ACCELERATOR
from workers.runtimes.registry import is_cpu_backend

FALLBACK = "cpu_fallback"
_SHOW_OFFLOAD = (
    f"turn on the tool's verbose log, which `phonerack logs {RUN}` shows;"
    " or do without this evidence, with `checks: offload` under the suite's known_failures"
)
# A log can show that an accelerator worked without saying which kind.
_KINDS = {"opencl": ("gpu",), "vulkan": ("gpu",), "hexagon": ("npu",), "qnn": ("npu", "external")}


def least_offloaded(readings: Sequence[Reading]) -> Reading | None:
    """The reading with the least offload among those with evidence, so that an occasional fallback is not missed."""

    def offloaded(reading: Reading) -> tuple[float, ...]:
        working = [entry for entry in reading.offload if entry.accelerates]
        sizes = (sum(entry.delegated or 0 for entry in working), sum(entry.weight_percent or 0 for entry in working))
        return len(working), *sizes, -sum((entry.splits or 0) + (entry.partitions or 0) for entry in working)

    telling = [reading for reading in readings if reading.offload or reading.cpu_only]
    # Evidence from half of the launches or fewer is not enough, unless it shows a CPU fallback.
    if 2 * len(telling) <= len(readings) and not any(reading.cpu_only for reading in telling):
        return None
    return min(telling, key=offloaded)


def is_hollow(entry: Offload) -> bool:
    """Whether a backend claims far more of the model than its share of the weights supports.

    llama.cpp counts a layer as offloaded even if its weights stay on the CPU, which then runs the layer.
    """
    claimed, held = entry.percent, entry.weight_percent
    if not entry.accelerates or claimed is None or held is None:
        return False
    return held < claimed / 10 or (held < claimed / 2 and (entry.splits or 0) > max(4, entry.delegated or 0))


def check_offload(expect: Expect, asked: str | None, readings: Sequence[Reading]) -> list[Check]:
    """Checks each launch's offload, and returns the worst launch's checks.

    `asked` is the backend that the runtime's options name.
    """
    worst = least_offloaded(readings)
    telling = [reading for reading in readings if worst and (reading.offload or reading.cpu_only)]
    found = (list(_check_launch(expect, asked, reading)) for reading in [worst, *telling])
    return max(found, key=lambda checks: [any(one.status == bad for one in checks) for bad in ("failed", "unknown")])


def _check_launch(expect: Expect, asked: str | None, now: Reading | None) -> Iterator[Check]:
    bounds = expect.offload.model_dump(exclude_none=True, exclude={"subgraphs"})
    wanted = expect.backend or (asked if not is_cpu_backend(asked) else None)
    if now is None:
        if expect.backend or bounds:
            yield offload_check("unknown", "no_evidence", "the log does not show where the work ran")
        elif wanted:
            yield offload_check(
                "unknown", "no_evidence", f"the log does not show whether the work ran on {_named(wanted)}"
            )
        return
    if wanted:
        check = _check_backend(wanted, now, "expected" if expect.backend else "asked for")
        # A request is met by any accelerator of its kind, and an expectation only by the one that it names.
        of_its_kind = not expect.backend and any(_is_of_the_kind(wanted, entry) for entry in now.offload)
        yield (
            offload_check("notice", "no_evidence", check.message)
            if of_its_kind and check.status == "unknown"
            else check
        )
    entries = _chosen(expect, now.offload)
    if not is_cpu_backend(wanted) and (wanted or bounds) and not expect.offload.bytes:
        for entry in filter(is_hollow, entries):
            message = f"the log claims {entry.share_text} on {entry.backend}, but it holds {weights_text(entry)}"
            advice = "The backend lacks a kernel for the rest. If that is meant, set expect.offload.bytes."
            yield offload_check("failed", "weights_stayed", message, FALLBACK, advice)
    for name, bound in bounds.items():
        yield from _check_bound(name, bound, expect.offload, entries, now)


def offload_check(
    status: CheckStatus, code: CheckCode, message: str, failure: str | None = None, advice: str | None = None
) -> Check:
    advice = advice or (_SHOW_OFFLOAD if status == "unknown" else None)
    return Check(name="offload", status=status, code=code, message=message, failure=failure, advice=advice)


def where(entry: Offload) -> str:
    subgraph = entry.subgraph_name if entry.subgraph_name not in (None, "main") else entry.subgraph
    return entry.backend + (f" (subgraph {subgraph})" if subgraph else "")


def weights_text(entry: Offload) -> str:
    splits = "" if entry.splits is None else f", with {plural(entry.splits, 'graph split')}"
    return f"{entry.weight_percent or 0:.3g}% of the weights{splits}"


def _named(backend: str) -> str:
    return "an accelerator" if backend == ANY_ACCELERATOR else backend


def _is_on(backend: str, entry: Offload) -> bool:
    if backend == ANY_ACCELERATOR:
        return entry.processor != "cpu"
    return backend == entry.processor or (
        backend == entry.backend and (is_cpu_backend(backend) or entry.processor != "cpu")
    )


def _is_of_the_kind(backend: str, entry: Offload) -> bool:
    return entry.accelerates and entry.backend in _KINDS.get(backend, ())


def _check_backend(backend: str, reading: Reading, verb: str) -> Check:
    others = [entry for entry in reading.offload if entry.accelerates]
    met = not others if backend == "cpu" else any(entry.worked and _is_on(backend, entry) for entry in reading.offload)
    if met:
        return offload_check("passed", "backend", f"work ran on {_named(backend)}")
    for entry in others:
        if _is_of_the_kind(backend, entry) or (backend in ("gpu", "npu") and entry.processor is None):
            return offload_check(
                "unknown",
                "no_evidence",
                f"work ran on the {entry.backend}, but the log does not say that it was {backend}",
            )
    message = f"work was {verb} on {_named(backend)} but ran on "
    if others:
        return offload_check("failed", "backend", message + ", ".join(sorted({entry.backend for entry in others})))
    if is_cpu_backend(backend):
        return offload_check("failed", "backend", message + "the CPU's plain kernels")
    return offload_check("failed", "backend", f"{message}the CPU: a silent CPU fallback", FALLBACK, FALLBACK_ADVICE)


def _chosen(expect: Expect, entries: Sequence[Offload]) -> list[Offload]:
    """The entries that the bounds apply to. A graph that only XNNPACK reports counts as having nothing offloaded."""
    backend, names = expect.backend or ANY_ACCELERATOR, expect.offload.subgraphs
    named = [entry for entry in entries if not names or {str(entry.subgraph or 0), entry.subgraph_name} & {*names}]
    own = [entry for entry in named if _is_on(backend, entry)]
    counting = [entry for entry in entries if _is_on(backend, entry) and entry.total is not None]
    if not counting or is_cpu_backend(backend):
        return own
    passed_over = [entry for entry in named if entry.backend == "xnnpack" and entry.total and not entry.graph_nodes]
    nothing = {"backend": counting[0].backend, "delegated": 0, "partitions": 0}
    return own + [entry.model_copy(update=nothing) for entry in passed_over]


def _check_bound(
    name: str, bound: str, expect: OffloadExpectation, entries: Sequence[Offload], reading: Reading
) -> Iterator[Check]:
    figures = [(entry, found) for entry in entries if (found := _figure(name, entry))]
    for entry, (value, words) in figures:
        yield offload_check(
            "passed" if holds(bound, value) else "failed", "bound", f"{where(entry)} {words}; expected {bound}"
        )
    counted = {entry.subgraph or 0 for entry, _ in figures}
    if silent := [entry for entry in entries if (entry.subgraph or 0) not in counted]:
        yield offload_check("unknown", "no_evidence", f"the log has no count of {name} for {where(silent[0])}")
    elif not entries and (expect.subgraphs or any(entry.accelerates for entry in reading.offload)):
        among = f" for subgraph {', '.join(expect.subgraphs)}" if expect.subgraphs else " for that backend"
        yield offload_check("unknown", "no_evidence", f"the log has no count of {name}{among}")
    elif not entries and name in ("partitions", "splits"):
        yield offload_check("failed", "bound", f"nothing left the CPU, so there are no {name} to count", FALLBACK)
    elif not entries:
        met = holds(bound, 0)
        yield offload_check(
            "passed" if met else "failed",
            "bound",
            f"no {name} left the CPU; expected {bound}",
            None if met else FALLBACK,
        )


def _figure(name: str, entry: Offload) -> tuple[float, str] | None:
    if name in ("partitions", "splits"):
        count = entry.partitions if name == "partitions" else entry.splits
        return None if count is None else (count, f"has {plural(count, name[:-1])}")
    if name == "bytes":
        return None if entry.weight_percent is None else (entry.weight_percent, f"holds {weights_text(entry)}")
    return None if entry.unit != name or entry.percent is None else (entry.percent, f"took {entry.share_text}")
