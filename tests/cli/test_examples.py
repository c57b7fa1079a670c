"""Each example's config, unchanged, run on virtual phones."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import artifacts
from tests.support.helpers import require
from tests.support.output import (
    LATENCY,
    LLAMA_FLAGS,
    ON_THE_NPU,
    lm_summary,
    load,
    script,
    timings,
    to_stderr,
)
from tests.support.projects import Project

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
# As far as the recipe can tell, this is llama.cpp. Its program runs a script that has the build's settings.
CMAKE = """
cmake_minimum_required(VERSION 3.15)
project(llama.cpp C)
configure_file(bench.sh bench.sh @ONLY)
file(READ ${CMAKE_BINARY_DIR}/bench.sh script HEX)
string(REGEX REPLACE "(..)" "0x\\\\1," script ${script})
file(WRITE ${CMAKE_BINARY_DIR}/script.h "char script[] = {${script} 0};")
add_executable(llama-bench main.c)
target_include_directories(llama-bench PRIVATE ${CMAKE_BINARY_DIR})
"""
MAIN = """
#include <unistd.h>
#include "script.h"
int main(int count, char **words) {
    char *all[99] = {"sh", "-c", script};
    for (int at = 0; at < count; at++) all[3 + at] = words[at];
    return execvp("sh", all);
}
"""


@pytest.fixture
def example(tmp_path):
    def copy(name, files):
        project = Project(shutil.copytree(EXAMPLES / name, tmp_path / name))
        for path, content in files.items():
            (project.path / path).parent.mkdir(parents=True, exist_ok=True)
            (project.path / path).write_bytes(content)
            (project.path / path).chmod(0o755)
        return project

    return copy


def with_llama_source(project, *lines):
    require(shutil.which("cmake") and shutil.which("c++"), "CMake and a C++ compiler")
    bench = script(LLAMA_FLAGS, *lines).decode()
    Project(project.path / "llama.cpp").commit({"CMakeLists.txt": CMAKE, "main.c": MAIN, "bench.sh": bench})


def use_compiler(monkeypatch, path, *lines):
    path.write_bytes(script(*lines))
    path.chmod(0o755)
    monkeypatch.setenv("CC", str(path))


def cases(result, suite, phone="virtual-flagship"):
    [job] = [job for job in result["jobs"] if (job["suite"], job["phone"]) == (suite, phone)]
    return {case["label"]: case for case in job["cases"]}


def verdicts(case):
    return {one["metric"]: one["verdict"] for one in case["comparisons"] if one["metric"].endswith("_tps")}


def test_compiler_flags(example, monkeypatch, tmp_path):
    on_gpu = f'[ "$device" = none ] || {{ {to_stderr(load(25, 2, CPU_Mapped=200, Vulkan0=900))}; slower=5; }}'
    vulkan = script(LLAMA_FLAGS, on_gpu, "rows 0 ${slower:-13}")
    project = example(
        "compiler-flags",
        {"models/Qwen3.5-2B-Q4_K_M.gguf": artifacts.gguf_model(), "prebuilt/vulkan/llama-bench": vulkan},
    )
    by_threads = 'case "$threads" in 4) decode=13;; *) decode=10;; esac'
    with_llama_source(project, by_threads, 'case "@CMAKE_C_FLAGS@" in *dotprod*) rows 26 $decode;; *) rows 5 9;; esac')
    use_compiler(
        monkeypatch,
        tmp_path / "cc",
        'for a; do shift; case "$a" in -march=*) ;; *) set -- "$@" "$a";; esac; done',
        'exec cc "$@"',
    )
    result = project.run("--virtual", 3)
    flags = cases(result, "flags")
    assert verdicts(flags["pp64 build=dotprod"]) == {"prefill_tps": "better"}
    assert "pinned to cores f0" in flags["pp64 build=dotprod"]["conditions"]
    assert cases(result, "flags", "virtual-legacy")["pp64 build=dotprod"]["reason"] == "lacks asimddp, lrcpc"
    assert {sweep["best"] for job in result["jobs"] if job["suite"] == "threads" for sweep in job["sweeps"]} == {
        "threads=4"
    }
    gpu = cases(result, "gpu")["tg32 device=Vulkan0"]["acceleration"]
    assert (gpu["accelerated"], gpu["faster_than_cpu"]) == (True, False)
    assert cases(result, "gpu", "virtual-midrange")["tg32 device=Vulkan0"]["reason"] == "lacks storageBuffer8BitAccess"


def test_npu(example):
    def delegated(taken, total):
        return to_stderr(
            f"INFO: TfLiteQnnDelegate delegate: {taken} nodes delegated out of {total} nodes with 3 partitions."
        )

    in_logcat = f"printf %s '{ON_THE_NPU}' | while read -r line; do log -t litert \"$line\"; done"
    dispatch = "lib/arm64-v8a/libLiteRtDispatch_Qualcomm.so"
    kpis = "Prompt Processing Rate : 90.5 toks/sec\\nToken Generation Rate: 12.5 toks/sec"
    project = example(
        "npu",
        {
            "models/gemma-4-E2B-it_qualcomm_sm8750.litertlm": artifacts.litertlm_model(aux=True, soc="SM8750"),
            "models/embedder.tflite": artifacts.tflite_model(),
            "models/decoder.tflite": artifacts.tflite_model([(7, 4)]),
            "prebuilt/reference.apk": artifacts.apk(members={dispatch: "right"}),
            "prebuilt/litert/libLiteRtDispatch_Qualcomm.so": b"wrong",
            "prebuilt/litert/libQnnTFLiteDelegate.so": b"",
            "prebuilt/litert/litert_lm_main": script(
                "grep -q right libLiteRtDispatch_Qualcomm.so || kill -s SEGV $$",
                in_logcat,
                f"echo 'Paris.\n{lm_summary()}'",
            ),
            "prebuilt/litert/benchmark_model": script(
                f'case "$1" in *decoder*) {delegated(7, 49)};; *) {delegated(35, 35)};; esac', f"echo '{LATENCY}'"
            ),
            "prebuilt/genie/genie-t2t-run": script(
                f'printf \'[INFO]  "Using create From Binary"\\n[PROMPT]: %s\\n[BEGIN]: Paris.[END]\\n{kpis}\' "$4"'
            ),
            "prebuilt/gallery/app.apk": artifacts.apk(
                "com.google.aiedge.gallery",
                f'for model; do :; done; [ -s "$model" ] && echo "{ON_THE_NPU}{lm_summary()}"; sleep 60',
            ),
        },
    )
    result = project.run("--virtual", 2)
    for suite in ("litert-lm", "genie", "app"):
        [case] = cases(result, suite).values()
        assert (case["status"], case["offload"][0]["backend"]) == ("passed", "qnn"), case["reason"]
        assert case["metrics"]["decode_tps"]["value"] > 0
    assert cases(result, "litert-lm", "virtual-midrange")["generation"]["reason"] == "by_soc has no model for SM6450"
    embedder, decoder = cases(result, "delegate").values()
    assert [(case["offload"][0]["model"], case["offload"][0]["delegated"]) for case in (embedder, decoder)] == [
        ("embedder", 35),
        ("decoder", 7),
    ]
    assert (embedder["status"], decoder["status"]) == ("passed", "skipped")
    assert "took 7 of 49 nodes (14.3%)" in decoder["reason"]

    (project.path / "prebuilt/reference.apk").write_bytes(artifacts.apk(members={dispatch: "newer"}))
    [job] = project.run("--virtual", 1, "--suite", "litert-lm", expect=1)["jobs"]
    assert job["cases"][0]["failure"] == "crash"
    assert job["changes"][0].startswith("libLiteRtDispatch_Qualcomm.so of litert changed since run 1")


def test_opencl_quants(example):
    quants = ("Q4_0", "IQ3_S", "IQ3_XXS")
    project = example(
        "opencl-quants", {f"models/Qwen3.5-2B-{quant}.gguf": artifacts.gguf_model(quant) for quant in quants}
    )
    with_llama_source(
        project,
        'case "@GGML_CPU_ARM_ARCH@" in *dotprod*) ;; *) exit 9;; esac',
        'case "@GGML_OPENCL@ $device $model" in',
        f"ON?GPUOpenCL*Q4_0*) {to_stderr(load(25, 2, CPU_Mapped=200, OpenCL=900))}; rows 0 21;;",
        f"ON?GPUOpenCL*IQ3_S*) {to_stderr(load(25, 340, CPU_Mapped=900, OpenCL=0.5))}; rows 0 9;;",
        f"ON?GPUOpenCL*) {to_stderr('failed to allocate OpenCL buffer of size 912261120')}; exit 1;;",
        f"*) {to_stderr(load(None, 1, CPU_Mapped=1100))}; rows 0 12;; esac",
    )
    result = project.run("--virtual", 1, expect=1)
    found = [case for case in cases(result, "quants").values() if case["acceleration"]]
    assert [tuple(case["acceleration"].values()) for case in found] == [
        ("opencl", True, True, True, None),
        ("opencl", True, False, None, "unsupported type or operator"),
        ("opencl", False, None, None, "out of memory"),
    ]
    assert [case["failure"] for case in found] == [None, "cpu_fallback", "out_of_memory"]
    short = project.phonerack("report", "--redact").stdout
    for wanted in ("faster than CPU", "IQ3_XXS", "Adreno (TM) 830", "512.800", "failed to allocate OpenCL buffer"):
        assert wanted in short
    assert "faster than cpu" in project.phonerack("report", "--format", "html").stdout.lower()


def test_hexagon_release(example):
    def release(prefill, decode):
        loading = to_stderr(load(25, 3, CPU=225, **{"HTP0-REPACK": 504}))
        return {
            "bin/llama-bench": script(LLAMA_FLAGS, loading, f"rows {prefill} {decode}"),
            "bin/llama-completion": script(
                LLAMA_FLAGS, loading, "echo ' the tyres, the oil and the map.'", to_stderr(timings())
            ),
            "lib/libggml-htp-v79.so": str(prefill).encode(),
        }

    files = {f"models/Qwen3.5-{size}-Q4_0.gguf": artifacts.gguf_model() for size in ("0.8B", "2B", "4B")}
    for tag, rates in {"old": (614.91, 18.67), "new": (1113.49, 18.43)}.items():
        files |= {f"releases/{tag}/{path}": content for path, content in release(*rates).items()}
    project = example("hexagon-release", files)
    speed = cases(project.run("new", "--base", "old", "--virtual", 1), "speed")
    assert verdicts(speed["pp1024 size=4B"]) == {"prefill_tps": "better"}
    assert verdicts(speed["tg128 size=4B"]) == {"decode_tps": "same"}
    text = project.phonerack("report").stdout
    assert "licence apache-2.0" in text
    assert "lib/libggml-htp-v79.so of npu, against the base" in text


def test_neon_kernels(example, monkeypatch, tmp_path):
    require(shutil.which(artifacts.ARM_GCC) and shutil.which("qemu-aarch64"), "an Arm compiler and qemu-user")
    project = example("neon-kernels", {})
    project.commit({})
    use_compiler(
        monkeypatch,
        tmp_path / "cc",
        f'[ "$1" != --version ] || exec {artifacts.ARM_GCC} "$1"',
        f'{artifacts.ARM_GCC} -static "$@" && mv $OUT/kernel $OUT/arm',
        """printf '#!/bin/sh\\nexec qemu-aarch64 -cpu cortex-a76 ./arm "$@"' >$OUT/kernel; chmod +x $OUT/kernel""",
    )
    found = cases(project.run("--virtual", 1), "matvec")
    assert len(found) == 6
    for case in found.values():
        checks = {check["name"]: check["status"] for check in case["checks"]}
        assert (checks["file"], checks["metric"]) == ("passed", "passed")
    assert "agrees with build=scalar" in json.dumps(found["run build=dotprod unroll=4"]["checks"])


def test_every_example_is_in_the_list():
    listed = (EXAMPLES / "README.md").read_text()
    assert [folder.name for folder in EXAMPLES.iterdir() if folder.is_dir() and f"]({folder.name}/" not in listed] == []
