"""Command lines, and output in the shapes that the tools print."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers import patterns
from workers.errors import CodeError
from workers.runtimes import Output, Place
from workers.runtimes.registry import load_runtime

PLACE = Place(files=["bin/llama-bench", "bin/llama-completion"], paths={"model": "/m/a b.gguf"}, values={})
TIMINGS = """\
0.02.100.001 I common_perf_print:    sampling time =       3.00 ms /    20 runs   (    0.15 ms per token,  6666.67 tokens per second)
0.02.100.002 I common_perf_print:        load time =     210.50 ms
0.02.100.003 I common_perf_print: prompt eval time =     100.00 ms /     8 tokens (   12.50 ms per token,    80.00 tokens per second)
0.02.100.004 I common_perf_print:        eval time =    1000.00 ms /    25 runs   (   40.00 ms per token,    25.00 tokens per second)
"""  # noqa: E501


def read(name, stdout="", stderr="", **options):
    runtime = load_runtime(name)
    return runtime.read(runtime.options(**options), Output(stdout, stderr))


def words(name, **options):
    runtime = load_runtime(name)
    return shlex.split(runtime.command(runtime.options(model="m", **options), PLACE))


def offload(log):
    entries = read("command", stderr=log, run="x").offload
    return [(e.backend, e.delegated, e.total, e.partitions, e.subgraph) for e in entries]


def load(layers, **buffers):
    lines = [f"offloaded {layers}/25 layers to GPU"] * (layers is not None)
    lines += [f"  {name} model buffer size = {size:8.2f} MiB" for name, size in buffers.items()]
    return "".join(f"load_tensors: {line}\n" for line in lines)


def replacing(taken, total, name, where="the whole graph"):
    return f"VERBOSE: Replacing {taken} out of {total} node(s) with delegate ({name}) node, yielding 5 partitions for {where}.\n"  # noqa: E501


def test_llama_bench_asks_only_for_the_cases_that_were_written():
    assert words("llama-bench", pp=[64, 8], threads=4, device="HTP0", args=["-fa", 1]) == [
        *("./bin/llama-bench", "-m", "/m/a b.gguf", "-t", "4", "--device", "HTP0"),
        *("-p", "64,8", "-n", "0", "-r", "2", "-o", "jsonl", "-v", "-fa", "1"),
    ]


def test_llama_bench_keeps_prefill_decode_and_depth_apart():
    tests = [(64, 0, 0, 300.5), (0, 16, 0, 20.25), (0, 16, 512, 11), (64, 16, 0, 99), (0, 16, 0, 7)]
    rows = [json.dumps(dict(zip(("n_prompt", "n_gen", "n_depth", "avg_ts"), test, strict=True))) for test in tests]
    assert read("llama-bench", "\n".join([*rows, '{"n_prompt": 1, "n_g']), model="m").metrics == {
        "pp64": {"prefill_tps": 300.5},
        "tg16": {"decode_tps": 20.25},
        "tg16@d512": {"decode_tps": 11},
        "tg16#2": {"decode_tps": 7},
    }


def test_llama_completion_passes_the_prompt_as_text_and_trusts_only_stderr():
    prompt = "it's $(x) \\n 中"
    arguments = words("llama-completion", prompt=prompt)
    assert arguments[arguments.index("-p") + 1] == prompt
    imitation = TIMINGS.replace("25.00 tokens", "999.00 tokens") + load(25, HTP0=9)
    reading = read("llama-completion", imitation + "\n\n", TIMINGS, model="m", prompt="p")
    assert reading.metrics == {"completion": {"prefill_tps": 80, "decode_tps": 25, "load_ms": 210.5}}
    assert (reading.text, reading.offload) == (imitation.rstrip("\n"), [])


def test_llama_perplexity_survives_the_loss_of_its_summary():
    def metrics(stdout, stderr=""):
        return read("llama-perplexity", stdout, stderr, model="m", text="t").metrics["perplexity"]

    assert metrics("[1]9.5,[2]8.2,", "ETA 0.1 I Final estimate: PPL = 8.25 +/- 1.0") == {"perplexity": 8.25}
    assert metrics("[1]9.5,[2]8.2,") == {"perplexity": 8.2}
    row = "   {}      12.5000 ±    1.0000      -0.01000 ±    0.02000       {} ±    0.00100     1.000 ±  0.100 %    90.000 ±  1.000 %\n"  # noqa: E501
    assert metrics(row.format(1, "0.90000") + row.format(2, "0.04000")) == {
        "perplexity": 12.5,
        "kl_divergence": 0.04,
        "same_top_percent": 90,
    }


def test_a_build_without_the_program_says_so():
    with pytest.raises(CodeError, match="the build has no file called llama-bench"):
        Place(files=["llama-bench.txt"], paths={}, values={}).program("llama-bench")


@pytest.mark.parametrize(
    ("log", "expected", "cpu_only"),
    [
        (load(10, CPU_Mapped=60, Vulkan0=40), [("vulkan", 10, 25, None, None)], False),
        (load(25, CPU=0, HTP0=0) + load(20, CPU=200, HTP0=500), [("hexagon", 20, 25, None, None)], False),
        (load(25, CPU_Mapped=80, Vulkan_Host=5), [("gpu", 0, 25, None, None)], True),
        (load(None, CPU_REPACK=80), [], True),
        ("", [], False),
    ],
)
def test_llama_layers_are_believed_only_with_their_buffers(log, expected, cpu_only):
    assert offload(log) == expected
    assert read("llama-bench", stderr=log, model="m").cpu_only is cpu_only


def test_litert_wordings_of_one_event_count_once_and_subgraphs_stay_apart():
    qnn = "INFO: TfLiteQnnDelegate delegate: 7 nodes delegated out of 49 nodes with 2 partitions.\n"
    assert offload(qnn + replacing(7, 49, "TfLiteQnnDelegate") + replacing(40, 44, "TfLiteXNNPackDelegate")) == [
        ("qnn", 7, 49, 2, None),
        ("xnnpack", 40, 44, 5, None),
    ]
    assert offload("".join(replacing(9, 9, "LITERT_CL", f"subgraph {n} (x)") for n in (1, 2))) == [
        ("gpu", 9, 9, 5, 1),
        ("gpu", 9, 9, 5, 2),
    ]
    none = "No operations will run on the GPU, and all 30 operations will run on the CPU."
    assert offload(none) == [("gpu", 0, 30, None, None)]


def test_command_reads_own_metrics_and_known_tools():
    table = "| llama 1B | CPU | 4 | pp512 | 140.50 ± 1.00 |\n| llama 1B | CPU | 4 | pp16+tg4 | 9.00 ± 1.00 |\n"
    litert = "INFO: Inference timings in us: Init: 1500, First inference: 9, Warmup (avg): 9, Inference (avg): 2.5e+06"
    metrics = {"gops": {"regex": r"GOPS=(\S+)", "better": "higher"}}
    reading = read("command", f"GOPS=1\n\x1b[1mGOPS=\x1b[0m2.5\n{table}", litert, run="x", metrics=metrics)
    assert reading.metrics == {
        "run": {"gops": 2.5, "load_ms": 1.5, "latency_ms": 2500},
        "pp512": {"prefill_tps": 140.5},
    }


def test_a_regex_that_never_ends_meets_a_deadline(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_TIMEOUT_S", 0.1)
    with pytest.raises(CodeError, match="ran for over"):
        read("command", "a" * 60 + "!", run="x", output={"regex": r"^(a|aa)+$"})


@given(st.integers(0, 700), st.integers(0, 9), st.text(max_size=5))
def test_cut_or_garbled_logs_never_give_wrong_kinds_of_value(at, removed, junk):
    log = TIMINGS + load(3, OpenCL=1) + replacing(1, 2, "X") + '{"n_prompt": 1, "n_gen": 0, "avg_ts": 1}'
    garbled = log[:at] + junk + log[at + removed :]
    reading = read("command", garbled, garbled[:at], run="x")
    assert all(isinstance(value, float) for row in reading.metrics.values() for value in row.values())
