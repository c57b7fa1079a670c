"""`explain`, on logs written for these tests in the shapes that the tools print."""

import io
import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import artifacts
from tests.support.output import LATENCY, ON_THE_NPU, lm_summary, load, replacing, timings
from tests.support.projects import COMMAND, phonerack
from workers.common.errors import UsageError
from workers.logs import blocks
from workers.logs.formats import LogFormat, LogReader
from workers.logs.reader import Log
from workers.logs.words import Words
from workers.runtimes.registry import installed_runtimes


def read(*streams):
    return Log.of(*streams, tools=list(installed_runtimes().values()))


PREFIXES = [
    "",
    "03-04 10:11:12.131  4100  4133 I native  : ",
    "03-04 10:11:12.131 10234  4100  4133 I native  : I0000 00:00:1770000000.100000    4133 main.cc:12] ",
    "03-04 10:11:12.131 I/tflite  ( 4100): ",
    "E/tflite  ( 4100): ",
    "1770000000.131  4100  4133 I native  : ",
    "2026-03-04 10:11:12.131  4100-4133  tflite      org.example.app      I  ",
]
BENCH_ROW = {"avg_ts": 12.5, "n_prompt": 0, "n_gen": 8, "samples_ts": [12, 13], "model_filename": "a{b}.gguf"}
GOOGLE_ROWS = [
    {"name": "Add<{1}>", "run_type": "iteration", "real_time": 2500.0, "time_unit": "ns", "rate": float("nan")},
    {"name": "Add_mean", "run_type": "aggregate", "real_time": 9, "time_unit": "ns"},
    {"name": "Bad", "run_type": "iteration", "error_occurred": True, "real_time": 0, "time_unit": "s"},
]
OBSERVER = (
    'PyTorchObserver {"prompt_tokens":20,"generated_tokens":30,"model_load_start_ms":0,"model_load_end_ms":0,'
    '"inference_start_ms":5000,"prompt_eval_end_ms":5100,"first_token_ms":5120,"inference_end_ms":7100}'
)
FIGURES = [
    (timings().replace(" ", "\xa0"), [("load_ms", 210.5), ("prefill_tps", 80), ("decode_tps", 25)]),
    ("cpu_info;n_prompt;n_gen;avg_ts\na, b;0;16;7,5", [("decode_tps", 7.5)]),
    (timings(), [("load_ms", 210.5), ("prefill_tps", 80), ("decode_tps", 25)]),
    (timings(decode="inf"), [("load_ms", 210.5), ("prefill_tps", 80)]),
    ("llama_print_timings:   eval time =  500.00 ms /  10 runs   (  50.00 ms per run)", [("decode_tps", 20)]),
    ("| m | 4 | pp 64 | 23.50 ± 0.06 |\n| m | 4 | pp16+tg4 | 9.00 ± 1.00 |", [("prefill_tps", 23.5)]),
    ("[\n" + json.dumps(BENCH_ROW, indent=2) + ',\n{"n_prompt": 4, "avg_ts": 1', [("decode_tps", 12.5)]),
    ('build_commit,n_prompt,n_gen,avg_ts\n"a, b","32","0","7.5"', [("prefill_tps", 7.5)]),
    (
        "INSERT INTO llama_bench (cpu, n_prompt, n_gen, avg_ts) VALUES ('a (b), c', '0', '4', '3.5');",
        [("decode_tps", 3.5)],
    ),
    ("[ Prompt: 90.5 t/s | Generation: 10.5 t/s ]", [("prefill_tps", 90.5), ("decode_tps", 10.5)]),
    ("[1]9.1,[2]8.5,0.00.1 I Final estimate: PPL = 8.5000 +/- 1.0", [("perplexity", 8.5)]),
    (LATENCY + "Peak memory footprint (MB): init=3 overall=9", [("load_ms", 1.5), ("latency_ms", 2500)]),
    ("Average inference timings in us: Warmup: 99, Init: 2000, Inference: 3500", [("load_ms", 2), ("latency_ms", 3.5)]),
    (lm_summary(), [("load_ms", 450), ("ttft_ms", 250), ("prefill_tps", 900), ("decode_tps", 30)]),
    (
        "(e2e) Prefill tokens per second: 800\n(TransformerStackOnly) Prefill tokens per second: 999",
        [("prefill_tps", 800)],
    ),
    ("Init Time: 0 us\nToken Generation Time: 1 us, Token Generation Rate: 12.5 toks/sec", [("decode_tps", 12.5)]),
    ('"time-to-first-token": {\n  "unit": "us",\n  "value": 250000\n},', [("ttft_ms", 250)]),
    (OBSERVER, [("ttft_ms", 120), ("prefill_tps", 200), ("decode_tps", 15)]),
    (json.dumps({"benchmarks": GOOGLE_ROWS}, indent=1), [("latency_ms", 0.0025)]),
    (
        "Benchmark   Time   CPU   Iterations\nAdd/8   2.50 us   2.40 us   900\nAdd/8_mean  9 us  9 us  2",
        [("latency_ms", 0.0025)],
    ),
    (
        "Performance counter statistics:\n\n  1,200,300  cpu-cycles:u  # 1 GHz\nTotal test time\n3 eggs\n",
        [("counter.cpu-cycles", 1200300)],
    ),
    ("Performance counter statistics,\n7,1500,instructions,1,GHz,\nTotal test time", [("counter.instructions", 1500)]),
    ('| tg9 | 3.14 ± 0.10 |\n{"n_prompt": 0, "n_gen": 9, "avg_ts": 3.1415}', [("decode_tps", 3.1415)]),
]
LOW_MEMORY = "I/lowmemorykiller(  300): Kill 'org.example.mail' (4321), uid 10100, oom_score_adj 900 to free 1kB"
ABORTED = "main: error: failed to load model 'm.gguf'\nFatal signal 6 (SIGABRT), code -1 in tid 7\nAborted"
FAILURES = [
    ("illegal_instruction", "bash: line 1:  5676 Illegal instruction     main -m x"),
    ("out_of_memory", f"..........Killed\n{LOW_MEMORY}"),
    ("out_of_memory", "what():  vk::Device::allocateMemory: ErrorOutOfDeviceMemory"),
    ("cannot_start", "/system/bin/sh: ./main: inaccessible or not found"),
    ("illegal_instruction", "Illegal instruction (core dumped)"),
    ("illegal_instruction", "run.sh: line 3: 4242 Illegal instruction     ./main"),
    ("wrong_architecture", "/system/bin/sh: ./main: not executable: 64-bit ELF file"),
    ("missing_library", 'CANNOT LINK EXECUTABLE "./a": cannot locate symbol "f" referenced by "b.so"'),
    ("missing_library", "No dispatch library found in /x\nNo usable Dispatch runtime found"),
    ("model_not_compiled_for_npu", "Check failed: status is OK (NOT_FOUND: TF_LITE_AUX not found in the model.)"),
    ("runtime_abi_mismatch", "Qnn System library version 1.6.0 is mismatched. The minimum is 1.8.0."),
    ("dsp_load_failed", "ggml-hex: failed to open session 0 : error 0x80000406"),
    ("gpu_feature_missing", "ggml_vulkan: Error: Vulkan 1.2 required."),
    ("gpu_device_lost", "terminate called after throwing an instance of 'vk::DeviceLostError'"),
    ("unsupported_op", "pre-allocated tensor (k) in a buffer (OpenCL) that cannot run the operation (SET_ROWS)"),
    ("unsupported_op", "ERROR: Didn't find op for builtin opcode 'EMBEDDING_LOOKUP' version '4'."),
    ("unsupported_op", "E 00:00:00.1 executorch:method.cpp:9] Backend QnnBackend is not registered."),
    ("bad_model_file", "gguf_init_from_file: invalid magic characters: '<!DO', expected 'GGUF'"),
    ("out_of_memory", "ggml_aligned_malloc: failed to allocate 1048.51 MiB"),
    ("out_of_memory", f"Killed\n{LOW_MEMORY}"),
    ("no_device", "error: invalid device: HTP0"),
    ("wrong_result", "  ADD(type=f32): [ADD] NMSE = 0.5 > 0.0001 \x1b[1;31mFAIL\x1b[0m"),
    ("out_of_memory", "Scudo ERROR: internal map failure (NO MEMORY) requesting 912KB"),
    ("cannot_start", "ERROR: Unknown command line flag 'turns'"),
    # ggml and llama.cpp
    ("missing_library", "llama_model_load_from_file_impl: no backends are loaded. hint: load one"),
    ("dsp_load_failed", "ggml-hex: failed to enable unsigned PD for session 1 : error 0x2"),
    ("dsp_load_failed", "ggml-hex: failed to reserve new session 3 : error 0x73"),
    ("out_of_memory", "ggml-hex: HTP1 buffer mapping failed : domain_id 7 size 81920 fd 12 error 0x00000014"),
    ("out_of_memory", "llama_init_from_model: failed to initialize the context: failed to allocate compute pp buffers"),
    ("out_of_memory", "llama_model_load: error loading model: mmap failed: Out of memory"),
    ("out_of_memory", "ggml_opencl: (b = clCreateBuffer(c, f, n, NULL, &err), err) error -61 at cl.cpp:80"),
    ("out_of_memory", "ggml_vulkan: queue.submit(x) error ErrorOutOfHostMemory at vk.cpp:80"),
    ("gpu_device_lost", "ggml_vulkan: device lost on Vulkan0"),
    ("no_device", "ggml_opencl: no platform matching 'Mali' was found."),
    ("no_device", "ggml_opencl: clGetPlatformIDs(4, ids, &n) error -1001 at cl.cpp:12"),
    ("no_device", "terminating due to uncaught exception of type X: vk::createInstance: ErrorIncompatibleDriver"),
    ("bad_model_file", "gguf_init_from_file_impl: failed to read tensor info"),
    ("cannot_start", 'error while handling argument "-fa": unknown value'),
    # LiteRT and LiteRT-LM
    ("runtime_abi_mismatch", "Failed to create context from context binary: Unsupported context binary version."),
    ("runtime_abi_mismatch", "Context binary (2.9.1) is newer than the current SDK (2.8.0)."),
    ("bad_model_file", "ERROR: Constant buffer 12 specified an out of range offset."),
    ("bad_model_file", "Check failed: Run() is OK (INVALID_ARGUMENT: Unsupported or unknown file format.)"),
    ("missing_input", "Check failed: Run() is OK (INTERNAL: open() failed: /data/local/tmp/m.litertlm)"),
    ("cpu_fallback", "ERROR: Some ops are not accelerated. Add kLiteRtHwAcceleratorCpu to the set."),
    # QNN and Genie
    (
        "runtime_abi_mismatch",
        " <E> Stub lib id mismatch: expected (v2.9.0), detected (v2.8.0)\n <E> Failed to load skel",
    ),
    ("runtime_abi_mismatch", " <E> Using newer context binary on old SDK"),
    ("runtime_abi_mismatch", " <E> Request feature arch with value 81 unsupported"),
    ("dsp_load_failed", " <E> Transport layer setup failed: 14001"),
    ("out_of_memory", '[ERROR] "Could not create context from binary for context index = 3 : err 1002"'),
    ("missing_input", '[ERROR] "NSPModel: Can\'t access model file : part_2.bin"\nFailed to create the dialog.'),
]
# Programs can survive these lines, so they only explain a failure that another line shows.
HINTS = [
    ("unsupported_op", "ERROR: NN API returned error ANEURALNETWORKS_BAD_DATA at line 77 while adding operation."),
    ("unsupported_op", "ERROR: TfLiteGpuDelegate Init: ADD: 2x9x1x1 cannot be reduced to linear."),
    ("unsupported_op", " <E> prepare.cc:9:ERROR:could not create op: q::Sign"),
    ("no_device", "ERROR: Could not find the specified NNAPI accelerator: npu9. Must be one of: {a,b}."),
    (
        "no_device",
        "Can not open OpenCL library on this device - x\nFalling back to OpenGL\nInit: OpenGL-based API disabled",
    ),
    ("no_device", "UNKNOWN: Can not find OpenCL library on this device"),
    ("dsp_load_failed", "WARNING: Failed to fetch Hexagon NN version. Check the libraries."),
    ("no_device", " <E> No Snapdragon SOC detected"),
    ("missing_library", 'dlopen failed: library "libQnnHtp.so" not found'),
    ("missing_library", "ERROR: Unable to load external delegate from : libmine.so (not found)"),
    ("dsp_load_failed", 'dlopen failed: library "libcdsprpc.so" not found: needed by libStub.so'),
    ("out_of_memory", " <E> Failed to map weights buffer to device!"),
    ("out_of_memory", "vkAllocateMemory gave VK_ERROR_OUT_OF_DEVICE_MEMORY"),
    ("gpu_feature_missing", "vkCreateDevice gave VK_ERROR_FEATURE_NOT_PRESENT"),
]
VAGUE = [
    ("crash", "adsprpc:dsp: CDSP:driver.c:5:0x1:1: #### Process on cDSP CRASHED!!! ####", "DSP's side"),
    ("crash", "ggml_opencl: clEnqueueNDRangeKernel(q, k) error -54 at cl.cpp:31\nAborted", "OpenCL call"),
    ("crash", "ggml_vulkan: Compute pipeline creation failed for add_f32\nAborted", "shader"),
    ("crash", '[ERROR] "Failed to execute graph. Error 6001"', "when it ran"),
    ("crash", "Bad system call", "tombstone"),
    ("load_failed", "Could not create context from binary for context index = 1 : err 5005", "does not name"),
    ("load_failed", "Unknown QnnHtp config key: colour\nFailed to create the dialog config.", "does not know the key"),
    ("load_failed", "ERROR: Failed to allocate tensors!", "does not name"),
    (
        "load_failed",
        "NN API returned error ANEURALNETWORKS_OP_FAILED at line 9.\nBenchmarking failed.",
        "does not name",
    ),
    (
        "crash",
        "Can not open OpenCL library on this device\nFalling back to OpenGL\nInitialized OpenGL-based API.\n"
        "WARNING: Attempting to use a delegate that only supports static-sized tensors with a graph.\nAborted",
        "tombstone",
    ),
]
HARMLESS = [
    "ggml-hex: failed to get URI for session 0 : error 0x14. Falling back to single session URI: file:///x",
    "ggml_vulkan: Failed to allocate pinned memory (vk::Device::allocateMemory: ErrorOutOfDeviceMemory)",
    "2. Status: Killed",
    LOW_MEMORY,
    "ERROR: Following operations are not supported by GPU delegate:\nUNPACK: Operation is not supported.",
    "WARNING: NPU accelerator could not be loaded and registered: kLiteRtStatusErrorNotFound.",
    "Qnn System library version 1.9.0 is used. The version LiteRT using is 1.8.0.",
    'dlopen failed: library "libOpenCL-pixel.so" not found\n<E> Failed to set powerConfig with error 0x32ce',
    "tensor 'token_embd.weight' cannot be used with preferred buffer type CPU_REPACK, using CPU instead",
    "The knight was Killed by a dragon. A Segmentation fault is a kind of crash; it was Aborted early.",
    "failed to allocate buffer of size 9, trying a smaller one\n" + timings(),
    "ggml-hex: new session: HTP0 : uri file:///libggml-htp-v79.so?htp_iface_skel_handle_invoke handle 0x14",
    "ggml-hex: failed to enable profiling: 0x00000014\nggml-hex: failed to enable fastrpc QOS mode: 0x00000014",
    "ggml_opencl: transient compile failure (err=-6) building add",
    "Context binary (2.8.0) is older than the current SDK (2.9.1).\nFailed to load model from cache: none",
    "rpc.c:14: Error 0x80000414: remote_handle64_invoke failed for handle 0x1, method 3 on domain 3",
    " <E> Failed to validate op add_1 with error 0xc26\n <E> fastrpc memory failed to unmap for fd: 9",
]


