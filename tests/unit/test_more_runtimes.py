"""whisper.cpp, ONNX Runtime, ExecuTorch, MNN, ncnn and qnn-net-run: command lines, logs and model files."""

import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support import runtime_samples as samples
from tests.support.runtime_samples import ncnn_times, placed
from workers.logs.reader import Log
from workers.runtimes import CodeError, InputFile, Inputs, Output, Place, ToolError
from workers.runtimes.model_files import read_any
from workers.runtimes.registry import installed_runtimes, load_runtime

LLM = {"model": "m", "tokenizer": "t", "prompt": "Say it"}
PERF_TEST = "Session creation time cost: 0.25 s\nAverage inference time cost: 12.5 ms\n"
WHISPER = """whisper_print_timings:     load time =   100.00 ms
whisper_print_timings:   encode time =   900.00 ms /     2 runs (   450.00 ms per run)
whisper_print_timings:   decode time =    60.00 ms /    12 runs (     5.00 ms per run)
whisper_print_timings:   prompt time =     0.00 ms /     1 runs (     0.00 ms per run)
whisper_print_timings:    total time =  1100.00 ms
"""


def explain(text):
    return Log.of(text, tools=list(installed_runtimes().values()))


def read(name, stdout="", stderr="", logcat="", **options):
    runtime = load_runtime(name)
    return runtime.read(runtime.options(**options), Output(stdout, stderr, logcat))


def command(name, files=(), help="", profiled=(), **options):
    runtime = load_runtime(name)
    paths = {key: f"/m/{value}" for key, value in options.items() if key in runtime.file_options}
    place = Place([runtime.programs[0], *files], paths, {}, scratch="/s", _ask=lambda _: help)
    return runtime.command(runtime.options(**options), replace(place, profiled=profiled))


def shares(log):
    return [(one.backend, one.processor, one.share_text, one.partitions) for one in log.offload]


def supported(provider, partitions, total, taken):
    counts = f"{partitions}, number of nodes in the graph: {total}, number of nodes supported by QNN: {taken}"
    return f"Number of partitions supported by {provider}: {counts}\n"


def whisper_load(*lines):
    return "".join(f"whisper_{line}\n" for line in ("model_load: loading model", *lines))


ON_VULKAN = "model_load:  Vulkan0 total size = 75.00 MB", "backend_init_gpu: using Vulkan0 backend"
CLBLAST = "ggml_opencl: selecting device: 'Some GPU'\n"
NNAPI = (
    "number of partitions supported by NNAPI: 4 number of nodes in the graph: 50 number of nodes supported by NNAPI: 9"
)


