"""Chooses the CPU cores that a variant is pinned to, and the notes about them for the report."""

import re
from dataclasses import dataclass

from workers.common.text import plural
from workers.device.adb_device import AdbDevice
from workers.device.conditions import core_mask
from workers.protocol import Check, PhoneFacts
from workers.runtimes import Options
from workers.runtimes.built_in.litert_lm import LitertLmOptions
from workers.runtimes.built_in.llama_options import LlamaOptions

_TENSOR = re.compile(r"Tensor G(\d+)", re.I)
_FIRST_TENSOR_THAT_LITERT_LM_PINS = 3


@dataclass(frozen=True)
class Pinning:
    """The CPU cores that a variant is pinned to.

    `clusters` has the indexes of the clusters that it can use, and is None if it can use all.
    """

    mask: str | None = None
    clusters: frozenset[int] | None = None
    conditions: tuple[str, ...] = ()
    notices: tuple[Check, ...] = ()


def pin(phone: AdbDevice, facts: PhoneFacts, options: Options) -> tuple[Pinning, Options]:
    """Returns a variant's pinning, and its options with a thread count that suits those cores."""
    if not options.cores:
        return Pinning(), options
    threads = options.thread_count if isinstance(options, LlamaOptions) else getattr(options, "threads", None)
    mask = core_mask(phone, options.cores, facts.clusters, threads or 0)
    bits = int(mask, 16)
    tensor = _TENSOR.match(facts.soc or "")
    if isinstance(options, LitertLmOptions) and tensor and int(tensor[1]) >= _FIRST_TENSOR_THAT_LITERT_LM_PINS:
        message = f"LiteRT-LM chooses its own cores on a {facts.soc}, so `cores` holds only while it starts"
        return Pinning(mask, None, (f"started on cores {mask}",), (_notice(message),)), options
    if options.threads_follow_cores and not threads:
        # By itself such a tool starts a thread for each of the phone's cores, whatever the mask.
        options = options.model_copy(update={"threads": bits.bit_count()})
    notices = []
    if threads and threads > bits.bit_count():
        notices.append(_notice(f"{threads} threads share {plural(bits.bit_count(), 'core')}, which slows them"))
    used = frozenset(at for at, cluster in enumerate(facts.clusters) if any(bits >> core & 1 for core in cluster.cores))
    return Pinning(mask, used or None, (f"pinned to cores {mask}",), tuple(notices)), options


def _notice(message: str) -> Check:
    return Check(name="conditions", status="notice", code="cores", message=message)