def figures(log):
    return [(figure.name, figure.value) for figure in log.figures]


def with_prefix(prefix, text):
    return "".join(f"{prefix}{line}\r\n" for line in text.splitlines())


def offload(*streams):
    return [(e.backend, e.delegated, e.total, e.partitions, e.subgraph) for e in read(*streams).offload]


@pytest.mark.parametrize(("text", "expected"), FIGURES, ids=range(len(FIGURES)))
def test_figures_are_the_same_under_any_prefix_and_count_once_if_logcat_repeats_them(text, expected):
    for prefix in PREFIXES:
        assert figures(read(with_prefix(prefix, text))) == expected, prefix
    assert figures(read(text, with_prefix(PREFIXES[1], text))) == expected


def test_a_repeated_run_counts_twice_and_a_sweeps_rows_stay_apart():
    assert len(read(LATENCY, LATENCY).figures) == 4
    assert list(read("| tg8 | 1.0 ± 0 |\n| tg8 @ d16 | 2.0 ± 0 |\n| tg8 | 3.0 ± 0 |").rows) == [
        "tg8",
        "tg8@d16",
        "tg8#2",
    ]


@pytest.mark.parametrize(("kind", "text"), FAILURES)
def test_the_most_specific_cause_wins_with_its_line(kind, text):
    for streams in ([text], [ABORTED, text], [with_prefix(PREFIXES[1], text), ABORTED]):
        found = read(*streams).diagnosis()
        assert (found.kind, bool(found.advice)) == (kind, True)
        assert found.line.partition(" FAIL")[0] in text


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_harmless_lines_stay_harmless(text):
    assert read(text).diagnosis() is None