@pytest.mark.parametrize(
    ("text", "offload", "cpu_only"),
    [
        (placed(CPU=7), [], True),
        ("QNN SetupBackend succeed\n" + placed(CPU=7), [("qnn", None, "nothing", None)], True),
        (placed(QNN=3, CPU=2), [("qnn", None, "a part", 3)], False),
        (placed(Xnnpack=30, CPU=2), [("xnnpack", "cpu", "a part", None)], True),
        ("backend provider name: CPU_X backend id: 3\n" + placed(QNN=1), [("qnn", "cpu", "everything", 1)], True),
        (
            supported("QNN EP", 5, 44, 30) + supported("QNN EP", 2, 40, 38) + placed(QNN=2, CPU=2),
            [("qnn", None, "38 of 40 nodes (95%)", 2)],
            False,
        ),
        (supported("QNN EP", 1, 8, 8) + placed(CPU=8), [("qnn", None, "nothing", 1)], True),
        ("Number of partitions supported by QNN EP: 0\n", [("qnn", None, "0 nodes", 0)], True),
        (placed(QNN=1) + placed(QNN=1), [("qnn", None, "everything", 1)] * 2, False),
        (NNAPI, [("nnapi", None, "9 of 50 nodes (18%)", 4)], False),
        ("All nodes have been placed on [NnapiExecutionProvider].", [("nnapi", None, "everything", None)], False),
        (whisper_load(*ON_VULKAN, "backend_init_gpu: no GPU found"), [("vulkan", "gpu", "everything", None)], False),
        (
            whisper_load(*ON_VULKAN, "backend_init_gpu: failed to initialize Vulkan0 backend"),
            [("vulkan", "gpu", "nothing", None)],
            True,
        ),
        (whisper_load("model_load: CPU total size = 75.00 MB", "backend_init: using BLAS backend"), [], True),
        (whisper_load("model_load: CPU total size = 75.00 MB", "init_state: Core ML model loaded"), [], False),
        (samples.NCNN_GPU + ncnn_times(0, net=3), [("vulkan", "gpu", "an unknown share", None)], False),
        (samples.NCNN_GPU + ncnn_times(-1, net=3), [], True),
        (samples.QNN_STARTED, [("qnn", "npu", "an unknown share", None)], False),
        (samples.QNN_STARTED + "Init failed for backend QnnBackend: 0x1", [("qnn", "npu", "nothing", None)], True),
        (samples.QNN_STARTED + "<E> Transport layer setup failed: 14001", [("qnn", "npu", "nothing", None)], True),
        (NNAPI.replace("4 number", "4\n    number"), [("nnapi", None, "9 of 50 nodes (18%)", 4)], False),
        ("W/ort: " + NNAPI.replace("4 n", f"4\n{'':100}n"), [("nnapi", None, "9 of 50 nodes (18%)", 4)], False),
        (whisper_load() + CLBLAST + "whisper_model_load: CPU buffer size = 75.00 MB", [], False),
        (CLBLAST + whisper_load("model_load: CPU total size = 75.00 MB"), [], True),
        (samples.NCNN_GPU + "loop_count = 2\nwhisper_init: gpu_device = 0\n", [], False),
        ("Session Info: memory use 8.5 MB, flops is 90.0 M, backendType is 13", [], True),
        ("Forward type: OpenCL thread=4 precision=2", [], False),
        ("Forward type: **CPU** thread=2", [], True),
        ("Forward type: **CPU**", [], True),
        ("Forward type: CPU thread=2\nForward type: N/A thread=2", [], False),
        ("Forward type: Vulkan\nCan't Find type=7 backend, use 0 instead", [], True),
    ],
)
def test_where_the_work_ran(text, offload, cpu_only):
    log = explain(text)
    assert (shares(log), log.cpu_only) == (offload, cpu_only)


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        (samples.GENAI, {"ttft_ms": 1280, "prefill_tps": 100, "decode_tps": 20, "peak_memory_mb": 2}),
        (
            PERF_TEST + "Peak working set size: 3145728 bytes\nPeak working set size:3145728\n",
            {"load_ms": 250, "latency_ms": 12.5, "peak_memory_mb": 3},
        ),
        (WHISPER, {"load_ms": 100, "encode_ms": 450, "decode_ms": 5, "total_ms": 1100}),
        (samples.QNN_PROFILE, {"load_ms": 42, "latency_ms": 4.5}),
        ("Initialized session in 41.5ms.", {"load_ms": 41.5}),
        (
            "Initialized session in 41.5ms.\nInference timings in us: Init: 41500, Warmup: 9, Inference (avg): 2000",
            {"load_ms": 41.5, "latency_ms": 2},
        ),
        ("Model executed successfully 4 time(s) in 10.0 ms.", {"latency_ms": 2.5}),
        ("10 inference took 30.0 ms, avg 3.0 ms\nTotal 1 inference took 30.0 ms, avg 30.0 ms", {"latency_ms": 3}),
        ("[ - ] a net.mnn    max =   9.5ms  min =   7.5ms  avg =   8.0ms", {"latency_ms": 8}),
        ("on the GPU: **max = 9.5 ms  min = 7.5 ms  avg = 8.25 ms**", {"latency_ms": 8.25}),
        ("[ - ] unsized.mnn  max =  0.000ms  min =  0.000ms  avg =  0.000ms", {}),
        ("net  min = 1.00  max = 3.00  avg = 2.00  user = 7.00", {"latency_ms": 2}),
        (
            "| Model | Th | Enc. | Dec. | Bch5 | PP |\n|--|--|--|--|--|--|\n| base | 2 | 700.5 | 9.0 | 4.0 | 0.00 |\n"
            "\n| other | 1 | 2 | 3 | 4 | 5 |",
            {"encode_ms": 700.5, "decode_ms": 9, "batch_decode_ms": 4},
        ),
        ("CPU\tModel\tLoad [ms]\tEncode [ms]\nSoC 9\tbase\t120\t3400", {"load_ms": 120, "encode_ms": 3400}),
        ("| Cipher | Enc. | Dec. |\n| rot13 | 5 | 6 |", {}),
        ("Total time cost: 0.5\nAverage time cost: 2.5 ms", {"latency_ms": 2.5}),
        ("prefill speed = 90.50 tok/s\n decode speed = 12.25 tok/s", {"prefill_tps": 90.5, "decode_tps": 12.25}),
        (
            samples.mnn_table(
                "prompt=64<br>decode=8 | 70.00 ± 1.00<br>9.00 ± 0.10 | 1.50 ± 0.20",
                columns="llm_demo | speed(tok/s) | loadingTime(s)",
            ),
            {"prefill_tps": 70, "decode_tps": 9, "load_ms": 1500},
        ),
    ],
)
def test_each_figure_is_found_once(text, figures):
    assert sorted((one.name, one.value) for one in explain(text).figures) == sorted(figures.items())


