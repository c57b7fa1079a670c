"""The examples of the runtimes that cannot run here, unchanged. Scripts stand in for the tools."""

import shutil
from pathlib import Path
from shlex import quote

import pytest

from tests.support import runtime_samples as samples
from tests.support.output import script
from tests.support.projects import Project

pytestmark = pytest.mark.slow


def say(text):
    return f"printf %s {quote(text)}"


def run(tmp_path, name, files, expect=0):
    """The cases of each suite."""
    project = Project(shutil.copytree(Path(__file__).parents[2] / "examples" / name, tmp_path / name))
    for path, content in files.items():
        (project.path / path).parent.mkdir(parents=True, exist_ok=True)
        (project.path / path).write_bytes(content)
        (project.path / path).chmod(0o755)
    return {job["suite"]: job["cases"] for job in project.run("--virtual", 1, expect=expect)["jobs"]}


def values(cases, metric):
    return [case["metrics"][metric]["value"] for case in cases if metric in case["metrics"]]


def test_onnxruntime_genai(tmp_path):
    verbose = f'[ ! "$ORTGENAI_ORT_VERBOSE_LOGGING" ] || log -t onnxruntime {quote(samples.placed(QNN=2).strip())}'
    files = {"prebuilt/model_benchmark": script('[ -f "$2/genai_config.json" ] || exit 1', verbose, say(samples.GENAI))}
    for provider, chosen in {"cpu": "[]", "qnn": '[{"QNN": {}}]'}.items():
        decoder = f'{{"filename": "m.onnx", "session_options": {{"provider_options": {chosen}}}}}'
        files[f"prebuilt/models/phi-{provider}/genai_config.json"] = f'{{"model": {{"decoder": {decoder}}}}}'.encode()
        files[f"prebuilt/models/phi-{provider}/m.onnx"] = samples.onnx_model(tmp_path / "m.onnx", "Relu")
    cases = run(tmp_path, "onnxruntime-genai", files)["generate"]
    assert values(cases, "decode_tps") == [20, 20]
    assert [[entry["backend"] for entry in case["offload"]] for case in cases] == [[], ["qnn"]]


def test_executorch(tmp_path):
    qnn, chat = f"{say(samples.QNN_STARTED)} >&2", "<|start_header_id|>user<|end_header_id|>\\n\\n%s<|eot_id|>"
    files = {
        f"models/{name}-{kind}.pte": samples.pte_model(f"{kind.title()}Backend")
        for name in ("mobilenet", "llama")
        for kind in ("xnnpack", "qnn")
    }
    files |= {
        "models/tokenizer.model": b"tokens",
        "prebuilt/executor_runner": script("log -t ExecuTorch 'Model executed successfully 51 time(s) in 102.0 ms.'"),
        "prebuilt/qnn_executor_runner": script(qnn, "echo '50 inferences took 75.0 ms, avg 1.5 ms' >&2"),
        "prebuilt/llama_main": script(say(f"The capital of France is Paris.\n{samples.OBSERVER}")),
        "prebuilt/qnn_llama_runner": script(
            'for word; do case "$word" in --output_path=*) out=${word#*=};; esac; done',
            f'[ ! "$out" ] || printf \'{chat}<|start_header_id|>assistant<|end_header_id|>Paris.\' "$word" >"$out"',
            qnn,
            say(samples.OBSERVER),
        ),
    }
    suites = run(tmp_path, "executorch", files)
    assert values(suites["vision"] + suites["vision-qnn"], "latency_ms") == [2, 1.5]
    assert values(suites["llama"] + suites["llama-qnn"], "decode_tps") == [25, 25]


def test_mnn(tmp_path):
    times = 'echo "[ - ] $(ls "$1")    max = 9.0 ms  min = 1.0 ms  avg = $((8 - $4)).0 ms"'
    files = {
        "models/mobilenet.mnn": samples.mnn_model(),
        "prebuilt/benchmark.out": script('[ -s "$1"/* ] || exit 1', times),
        "prebuilt/llm_bench": script(say(samples.mnn_table("pp256 | 300.50 ± 1.00", "tg64 | 40.25 ± 0.10"))),
    }
    for folder in ("prebuilt/models/qwen-int4", "prebuilt/models/qwen-int8"):
        files |= {f"{folder}/config.json": b"{}", f"{folder}/llm.mnn": samples.mnn_model()}
        files[f"{folder}/llm.mnn.weight"] = b"weights"
    suites = run(tmp_path, "mnn", files)
    assert values(suites["vision"], "latency_ms") == [8, 5]
    assert values(suites["generate"], "decode_tps") == [40.25, 40.25]


def test_ncnn(tmp_path):
    on_gpu, on_cpu = samples.NCNN_GPU + samples.ncnn_times(0, net=3), samples.NCNN_GPU + samples.ncnn_times(-1, net=7)
    tool = script('[ -s "${6#param=}" ] || exit 1', f'if [ "$4" = 0 ]; then {say(on_gpu)}; else {say(on_cpu)}; fi >&2')
    cases = run(tmp_path, "ncnn", {"models/net.param": samples.NCNN_PARAM, "prebuilt/benchncnn": tool})["backends"]
    assert values(cases, "latency_ms") == [7, 3]
    assert cases[1]["acceleration"]["accelerated"]


def test_qnn_net_run(tmp_path):
    files = {
        "models/net_sm8750.serialized.bin": b"a context",
        "prebuilt/input_list.txt": b"input.raw",
        "prebuilt/lib/libQnnHtp.so": b"",
        "prebuilt/qnn-net-run": script(
            '[ "$3" = --retrieve_context ] && mkdir -p output || exit 1',
            f"{say(samples.QNN_PROFILE)} >output/qnn-profiling-data_0.log",
        ),
        "prebuilt/qnn-profile-viewer": script('cat "$2"'),
    }
    assert values(run(tmp_path, "qnn-net-run", files)["latency"], "latency_ms") == [4.5]