@pytest.mark.parametrize(("kind", "text"), HINTS)
def test_a_hint_explains_a_failure_and_makes_none(kind, text):
    assert read(text).diagnosis() is None
    assert read(text, "Benchmarking failed.").diagnosis().kind == kind


@pytest.mark.parametrize(("kind", "text", "advice"), VAGUE)
def test_a_line_that_names_no_cause_still_gets_fitting_advice(kind, text, advice):
    found = read(text).diagnosis()
    assert (found.kind, advice in found.advice) == (kind, True)


@pytest.mark.parametrize(
    "line",
    [
        "ggml-hex: failed to load libcdsprpc.so: not found",
        "ggml_opencl: could find any OpenCL devices.",
        "ggml_vulkan: Error: Vulkan 1.2 required.",
        "WARN: GPU acceleration is unsupported on this platform.",
        "Could not create Hexagon delegate: platform may not support delegate",
    ],
)
def test_a_run_that_finishes_without_its_accelerator_fell_back(line):
    log = read(line, timings())
    assert (log.diagnosis(), log.fallback, log.cpu_only) == (None, line, True)


def test_genie_is_not_on_the_npu_if_its_model_did_not_load():
    started = '[INFO]  "Using create From Binary"'
    assert [read(started, end).offload[0].extent for end in ("", "Failure to initialize model")] == ["all", "none"]


