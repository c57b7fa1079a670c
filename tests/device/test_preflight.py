"""What is refused before a push, and what is found out after a failure."""

import shutil

import pytest

from tests.support import artifacts
from tests.support import runtime_samples as samples
from tests.support.cells import said
from tests.support.helpers import require
from tests.support.output import ON_THE_NPU, lm_summary, script, to_stderr

LM = {"litert_lm_main": script(to_stderr(ON_THE_NPU + lm_summary()))}
DOT = """
#include <arm_neon.h>
int main(int count, char **words) {
    int8x16_t bytes = vld1q_s8((int8_t *)words[0]);
    return vaddvq_s32(vdotq_s32(vdupq_n_s32(count), bytes, bytes)) == 0;
}"""


def on_the_npu(run_cell, name, content, **more):
    return run_cell.tool(
        "litert-lm", f"model: {name.rpartition('.')[0]}, backend: npu", LM, models={name: content}, **more
    )


def needing(tmp_path, soname):
    """A program, and the library that it is linked with."""
    library = artifacts.program("int answer(void) { return 0; }", "-shared", "-fPIC", f"-Wl,-soname,{soname}")
    (tmp_path / soname).write_bytes(library)
    return artifacts.program("int answer(void); int main(void) { return answer(); }", str(tmp_path / soname)), library


@pytest.mark.parametrize(
    ("name", "content", "status", "failure", "reason"),
    [
        ("m.litertlm", artifacts.litertlm_model(), "failed", "model_not_compiled_for_npu", "no TF_LITE_AUX"),
        ("m.litertlm", artifacts.litertlm_model(aux=True)[:-50], "failed", "bad_model_file", "is truncated"),
        ("m.litertlm", b"version https://git-lfs.github.com/spec/v1", "failed", "bad_model_file", "git lfs pull"),
        ("m.litertlm", artifacts.litertlm_model(aux=True, soc="SM8650"), "skipped", None, "compiled for SM8650"),
        ("m_mt6989.litertlm", artifacts.litertlm_model(aux=True), "skipped", None, "compiled for MT6989"),
    ],
    ids=range(5),
)
def test_a_model_that_cannot_work_is_not_pushed(run_cell, name, content, status, failure, reason):
    case = on_the_npu(run_cell, name, content)
    assert (case.status, case.failure, run_cell.pushed_bytes, run_cell.launches) == (status, failure, 0, [])
    assert reason in case.reason


def test_what_is_refused_for_the_npu_may_run_on_the_cpu_or_without_preflight(run_cell):
    generic = {"m.litertlm": artifacts.litertlm_model()}
    assert run_cell.tool("litert-lm", "model: m", LM, models=generic).status == "passed"
    assert on_the_npu(run_cell, *generic.popitem(), settings="preflight: false").status == "passed"
    assert on_the_npu(run_cell, "m_sm8750.litertlm", artifacts.litertlm_model(aux=True)).status == "passed"


def test_a_model_larger_than_the_memory_is_skipped(run_cell):
    (run_cell.attach_phone().system.folder / "proc/meminfo").write_text("MemTotal:  2048 kB\n")
    case = run_cell.tool(
        "command", "run: 'true', model: m", LM, models={"m.tflite": artifacts.tflite_model(weights=3 << 20)}
    )
    assert (case.status, case.reason.partition(":")[0], run_cell.pushed_bytes) == ("skipped", "too little memory", 0)


def test_a_program_for_another_machine_or_system_is_skipped(run_cell):
    programs = {
        "is for aarch64": artifacts.program(compiler=artifacts.ARM_GCC),
        "loader /system/bin/linker64": artifacts.program(
            "int main(void) {}", "-Wl,--dynamic-linker=/system/bin/linker64"
        ),
    }
    for reason, program in programs.items():
        case = run_cell.tool("command", "run: A=1 ./main", {"main": program})
        assert (case.status, reason in case.reason, run_cell.pushed_bytes) == ("skipped", True, 0)


def test_a_missing_library_is_blamed_on_the_side_that_lacks_it(run_cell, tmp_path):
    program, library = needing(tmp_path, "libmine.so.1")
    broken, whole = {"main": program}, {"main": program, "lib/libmine.so.1": library}
    case = run_cell.tool("command", "run: ./main", broken, whole)
    assert (case.status, case.failure, run_cell.pushed_bytes) == ("failed", "missing_library", 0)
    assert "needs libmine.so.1 (for main)" in case.reason
    assert "the base fails too" in run_cell.tool("command", "run: ./main", broken, broken | {"more": b""}).reason
    case = run_cell.tool("command", "run: ./main", whole, broken)
    assert (case.status, {launch.side for launch in run_cell.launches}) == ("inconclusive", {"head"})
    assert "the base is unusable: it needs libmine.so.1" in case.reason


def test_a_phone_without_a_driver_is_skipped(run_cell, tmp_path):
    case = run_cell.tool("command", "run: ./main", {"main": needing(tmp_path, "libcdsprpc.so")[0]})
    assert (case.status, case.reason) == ("skipped", "lacks libcdsprpc.so")


