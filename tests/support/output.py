"""Shell scripts that print what the real tools print."""

import shlex


def script(*lines):
    return "\n".join(["#!/bin/sh", *lines, ""]).encode()


def to_stderr(text):
    return f"printf '%s\\n' {shlex.quote(text)} >&2"


def load(layers, splits=None, **buffers):
    """llama.cpp loading a model of 25 layers, with buffers in MiB."""
    lines = [f"load_tensors: offloaded {layers}/25 layers to GPU"] * (layers is not None)
    lines += [f"load_tensors:   {name} model buffer size = {size:8.2f} MiB" for name, size in buffers.items()]
    lines += [f"sched_reserve: graph splits = {splits}"] * (splits is not None)
    return "".join(f"{line}\n" for line in lines)


def replacing(taken, total, name, where="the whole graph", partitions=5):
    event = f"Replacing {taken} out of {total} node(s) with delegate ({name}) node"
    return f"VERBOSE: {event}, yielding {partitions} partitions for {where}.\n"


def timings(prefill=80, decode=25):
    line = (
        "0.02.100.003 I common_perf_print: {} time =  100.00 ms /  8 {} ( 12.50 ms per token, {} tokens per second)\n"
    )
    loaded = "0.02.100.002 I common_perf_print:        load time =     210.50 ms\n"
    return loaded + line.format("prompt eval", "tokens", prefill) + line.format("       eval", "runs  ", decode)


def lm_summary(prefill=900, decode=30):
    return (
        "BenchmarkInfo:\n  Init Phases (2):\n    - Init Executor: 400.00 ms\n    - Init Total: 450.00 ms\n"
        f"  Time to first token: 0.25 s\n      Prefill Speed: {prefill} tokens/sec.\n"
        f"      Decode Speed: {decode} tokens/sec.\n"
    )


LATENCY = "INFO: Inference timings in us: Init: 1500, First inference: 9, Warmup (avg): 9, Inference (avg): 2.5e+06\n"
ON_THE_NPU = (
    "INFO: [litert_dispatch.cc:1] Loading shared library: ./libLiteRtDispatch_Qualcomm.so\n"
    + replacing(1, 1, "DispatchDelegate", "subgraph 0 (decode)", 1)
    + "INFO: [context_binary_info.cc:1] Found qnn graph: partition_0\n"
)
# Sets $model, $threads and so on from llama.cpp's flags, and defines `rows PREFILL DECODE` for llama-bench.
LLAMA_FLAGS = """[ "$1" != --help ] || exit 0
while [ $# -gt 0 ]; do case "$1" in -m) model=$2;; -t) threads=$2;; --device) device=$2;; -p) pp=$2;; -n) tg=$2;; esac
shift; done
rows() {
  for n in $(echo "$pp" | tr , ' '); do echo "{\\"n_prompt\\": $n, \\"n_gen\\": 0, \\"avg_ts\\": $1}"; done
  echo "{\\"n_prompt\\": 0, \\"n_gen\\": $tg, \\"avg_ts\\": $2}"
}"""
