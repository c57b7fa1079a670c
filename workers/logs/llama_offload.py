"""Reads from a log which device llama.cpp loaded a model onto.

The logged count of offloaded layers only repeats the request, so the sizes of the weight buffers decide.
"""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field

from workers.common.text import printable
from workers.logs.blocks import MOST_FINDINGS, NUMBER, LogBlock, in_order
from workers.protocol.offload import Offload

_MODEL = re.compile(r"loaded meta data with [^\n]{1,100}? from ([^\n]{1,1000}?) \(version")
_DEVICE = re.compile(r"using device ([\w:]{1,40}) ")
_LAYERS = re.compile(r"offloaded (\d{1,9})/(\d{1,9}) layers to GPU")
_WEIGHTS = re.compile(rf"load_tensors: {{1,40}}+([^\n=]{{1,100}}?) (?:model )?buffer size = {{0,40}}({NUMBER}) MiB")
# A vision encoder's line continues with ", nodes", and must not match.
_SPLITS = re.compile(
    r"graph(?: splits(?: \(measure\))? ?[=:]|(?: \(pp [^)\n]{1,60}\))?: nodes = [\d /]{1,30}, splits =)"
    r" (\d{1,9}+)(?!, nodes)(?:(?: \(with bs=\d{1,9}\),| /) (\d{1,9}))?"
)
_BACKENDS = {"htp": "hexagon", "opencl": "opencl", "gpuopencl": "opencl", "vulkan": "vulkan"}
_BANNERS = {
    "hexagon": re.compile(r"ggml-hex: (?:HTP\S{1,20} )?new session"),
    "opencl": re.compile(r"ggml_opencl: select"),
    "vulkan": re.compile(r"ggml_vulkan: Found"),
}


def ggml_backend(name: str) -> str:
    """The backend for a llama.cpp device or buffer name, or "gpu" if the name is not recognised."""
    lower = name.lower()
    if lower.startswith(("cpu", "amx", "blas", "none")) or lower.endswith("_host"):
        return "cpu"
    return next((backend for prefix, backend in _BACKENDS.items() if lower.startswith(prefix)), "gpu")


@dataclass
class _Load:
    """What the log says about one load of a model."""

    model: str | None = None
    devices: set[str] = field(default_factory=set)
    layers: tuple[int, int] | None = None
    buffers: int = 0
    weights: Counter[str] = field(default_factory=Counter)
    splits: int | None = None
    batch_splits: int | None = None

    @property
    def is_dry_run(self) -> bool:
        """Whether all buffers were empty. llama.cpp first loads a model that way to fit it to memory."""
        return self.buffers > 0 and not self.weights.total()


class LlamaReader:
    """Collects llama.cpp's model loads from one channel of a log, and turns them into `Offload` entries.

    `banners` holds the backends that logged their start-up.
    """

    def __init__(self) -> None:
        self._loads = [_Load()]
        self.banners: set[str] = set()
        self.full = False

    def feed(self, block: LogBlock) -> None:
        self.banners |= {backend for backend, banner in _BANNERS.items() if banner.search(block.text)}
        for match in () if self.full else in_order(block, (_MODEL, _DEVICE, _LAYERS, _WEIGHTS, _SPLITS)):
            load = self._loads[-1]
            if _starts_another(load, match.re):
                self.full = len(self._loads) >= MOST_FINDINGS
                if self.full:
                    return
                self._loads.append(load := _Load())
            _note(load, match)

    def entries(self) -> list[Offload]:
        loads = [load for load in self._loads if load.layers or load.buffers]
        return list(map(self._entry, [load for load in loads if not load.is_dry_run] or loads[-1:]))

    def _entry(self, load: _Load) -> Offload:
        holding = [backend for backend, size in load.weights.most_common() if size and backend != "cpu"]
        named = load.devices - {"cpu"} or self.banners
        # The line says "GPU" for any device, the NPU too.
        only = min(named) if len(named) == 1 else "gpu"
        backend = holding[0] if holding and holding[0] != "gpu" else only
        weights = {only if name == "gpu" else name: size for name, size in load.weights.items() if size}
        delegated, total = load.layers or (None, None)
        if load.weights.total() and not holding:
            backend, delegated = (backend, 0) if load.layers else ("cpu", None)
        return Offload(
            backend=backend,
            unit="layers",
            delegated=delegated,
            total=total,
            extent="none" if load.is_dry_run else None,
            model=load.model,
            weight_bytes=weights,
            splits=load.splits,
            batch_splits=load.batch_splits,
        )


def _starts_another(load: _Load, pattern: re.Pattern[str]) -> bool:
    """Whether a line that matches `pattern` belongs to a new model load."""
    if pattern is _WEIGHTS:
        return load.splits is not None
    return pattern is not _SPLITS and bool(load.layers or load.buffers)


def _note(load: _Load, match: re.Match[str]) -> None:
    """Record a matched line in `load`."""
    if match.re is _MODEL:
        load.model = printable(posixpath.basename(match[1]))
    elif match.re is _DEVICE:
        load.devices.add(ggml_backend(match[1]))
    elif match.re is _LAYERS:
        load.layers = int(match[1]), int(match[2])
    elif match.re is _WEIGHTS:
        load.buffers += 1
        load.weights[ggml_backend(match[1])] += round(min(float(match[2]), 1e12) * 2**20)
    else:  # each context of a load reports its own graph splits
        load.splits = max(load.splits or 0, int(match[2] or match[1]))
        load.batch_splits = max(load.batch_splits or 0, int(match[1]))