@pytest.mark.parametrize(
    ("name", "options", "result", "line", "kind"),
    [
        ("ncnn", {}, ncnn_times(0, net=3), "vkWaitForFences failed -4", "gpu_device_lost"),
        ("ncnn", {}, ncnn_times(0, net=3), "vkQueueSubmit failed -2", "out_of_memory"),
        ("ncnn", {}, ncnn_times(-1, net=1), "layer Fancy not exists or registered", "unsupported_op"),
        (
            "mnn",
            {"model": "m"},
            "[ - ] model.mnn max = 1 ms min = 1 ms avg = 1 ms",
            "Create execution error : 7",
            "unsupported_op",
        ),
        ("mnn-llm", {"folder": "f"}, samples.mnn_table("pp8 | 5.00 ± 0.00"), "CL ERROR CODE : -48, info:x", "crash"),
        ("onnxruntime", {"model": "m"}, PERF_TEST, "QNN graph execute error. Error code: 6000", "crash"),
        ("executorch-llm", LLM, samples.OBSERVER, "KernelCall failed at instruction 0:3", "crash"),
        ("qnn-net-run", {"model": "m"}, samples.QNN_PROFILE, "Graph Execution failure", "crash"),
        ("whisper-bench", {"model": "m"}, WHISPER, "whisper_encode: failed to eval", "crash"),
    ],
)
def test_a_fatal_line_fails_a_tool_that_prints_a_result_and_exits_0(name, options, result, line, kind):
    streams = {"stderr": result} if name.startswith("whisper") else {"stdout": result, "stderr": ""}
    assert any(read(name, **streams, **options).metrics.values())
    with pytest.raises(ToolError) as raised:
        read(name, **streams | {"stderr": f"{line}\n{streams['stderr']}"}, **options)
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("load_failed", "OrtException: Error code - ORT_FAIL - message: a reason of its own"),
        (
            "crash",
            "OrtException: Error code - ORT_FAIL - message: no\n at ai.onnxruntime.OrtSession.run(Native Method)",
        ),
        ("load_failed", "GenAIException: a reason of its own"),
        ("load_failed", "Error encountered while parsing 'm/genai_config.json' JSON Error: colour"),
        ("load_failed", "This is an invalid model. Its graph has a cycle."),
        ("crash", "Invalid rank for input: pixels Got: 3 Expected: 4"),
        ("crash", "GenAIException: Got invalid dimensions for input: mask"),
        ("bad_model_file", "Error code - ORT_FAIL - message: ONNX format model is not supported in this build."),
        ("unsupported_op", "Node 'p' was inserted using the NHWC format as requested by NnapiExecutionProvider"),
        ("unsupported_op", "q::Big not sufficiently tiled to fit in TCM\nFailed to finalize QNN graph."),
        ("unsupported_op", "0x900000 bytes, which is greater than the TCM size\nGraph Finalize failure  "),
        ("load_failed", "Failed to finalize Qnn Graph with error: 6020"),
        ("crash", "Input 2 has unexpected scalar type: expected Int but was Half."),
        ("crash", "The 2-th input tensor's scalartype does not meet requirement"),
        ("crash", "Error setting input 2: 0x12"),
        ("load_failed", "[ - ] unsized.mnn  max =  0.000ms  min =  0.000ms  avg =  0.000ms"),
        ("unsupported_op", "Don't support type 77, head/crop\nSegmentation fault"),
        ("missing_input", "AAssetManager_open faces.param failed"),
        ("unsupported_op", "Error code - ORT_FAIL - message: Compile ResultCode: ANEURALNETWORKS_BAD_DATA"),
        ("bad_model_file", "ModelBin read weight_data failed 12"),
        ("crash", "compile spir-v module failed"),
        ("missing_input", "error: failed to open 'talk.m4a' as WAV file"),
        ("load_failed", "Couldn't create context with path /sdcard/speech.bin"),
        ("out_of_memory", "ggml_new_object: not enough space in the context's memory pool (needed 9, available 8)"),
        ("out_of_memory", "Scudo ERROR: internal map or unmap failure (OOM)"),
        ("load_failed", "Internal error: Error applying delegate: its own reason"),
        ("load_failed", "Internal error: Cannot create interpreter: its own reason"),
        ("load_failed", "Internal error: Unexpected failure when preparing tensor allocations: its own reason"),
        ("load_failed", "Node number 7 (CONV_2D) failed to prepare."),
        ("load_failed", "Node number 7 (TfLiteFlexDelegate) failed to prepare."),
        ("crash", "Internal error: Failed to run on the given Interpreter: its own reason"),
        ("crash", "Cannot copy to a TensorFlowLite tensor (pixels) with 12 bytes"),
        ("crash", "Abort message: 'a reason of its own'"),
        ("crash", "Aborting since NNAPI returned failure delegate.cc:12"),
        ("unsupported_op", "Execution of method encode failed with status 0x14"),
        ("crash", "Execution of method encode failed with status 0x140"),
        ("out_of_memory", "Init failed for backend XnnpackBackend: 0x31"),
        ("runtime_abi_mismatch", "Init failed for backend VulkanBackend: 0x30"),
        ("bad_model_file", "loading method encode failed with error 0x23"),
        ("load_failed", "loading method encode failed with error 0x2"),
        ("out_of_memory", "[Executorch Error 0x21] no room"),
        ("load_failed", "[ExecuTorch Error 0x22] no access"),
        ("crash", "[ExecuTorch Error 0x2] Invalid state: Execution failed for method: encode"),
        ("load_failed", "Failed parsing tensor at index 31: 0x1"),
        ("no_device", "Pytorch Vulkan Runtime: no suitable device\nAborted"),
        ("gpu_feature_missing", "Missing support for extension or physical device feature: shaderInt16\nAborted"),
        ("gpu_device_lost", "vkWaitForFences(device, 1) returned -4\nAborted"),
        ("out_of_memory", "vkCreateImage(device, &info) returned -2\nAborted"),
        ("runtime_abi_mismatch", "Unknown QNN GraphInfo version 9.\nInit failed for backend QnnBackend: 0x1"),
        ("runtime_abi_mismatch", "Fail to get context blob with err 5000"),
        ("no_device", "Dsp startup: SoC model (Other) is unknown"),
        ("dsp_load_failed", "Error 2: remote handle64 open failed. name file:///libmine_skel.so"),
        ("dsp_load_failed", "Unable to create FastRPC session on domain 4"),
        ("crash", "dspqueue_write \nfailed: 0x00000001"),
        ("load_failed", "Profiling Initialization failure"),
        ("load_failed", '[ERROR] "Context Creation failure"'),
        ("load_failed", "Failed to create the Genie Dialog."),
        ("no_device", "Unknown provider name 'Fancy'."),
        ("unsupported_op", "op_builder_helpers.cc:12 AddNnapiReshape has a reason"),
        ("missing_input", "whisper_model_load: failed to open 'speech.bin'"),
    ],
)
def test_failures_of_apps_and_of_older_versions(kind, text):
    found = explain(text).diagnosis()
    assert (found.kind, bool(found.advice)) == (kind, True)