def test_a_real_dot_product_on_a_cortex_a53_names_the_feature(run_cell):
    require(shutil.which("qemu-aarch64"), "qemu-user")
    build = {"dot": artifacts.program(DOT, "-static", "-march=armv8.2-a+dotprod", compiler=artifacts.ARM_GCC)}
    case = run_cell.tool(
        "command",
        "run: 'qemu-aarch64 -cpu {cpu} ./dot'",
        build,
        more="matrix: {cpu: [cortex-a53, cortex-a76]}",
        profile="legacy",
    )
    assert (case.failure, run_cell.cases[1].status) == ("illegal_instruction", "passed")
    assert "died of SIGILL: its code uses asimddp, which the phone lacks" in case.reason


@pytest.mark.parametrize(
    ("head", "failure", "shown"),
    [
        (
            "log -p e -t QnnDsp 'DspTransport qnn_open failed, 0x8'; kill -s ABRT $$",
            "dsp_load_failed",
            "qnn_open failed",
        ),
        ("log -t lowmemorykiller \"Kill 'a.b' (12), uid 3\"; kill -s KILL $$", "out_of_memory", "Kill 'a.b'"),
        ("log -t lowmemorykiller \"Kill 'a.b' (12), uid 3\"; echo oops >&2; exit 1", "exit_status", "oops"),
        ("echo 'invalid ggml type 39' >&2; echo 'failed to load model' >&2; exit 1", "unsupported_op", "type 39"),
    ],
)
def test_a_failure_is_diagnosed_from_console_and_logcat(run_cell, head, failure, shown):
    run_cell.shell("log -t earlier 'vk::DeviceLostError'")
    case = run_cell(head)
    assert (case.status, case.failure) == ("failed", failure), said(case)
    assert shown in case.checks[0].detail
    assert bool(case.checks[0].advice) is (failure != "exit_status")


@pytest.mark.parametrize(
    ("head", "expect", "status"),
    [
        ("log -t litert 'Found qnn graph: 0'", "log: Found qnn graph", "passed"),
        ("[ $n = 2 ] || log -t litert 'Found qnn graph: 0'", "log: Found qnn graph", "failed"),
        ("echo 'A:Found qnn graph in the garden'", "log: {matches: 'qnn gr.ph'}", "failed"),
        ("echo 'falling back' >&2", "log: {forbids: fall(ing)? back}", "failed"),
    ],
)
def test_a_log_line_counts_only_in_its_own_launch_and_not_in_generated_text(run_cell, head, expect, status):
    case = run_cell(head, options="output: {regex: '^A:(.*)'}", expect=f"{expect}, output: {{sensible: false}}")
    assert case.status == status, said(case)


def test_a_line_is_not_missed_where_logcat_cannot_be_read(run_cell):
    run_cell.shell("rm /system/bin/logcat")
    assert run_cell("true", expect="log: Found qnn graph").status == "inconclusive"


def test_an_overflow_of_logcat_proves_nothing_absent(run_cell):
    flood = (
        'log -t x "falling back"; yes "01-01 00:00:00.000 1 1 I other: noise" | head -n 6000 >>"$SYSTEM/state/logcat"'
    )
    for expect in ("log: falling back", "log: {forbids: falling back}"):
        assert run_cell(flood, expect=expect).status == "inconclusive"


def test_a_logcat_that_lacks_its_end_proves_nothing_absent(run_cell):
    fall_silent = 'log -t x "falling back"; echo "#!/bin/sh" >"$(command -v log)"'
    case = run_cell.tool("command", "run: sh x", {"x": fall_silent.encode()}, expect="log: {forbids: falling back}")
    assert case.status == "inconclusive", said(case)


def test_a_head_that_no_longer_fits_the_phone_is_no_mere_skip(run_cell):
    sides = [{"main": artifacts.program(compiler=compiler)} for compiler in (artifacts.ARM_GCC, "cc")]
    case = run_cell.tool("command", "run: ./main", *sides)
    assert (case.status, "the base fits this phone" in case.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("runtime", "options", "content", "failure", "reason"),
    [
        ("mnn", "model: m", samples.mnn_model()[:40], "bad_model_file", "is not an MNN model"),
        ("whisper-bench", "model: m", b"<html>Sign in</html>", "bad_model_file", "is a web page"),
        ("qnn-net-run", "model: m, timed: false, inputs: list", b"x", "missing_input", "needs list"),
        ("qnn-net-run", "model: m", b"x", "missing_library", "needs libQnnHtp.so"),
    ],
)
def test_a_runtime_brings_its_own_checks(run_cell, runtime, options, content, failure, reason):
    names = ("benchmark.out", "whisper-bench", "qnn-net-run", "qnn-profile-viewer", "input_list.txt")
    case = run_cell.tool(runtime, options, dict.fromkeys(names, b"exit 0"), models={"m.bin": content})
    assert (case.failure, run_cell.pushed_bytes, run_cell.launches) == (failure, 0, [])
    assert reason in case.reason


def test_a_runtime_can_have_a_thread_for_each_of_its_cores(run_cell):
    tool = {"executor_runner": b"echo 'Model executed successfully 1 time(s) in 2 ms.'"}
    case = run_cell.tool("executorch", "model: m, cores: '0x30'", tool, models={"m.pte": samples.pte_model()})
    assert case.status == "passed"
    assert "--cpu_threads=2" in run_cell.launches[0].command