PLUGIN = """
from workers.runtimes import *
from workers.runtimes.built_in.genie import Genie

def reading(**methods):
    return type("Mine", (Genie,), {"log_reader": type("Reader", (LogReader,), methods)})

def partly(self, text):
    yield LoggedMetric("half", 1.0)
    raise KeyError("lost")

start, feed, finish = reading(__init__=lambda _: 1 / 0), reading(feed=partly), reading(finish=lambda _: None)
junk = reading(feed=lambda *_: [LoggedMetric(7, 1.0)])
regex = type("Mine", (Genie,), {"signatures": [Signature("crash", "oops(")]})
fallback = type("Mine", (Genie,), {"fallbacks": ["*gone"]})
everything = type("Mine", (Genie,), {"signatures": [Signature("crash", "oops|", weight="fatal")]})
text = type("Mine", (Genie,), {"fallbacks": "gone"})
"""


def test_broken_plugins_are_named_and_spoil_no_other_reading(tmp_path, monkeypatch):
    readers, patterns = ["start", "feed", "finish", "junk"], ["regex", "fallback", "everything", "text"]
    (about := tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine.py").write_text(PLUGIN)
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    entries = "".join(f"{name} = mine:{name}\n" for name in readers + patterns)
    (about / "entry_points.txt").write_text(f"[phonerack.runtimes]\n{entries}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "log").write_text("Token Generation Rate: 12.5 toks/sec\n")
    done = phonerack("explain", tmp_path / "log", "--json", command=COMMAND)
    found = json.loads(done.stdout)
    assert found["metrics"] == [{"name": "decode_tps", "value": 12.5, "case": None}]
    assert (done.returncode, found["failure"], found["fallback"], found["complete"]) == (0, None, None, False)
    assert "Traceback" not in done.stderr and done.stderr.count("mine.Reader failed") == len(readers)
    assert all(f"(mine:{name}) cannot be loaded" in done.stderr for name in patterns)


def test_a_runtime_hears_of_an_error_in_its_own_reader():
    class Mine(LogFormat):
        log_reader = type("Reader", (LogReader,), {"feed": lambda *_: 1 / 0})

    with pytest.raises(ZeroDivisionError):
        Log.of("text", tools=[Mine()])


def test_vague_failures_are_not_given_a_cause():
    assert [read(text).diagnosis().kind for text in (ABORTED, "Killed", "failed to load model")] == [
        "crash",
        "killed",
        "load_failed",
    ]


def test_a_tombstone_names_the_feature_of_its_instruction():
    found = read("F DEBUG : signal 4 (SIGILL), code 1 (ILL_ILLOPC), fault addr 0x70 (*pc=0x4e82a420)").diagnosis()
    assert found.advice.startswith("The instruction needs i8mm.")


@pytest.mark.parametrize(
    ("log", "expected", "cpu_only"),
    [
        (load(10, CPU_Mapped=60, Vulkan0=40), [("vulkan", 10, 25, None, None)], False),
        (load(25, CPU=0, HTP0=0) + load(20, CPU=200, HTP0=500), [("hexagon", 20, 25, None, None)], False),
        (load(25, CPU_Mapped=80, Vulkan_Host=5), [("gpu", 0, 25, None, None)], True),
        (
            load(5, 3, OpenCL=1) + load(9, 3, OpenCL=2),
            [("opencl", 5, 25, None, None), ("opencl", 9, 25, None, None)],
            False,
        ),
        (load(None, CPU_REPACK=80), [], True),
        (
            "ggml_vulkan: Found 1\n" + load(25, CPU=3, **{"Adreno (TM) 619": 57}),
            [("vulkan", 25, 25, None, None)],
            False,
        ),
        ("ggml_opencl: selected platform: 'ARM'\nggml_opencl: drop unsupported device.", [], True),
        ("warning: no usable GPU found", [], True),
        ("ggml_vulkan: No devices found.\nggml_opencl: selected platform: 'Q'", [], False),
        ("", [], False),
    ],
)
def test_llama_layers_are_believed_only_with_their_buffers(log, expected, cpu_only):
    assert (offload(log), read(log).cpu_only) == (expected, cpu_only)


def test_weights_are_by_backend_and_leave_out_other_buffers():
    other = (
        "llama_kv_cache: HTP0 KV buffer size = 99.00 MiB\nsched_reserve: graph splits = 35 (with bs=256), 3 (with bs=1)"
    )
    [entry] = read(load(25, CPU=1, HTP0=1, **{"HTP1-REPACK": 2}), other).offload
    assert (entry.weight_bytes, entry.splits, entry.batch_splits) == ({"cpu": 1 << 20, "hexagon": 3 << 20}, 3, 35)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("graph: nodes = 500, splits = 35, input objects = 5", (35, 35)),
        ("graph (pp bs=512, tg bs=1): nodes = 500 / 480, splits = 35 / 3, input objects = 5", (3, 35)),
        ("graph splits = 2\nwarmup: graph splits = 55, nodes = 860", (2, 2)),
    ],
)
def test_other_wordings_of_splits(line, expected):
    [entry] = read(load(25, OpenCL=1), line).offload
    assert (entry.splits, entry.batch_splits) == expected