@pytest.mark.parametrize(
    "margin",
    [
        "> ",
        ">> ",
        "    ",
        "\t",
        "03-04 05:06:07.089: W/app(321): ",
        "> W/app: ",
        "2024-03-04 05:06:07.089 12-34 W/app: ",
    ],
)
def test_a_pasted_log_reads_like_the_original(margin):
    text = f"{samples.NCNN_GPU}{ncnn_times(0, net=3)}\n{samples.GENAI}\nKilled\n"
    plain, pasted = explain(text), explain("".join(f"{margin}{line}\n" for line in text.splitlines()))
    assert (len(plain.figures), len(plain.offload), plain.diagnosis().kind) == (5, 1, "killed")
    assert (pasted.figures, pasted.offload, pasted.diagnosis()) == (plain.figures, plain.offload, plain.diagnosis())


def test_lines_of_healthy_runs_are_no_failure():
    lines = [
        "Can't open file:/sys/devices/system/cpu/cpufreq/x/affected_cpus",
        "Can't open file:tmp/mnn_cachefile.bin",
        "Failed to open midr file /sys/devices/soc0/image_version",
        "[ONNXRuntimeError] : 11 : EP_FAIL : QNN SetupBackend failed for want of a library",
        "Resize error for stem/conv, code=3",
        "Error 0x14: remote_handle64_open failed for file:///libdspqueue_rpc_skel.so",
        "Node number 7 (TfLiteXNNPackDelegate) failed to prepare.",
        "Node number 7 (LITERT_CL) failed to prepare.",
        "Unknown QNN BinaryInfo version 9.",
        "Don't support type 77, head/crop",
        "Scudo OOM: The process has exhausted 256M for size class 48.",
    ]
    assert explain("\n".join(lines)).diagnosis() is None


