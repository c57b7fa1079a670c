"""What llama.cpp's tools print: timings, benchmark rows, and where the layers went."""

import json
import re
from collections import Counter

from workers.protocol import Offload
from workers.runtimes.metrics import NUMBER

_RATE = re.compile(
    rf"(prompt eval|(?<!prompt )\beval) time =\s*{NUMBER} ms /\s*\d+ (?:tokens|runs)\s*"
    rf"\(\s*{NUMBER} ms per token,\s*({NUMBER}) tokens per second"
)
_LOAD = re.compile(rf"\bload time =\s*({NUMBER}) ms")
_LAYERS = re.compile(r"load_tensors: offloaded (\d+)/(\d+) layers to GPU")
_WEIGHTS = re.compile(rf"load_tensors:\s+(\S+) (?:model )?buffer size =\s*({NUMBER}) MiB")
_TEST = re.compile(rf"\|\s*(pp|tg) ?(\d+)(?: @ d(\d+))?\s*\|\s*({NUMBER}) ±")
_DEVICES = {"HTP": "hexagon", "OpenCL": "opencl", "Vulkan": "vulkan"}


def timings(log: str) -> dict[str, float]:
    metrics = {
        "prefill_tps" if label == "prompt eval" else "decode_tps": float(rate) for label, rate in _RATE.findall(log)
    }
    if loads := _LOAD.findall(log):
        metrics["load_ms"] = float(loads[-1])
    return metrics


def row_name(kind: str, tokens: int, depth: int = 0) -> str:
    return f"{kind}{tokens}" + (f"@d{depth}" if depth else "")


def bench_cases(stdout: str) -> dict[str, dict[str, float]]:
    """llama-bench's rows, from JSONL or Markdown. A `pp+tg` row is neither prefill nor decode."""
    tests = [(kind, int(n), int(depth or 0), float(rate)) for kind, n, depth, rate in _TEST.findall(stdout)]
    for line in stdout.splitlines():
        if not line.startswith("{"):
            continue
        try:
            row = json.loads(line)
            prompt, generated = int(row["n_prompt"]), int(row["n_gen"])
            if bool(prompt) != bool(generated):
                depth, rate = int(row.get("n_depth", 0)), float(row["avg_ts"])
                tests.append(("pp" if prompt else "tg", prompt or generated, depth, rate))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            continue
    cases: dict[str, dict[str, float]] = {}
    seen: Counter[str] = Counter()
    for kind, tokens, depth, rate in tests:
        # A sweep inside the tool repeats a test with other settings; those rows stay apart.
        name = row_name(kind, tokens, depth)
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}#{seen[name]}"
        cases[unique] = {"prefill_tps" if kind == "pp" else "decode_tps": rate}
    return cases


def _device_buffers(log: str) -> list[str]:
    return [
        name
        for name, size in _WEIGHTS.findall(log)
        if float(size) > 0 and not name.startswith(("CPU", "AMX", "BLAS")) and not name.endswith("_Host")
    ]


def offload(log: str) -> list[Offload]:
    """The last load only: a dry run that fits the model to memory comes first."""
    loads = list(_LAYERS.finditer(log))
    if not loads:
        return []
    last = loads[-1]
    # The line says "GPU" for any device, the NPU too. The buffers that follow it say which.
    buffers = _device_buffers(log[last.end() :])
    named = (backend for name in buffers for prefix, backend in _DEVICES.items() if name.startswith(prefix))
    delegated = 0 if cpu_only(log[last.end() :]) else int(last[1])
    return [Offload(backend=next(named, "gpu"), unit="layers", delegated=delegated, total=int(last[2]))]


def cpu_only(log: str) -> bool:
    if _WEIGHTS.search(log):
        return not _device_buffers(log)
    return "no usable GPU found" in log