def test_litert_wordings_of_one_event_count_once_and_subgraphs_stay_apart():
    qnn = "INFO: TfLiteQnnDelegate delegate: 7 nodes delegated out of 49 nodes with 2 partitions.\n"
    both = qnn + replacing(7, 49, "TfLiteQnnDelegate") + replacing(40, 44, "TfLiteXNNPackDelegate")
    assert offload(both, with_prefix(PREFIXES[1], both)) == [("qnn", 7, 49, 2, None), ("xnnpack", 40, 44, 5, None)]
    assert read(both).offload[1].share_text == "40 of 49 nodes (81.6%)"
    alike = "".join(replacing(9, 9, "LITERT_CL", f"subgraph {n} (x)") for n in (1, 2))
    assert offload(alike) == [("gpu", 9, 9, 5, 1), ("gpu", 9, 9, 5, 2)]
    assert offload("No operations will run on the GPU, and all 30 operations will run on the CPU.") == [
        ("gpu", 0, 30, None, None)
    ]


def test_counts_are_no_proof_if_the_delegate_then_gave_up():
    assert not read(ON_THE_NPU).cpu_only
    compiling = "Partitioned subgraph<0>, selected 9 ops, from a total of 9 ops. resulted in 1 partitions."
    assert read(compiling, "Failed to apply compiler plugins").cpu_only
    undone, graphs = (
        "Restored original execution plan after delegate application failure.",
        ("subgraph 0", "subgraph 1"),
    )
    assert read(*(replacing(9, 9, "LITERT_CL", graph) for graph in graphs), undone).cpu_only
    assert not read(replacing(9, 9, "LITERT_CL"), "Loaded model other.tflite", undone).cpu_only
    assert read(ON_THE_NPU, "No usable Dispatch runtime found").cpu_only
    assert read(
        replacing(9, 9, "TfLiteGpuDelegateV2"), "Restored original execution plan after delegate application failure."
    ).cpu_only