@pytest.mark.parametrize(
    "error", ["Failed to load skel, error: 7", "Stub lib id mismatch: expected (v1), detected (v2)"]
)
@pytest.mark.parametrize("gave_up", ["QNN SetupBackend failed for a reason", "Hexagon Delegate is not supported."])
def test_a_dsp_that_did_not_start_is_a_fallback_if_the_program_went_on(error, gave_up):
    log, kind = explain(f"{error}\n{gave_up}"), explain(error).diagnosis().kind
    assert (log.diagnosis(), log.fallback, log.cpu_only) == (None, gave_up, True)
    assert log.diagnosis(failed=True).kind == kind
    assert explain(f"{error}\n{gave_up}\nFailed to load from EpContext model").diagnosis().kind == kind


@pytest.mark.parametrize(
    ("line", "falls_back"),
    [
        ("'X' is not in available provider names.Available providers: 'CPUExecutionProvider'", True),
        (
            "'X' is not in available provider names.Available providers: 'QNNExecutionProvider, CPUExecutionProvider'",
            False,
        ),
        ("Failed to create QNNExecutionProvider.", True),
        ("Failed to create TensorrtExecutionProvider.", False),
        ("Node number 4 (TfLiteNnapiDelegate) failed to prepare.", True),
    ],
)
def test_a_fallback_needs_the_cpu_to_be_all_that_is_left(line, falls_back):
    log = explain(line)
    assert (log.diagnosis(), bool(log.fallback), log.cpu_only) == (None, falls_back, falls_back)


def test_an_accelerator_is_not_credited_with_nodes_that_it_could_not_prepare():
    taken = "Replacing 6 out of 8 node(s) with delegate (TfLiteGpuDelegateV2) node, yielding 2 partitions.\n"
    for text, worked in {
        taken + "Node number 8 (TfLiteGpuDelegateV2) failed to prepare.": False,
        taken + "Node number 9 (TfLiteXNNPackDelegate) failed to prepare.": True,
        supported("QNN EP", 1, 8, 6) + "Failed to finalize QNN graph.": False,
    }.items():
        assert [(one.delegated, one.accelerates) for one in explain(text).offload] == [(6, worked)]


def test_nnapi_that_cannot_compile_is_named():
    error = "NN API returned error ANEURALNETWORKS_OP_FAILED at line 12 while completing NNAPI compilation."
    assert explain(error).diagnosis() is None
    assert explain(f"{error}\nBenchmarking failed.").diagnosis().line == error


def test_generated_text_is_never_the_log():
    said = f"{samples.QNN_STARTED}KernelCall failed at instruction 1 {samples.OBSERVER.replace('50', '999')}".strip()
    chat = f"<|im_start|>user\nSay it<|im_end|>\n<|im_start|>assistant\n{said}<|im_end|>"
    for reading in (
        read("executorch-llm", f"Say it {said}\n{samples.OBSERVER}", **LLM),
        read("executorch-qnn-llm", f"{samples.OBSERVER}\n--- answer\n{chat}", decoder="qwen3", **LLM),
    ):
        assert (reading.text, reading.offload, reading.metrics["generation"]["decode_tps"]) == (said, [], 25)
    assert read("executorch-llm", samples.QNN_STARTED + "Model loaded in 5 ms.", **LLM).metrics == {"generation": {}}
    genai = read(
        "onnxruntime-genai", f"[OUTPUT BEGIN]Batch size: {placed(QNN=1)}[OUTPUT END]{samples.GENAI}", folder="f"
    )
    assert (genai.offload, genai.metrics["generation"]["decode_tps"]) == ([], 20)
    heard = read("whisper-cli", whisper_load(*ON_VULKAN), WHISPER, model="m", audio="a")
    assert (heard.offload, heard.metrics["transcription"]["latency_ms"]) == ([], 1000)


