"""Answers three separate questions: does a case run, is it accelerated, and is it faster than the CPU?"""

from collections.abc import Sequence

from workers.measure.checks.offload import is_hollow
from workers.protocol import MetricComparison
from workers.protocol.offload import Acceleration
from workers.runtimes import Reading
from workers.runtimes.registry import is_cpu_backend

_MEMORY, _NO_DEVICE, _NO_WORK, _UNSUPPORTED = (
    "out of memory",
    "no device",
    "no work given to it",
    "unsupported type or operator",
)
# A log that never names the accelerator does not tell these two apart.
_NEVER_SEEN = "no device, or no such backend in the build"
_OBSTACLES = {
    "out_of_memory": _MEMORY,
    **dict.fromkeys(("no_device", "gpu_feature_missing", "dsp_load_failed"), _NO_DEVICE),
    **dict.fromkeys(("unsupported_op", "model_not_compiled_for_npu"), _UNSUPPORTED),
}


def answers(
    backend: str | None, failure: str | None, evidence: Reading | None, against_cpu: Sequence[MetricComparison] = ()
) -> Acceleration | None:
    """Returns the three answers, or None if the case asked for no accelerator.

    `failure` is the kind of failure of a case that never ran. `against_cpu` has the case's speed comparisons with a
    reference on the CPU.
    """
    if backend is None or is_cpu_backend(backend):
        return None
    if failure:
        return Acceleration(backend=backend, runs=False, obstacle=_OBSTACLES.get(failure, failure.replace("_", " ")))
    if evidence is None:
        return Acceleration(backend=backend, runs=True)
    working = [entry for entry in evidence.offload if entry.accelerates]
    if not working or all(map(is_hollow, working)):
        seen = [entry for entry in evidence.offload if entry.processor != "cpu" and entry.delegated == 0]
        # A delegate that is offered a graph and takes none of it supports none of it.
        obstacle = (
            _UNSUPPORTED
            if working or any(entry.unit == "nodes" for entry in seen)
            else _NO_WORK
            if seen
            else _NEVER_SEEN
        )
        return Acceleration(
            backend=working[0].backend if working else backend, runs=True, accelerated=False, obstacle=obstacle
        )
    verdicts = {one.verdict for one in against_cpu}
    faster = True if verdicts == {"better"} else False if verdicts and verdicts <= {"worse", "same"} else None
    return Acceleration(backend=working[0].backend, runs=True, accelerated=True, faster_than_cpu=faster)