def test_each_model_keeps_its_name():
    log = read(*(f"Loaded model /data/{name}.tflite\n{replacing(9, 9, 'LITERT_CL')}" for name in "ab"))
    assert [entry.model for entry in log.offload] == ["a.tflite", "b.tflite"]


EVERYTHING = "\n".join([*(text for text, _ in FIGURES), load(3, 2, OpenCL=1), ON_THE_NPU, FAILURES[0][1]])


@settings(max_examples=25)
@given(st.integers(0, len(EVERYTHING)))
def test_where_a_block_ends_changes_nothing(at):
    whole = read(EVERYTHING)
    shifted = Log(
        ["-" * (blocks._BLOCK - at - 900) + "\n" + "-\n" * 450, EVERYTHING, "\n" * 20_000],
        list(installed_runtimes().values()),
    )
    assert (shifted.figures, shifted.offload, shifted.diagnosis()) == (whole.figures, whole.offload, whole.diagnosis())


@given(st.integers(0, len(EVERYTHING)), st.integers(0, 30), st.text('09e.-{}"\n\0é', max_size=9) | st.just("9" * 5000))
def test_garbled_logs_give_finite_figures(at, removed, junk):
    log = read(EVERYTHING[:at] + junk + EVERYTHING[at + removed :])
    json.dumps([figures(log), [entry.share_text for entry in log.offload]], allow_nan=False)
    assert log.figures