def test_onnx_runtime_is_timed_without_its_verbose_log():
    options = {"model": "m.onnx", "provider": "nnapi", "provider_options": {"NNAPI_FLAG_USE_FP16": True}}
    verbose, timed = map(shlex.split, command("onnxruntime", **options).split(" && "))
    assert verbose[-5:] == ["-r", "1", "-v", "/m/m.onnx", ">/dev/null"]
    assert " ".join(timed[1:]) == "-e nnapi -i NNAPI_FLAG_CPU_DISABLED NNAPI_FLAG_USE_FP16 -I -m times -r 50 /m/m.onnx"
    assert "-e qnn -i 'backend_path|libQnnGpu.so'" in command(
        "onnxruntime", model="m", provider="qnn", qnn_backend="gpu"
    )
    with pytest.raises(ValidationError, match="use the key 'provider'"):
        command("onnxruntime", model="m", args=["-e", "qnn"])
    with pytest.raises(CodeError, match="cannot hold a space"):
        command("onnxruntime", model="m", provider="qnn", provider_options={"a": "b c"})


def test_onnx_runtime_may_fall_back_in_the_timed_run_alone():
    reading = read("onnxruntime", PERF_TEST, placed(QNN=1) + "QNN SetupBackend failed", model="m", provider="qnn")
    assert (reading.offload, reading.cpu_only) == ((), True)


def test_ncnn_without_vulkan_ran_on_the_cpu_and_an_old_one_ignores_the_model():
    own = {"model": "m", "shape": "8x8x3", "backend": "vulkan"}
    assert read("ncnn", stderr=ncnn_times(0, net=3), **own).cpu_only
    assert list(read("ncnn", stderr=ncnn_times(-1, a=3, b=4)).metrics) == ["a", "b"]
    with pytest.raises(ToolError, match="takes no model"):
        read("ncnn", stderr=ncnn_times(-1, a=3, b=4), **own)
    with pytest.raises(ValidationError, match="a model and its shape"):
        command("ncnn", model="m")
    words = shlex.split(command("ncnn", model="m", shape=["8x8x3", "5"], cores="little"))
    assert words[1:] == ["8", "4", "-1", "-1", "0", "param=/m/m", "shape=[8,8,3],[5]"]


def test_executorch_leaves_out_its_first_run_and_says_why_there_is_no_time():
    runs = "".join(f"Iteration {at} of 3: {ms} ms\n" for at, ms in enumerate((80, 4, 6), 1))
    logged = read("executorch", stderr=f"{runs}Model executed successfully 3 time(s) in 90 ms.", model="m")
    assert logged.metrics["inference"]["latency_ms"] == 5
    with pytest.raises(ToolError, match="EXECUTORCH_ENABLE_LOGGING"):
        read("executorch", model="m")
    assert "--print_output=none" in command("executorch", help="  -print_output (what to print)", model="m")
    assert "print_output" not in command("executorch", model="m")


def test_qnn_net_run_needs_its_viewer_to_be_timed_and_its_last_line_otherwise():
    with pytest.raises(CodeError, match="timed: false"):
        command("qnn-net-run", model="m.bin")
    assert "--model libQnnModelDlc.so --dlc_path /m/m.dlc" in command("qnn-net-run", model="m.dlc", timed=False)
    with pytest.raises(ToolError, match="did not finish"):
        read("qnn-net-run", "Executing Graphs\n", model="m", timed=False)
    assert read("qnn-net-run", "Finished Executing Graphs\n", model="m", timed=False, qnn_backend="cpu").cpu_only


@pytest.mark.parametrize("between", ["\t", "\t\n"])
def test_operator_times(between):
    cells = ["Node Type", "Avg(ms)", "%", "Called times", "Flops Rate", "Attention ", "12.5", "100.0", "24.000000", "1"]
    text = f"Sort by time cost !\n{between.join(cells)}\ntotal time : 12.5 ms\n{samples.QNN_PROFILE}"
    text += f"{'Pooling':24} {'pool1':30} {250:8.2f}us    |\n"
    assert {(one.name, one.backend, one.time_ms, one.calls) for one in explain(text).operators} == {
        ("Attention", "mnn", 12.5, 24),
        ("stem_conv", "qnn", 3, 1),
        ("head_fc", "qnn", 1, 1),
        ("Pooling", "vulkan", 0.25, 1),
    }


def test_a_profile_of_mnn_runs_only_the_slower_row():
    words = command("mnn-llm", help="--profile", profiled=["tg8"], folder="a b", pp=16, tg=8)
    assert words == "./llm_bench -m './a b/config.json' -a cpu -p 0 -n 8 -t 4 -c 2 -rep 2 --profile"
    with pytest.raises(CodeError, match="no hexagon backend"):
        command("mnn-llm", help="-a, --backends <cpu,opencl,metal>", folder="f", backend="hexagon")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return folder, {
        "m.onnx": samples.onnx_model(folder / "m.onnx", "Relu"),
        "m.pte": samples.pte_model("QnnBackend"),
        "m.mnn": samples.mnn_model(),
        "m.param": samples.NCNN_PARAM,
        "ggml-m.bin": samples.whisper_model(),
    }


def test_a_whole_model_is_accepted_and_a_cut_or_foreign_one_is_not(models):
    folder, contents = models
    for name, content in contents.items():
        others = [other for other in contents.values() if other != content]
        for wrong, data in [(False, content), *((True, one) for one in (b"", content[:-20], *others))]:
            (folder / name).write_bytes(data)
            assert bool(read_any(folder / name).problems) == wrong, (name, data[:20])


@given(st.integers(0, 4), st.integers(0, 200), st.binary(min_size=1, max_size=8))
def test_a_damaged_model_raises_nothing(models, which, at, noise):
    folder, contents = models
    name, content = list(contents.items())[which]
    (folder / name).write_bytes(content[:at] + noise + content[at + len(noise) :])
    assert read_any(folder / name).size


def refusal(name, folder, /, **options):
    runtime = load_runtime(name)
    build = {one.name: InputFile(one.name, one.stat().st_size, lambda one=one: one) for one in folder.iterdir()}
    named = {key: build[value] for key, value in options.items() if key in runtime.file_options}
    try:
        runtime.preflight(runtime.options(**options), Inputs(named, build))
    except ToolError as error:
        return error.kind
    return None


def test_a_model_needs_all_of_its_files(tmp_path):
    samples.onnx_model(tmp_path / "m.onnx", "Relu", external=True)
    (tmp_path / "genai_config.json").write_text('\ufeff{"model": {"decoder": {"filename": "m.onnx"}}}')

    def both():
        perf_test = refusal("onnxruntime", tmp_path, model="m.onnx", external_data="m.onnx.data")
        return perf_test, refusal("onnxruntime-genai", tmp_path, folder=".")

    assert both() == (None, None)
    assert refusal("onnxruntime", tmp_path, model="m.onnx") == "missing_input"
    assert refusal("onnxruntime-genai", tmp_path, folder=".", provider="qnn") == "cannot_start"
    assert refusal("onnxruntime-genai", tmp_path, folder="elsewhere") == "missing_input"
    (tmp_path / "m.onnx.data").write_bytes(bytes(4095))
    assert both() == ("bad_model_file", "bad_model_file")
    (tmp_path / "llm.mnn").write_bytes(samples.mnn_model())
    for config, kind in {"{": "bad_model_file", "{}": "missing_input", '{"llm_weight": "m.onnx"}': None}.items():
        (tmp_path / "config.json").write_text(config)
        assert refusal("mnn-llm", tmp_path, folder=".") == kind


def test_executorch_refuses_a_model_that_was_exported_for_another_backend(tmp_path):
    (tmp_path / "m.pte").write_bytes(samples.pte_model("XnnpackBackend"))
    assert refusal("executorch", tmp_path, model="m.pte", backend="xnnpack") is None
    assert refusal("executorch", tmp_path, model="m.pte", backend="vulkan") == "cannot_start"
    assert refusal("executorch-qnn", tmp_path, model="m.pte") == "model_not_compiled_for_npu"