@given(st.integers())
def test_random_bytes_are_refused(seed):
    with pytest.raises(UsageError, match="not a text log"):
        list(blocks.decoded(io.BytesIO(b"\0" + random.Random(seed).randbytes(4000)), "f"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_words_never_rule_out_a_pattern_that_matches():
    parts = [*"aab?*+|()[]^. ", "ab", "{0,2}", "(?:", "(?!", "(?i)", "(?x)", r"\b", r"\x61", r"\(", r"\]", r"\\", "é"]
    rng, ruled_out = random.Random(1), 0
    for _ in range(5000):
        with suppress(re.error):
            pattern = re.compile("".join(rng.choices(parts, k=rng.randint(1, 7))))
            for text in ("".join(rng.choices("aabbA (]|\\é", k=rng.randint(0, 5))) for _ in range(8)):
                if not Words(text).allow(pattern):
                    ruled_out += 1
                    assert not pattern.search(text), (pattern, text)
    assert ruled_out > 1000


def test_only_so_many_findings_are_kept():
    log = read((LATENCY + replacing(1, 2, "X") + load(1, OpenCL=1)) * (blocks.MOST_FINDINGS + 9))
    assert (len(log.figures), len(log.offload), log.is_cut) == (blocks.MOST_FINDINGS, 2 * blocks.MOST_FINDINGS, True)


@pytest.mark.parametrize("start", ["\0\n", "\0" * 8 + "\n", "a\0\n", "你好" * 50_000 + "\n"], ids=len)
def test_a_log_may_start_with_a_nul_or_have_almost_no_ascii(start):
    saved = io.BytesIO((start + timings()).encode())
    assert figures(Log(blocks.decoded(saved, "f"))) == figures(read(timings()))


def test_utf_16_without_a_bom_is_refused_with_advice():
    with pytest.raises(UsageError, match="save it as UTF-8"):
        list(blocks.decoded(io.BytesIO(timings().encode("utf-16-le")), "f"))


@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "cp1252"), *(("\ufeff", one) for one in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_logs_as_windows_saves_them(bom, encoding):
    saved = io.BytesIO(f"{bom}| pp8 | 5.00 ± 0.10 |\n{timings()}".replace("\n", "\r\n").encode(encoding))
    assert [value for _, value in figures(Log(blocks.decoded(saved, "f")))] == [5, 210.5, 80, 25]


def test_hexagons_lines_may_start_with_the_devices_name():
    started = "ggml_opencl: drop unsupported device\nggml-hex: HTP0:1 new session : session-id 1 domain-id 3"
    assert read(started).fallback is None
    offloaded = "using device HTP0:1 (Hexagon)\nload_tensors: offloaded 3/3 layers to GPU"
    assert read(offloaded).offload[0].backend == "hexagon"
    failed = read("ggml-hex: HTP0 failed to open session : uri file:///libggml-htp-v79.so error 0x1")
    assert (failed.diagnosis(failed=True).kind, failed.cpu_only) == ("dsp_load_failed", True)


@pytest.mark.slow
def test_the_command(tmp_path):
    (tmp_path / "log").write_text(load(25, 2, CPU=1, Vulkan0=3) + "\x1b]0;title\a[bold]ErrorDeviceLost")
    found = json.loads(phonerack("explain", tmp_path / "log", "--json", command=COMMAND).stdout)
    assert (found["failure"], found["metrics"], found["offload"][0]["backend"]) == ("gpu_device_lost", [], "vulkan")
    shown = phonerack("explain", tmp_path / "log").stdout
    assert "25 of 25 layers" in shown and "[bold]ErrorDeviceLost" in shown and "\a" not in shown
    (tmp_path / "model").write_bytes(artifacts.gguf_model())
    for name, cause in {"model": "`phonerack inspect` reads", "absent": "No such file"}.items():
        done = phonerack("explain", tmp_path / name)
        assert (done.returncode, cause in done.stderr) == (2, True)
