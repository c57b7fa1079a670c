"""Profiles on a virtual phone, whose simpleperf is the host's perf."""

import sys
from pathlib import Path

import pytest

from tests.device.test_servers_and_counters import SERVER
from tests.support import artifacts
from tests.support.cells import GOPS, said
from tests.support.helpers import require, with_command
from tests.support.output import LATENCY, LLAMA_FLAGS, load, script, to_stderr
from tests.support.traces import hot, simpleperf_trace, verdicts
from tests.unit.test_operators import HEXAGON, LITERT, OPENCL, VULKAN

SLOWER = "echo GOPS=50", "echo GOPS=100", GOPS
HARDEN = "getprop security.perf_harden"


def scripted(run_cell, trace, record='while [ "$1" != -o ]; do shift; done; shift 2; "$@"'):
    """A simpleperf that changes what the real one does, and always reports this trace."""
    virtual = run_cell.attach_phone()
    (virtual.system.folder / "state/trace").write_bytes(trace)
    settings = "setprop security.perf_harden 0; setprop debug.perf_event_mlock_kb 32800"
    body = f'case "$1" in record) {settings}; {record};; *) [ "$2" = --help ] || cp "$SYSTEM/state/trace" trace;; esac'
    return with_command(virtual, "simpleperf", body)


@pytest.mark.slow
def test_the_second_largest_function_alone_is_blamed(perf, run_cell):
    for _ in range(3):  # a busy host can leave it in doubt; benchmarks/profiles.py measures how often it is right
        case = run_cell.tool("command", f"run: ./hot, {GOPS}", {"hot": hot(3)}, {"hot": hot(1)})
        if (blamed := verdicts(case.profile.rows, "worse")) == ["softmax"]:
            break
    first = case.profile.rows[0]
    assert (first.name, first.place, blamed) == ("softmax", "hot", ["softmax"]), case.profile.rows
    assert first.interval_ms[0] < first.change_ms < first.interval_ms[1]
    frames = [frame.name for frame in case.profile.flame]
    assert "softmax" in frames and run_cell.shell(HARDEN) == "1\n"


def test_a_slowdown_is_reported_first_and_then_profiled_in_launches_that_are_no_samples(run_cell):
    with scripted(run_cell, simpleperf_trace({("work",): 50})):
        case = run_cell(*SLOWER)
    sides = [launch.side for launch in case.profile.launches]
    assert [sorted(sides[at : at + 2]) for at in (0, 2, 4)] == [["base", "head"]] * 3 and len(sides) == 6
    assert (case.status, [row.name for row in case.profile.rows]) == ("failed", ["work"])
    assert run_cell.early[-1][1] == len(run_cell.launches)
    assert int(run_cell.shell('cat "$HOME/head"')) == sum(one.side == "head" for one in run_cell.launches) + 3
    assert run_cell.shell(f"{HARDEN}; getprop debug.perf_event_mlock_kb") == "1\n\n"


def test_a_pass_is_profiled_only_on_request_and_needs_no_base(run_cell):
    with scripted(run_cell, simpleperf_trace({("work",): 50})):
        assert run_cell("echo GOPS=1", options=GOPS, launches=1).profile is None
        case = run_cell("echo GOPS=1", options=GOPS, launches=1, profile_when="always")
    [row] = case.profile.rows
    assert (case.status, case.profile.against, row.head_ms, row.verdict) == ("passed", None, 50, None)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ({"record": "echo 'Event type is not supported' >&2; exit 1"}, "refuses to profile: Event type is not"),
        ({"trace": simpleperf_trace({("work",): 50})[:-40]}, "cut short"),
        ({"trace": b"Segmentation fault"}, "not in a version"),
        ({"trace": simpleperf_trace({("work",): 3})}, "too little CPU time"),
        ({"record": 'case "$*" in *true) ;; *) exit 1;; esac'}, "under the profiler, the head exited with status 1"),
    ],
    ids=["refused", "cut", "garbled", "idle", "crash"],
)
def test_a_fault_costs_the_profile_and_never_the_verdict(run_cell, fault, problem):
    with scripted(run_cell, **{"trace": b""} | fault):
        case = run_cell("echo GOPS=1", options=GOPS, launches=1, profile_when="always")
    assert (case.status, case.profile.rows, problem in case.profile.problem) == ("passed", [], True), case.profile
    assert len(case.profile.launches) == ("refuses" not in problem)


@pytest.mark.parametrize(
    ("device", "timer", "name"),
    [
        ("Vulkan0", f'[ -z "$GGML_VK_PERF_LOGGER" ] || {to_stderr(VULKAN)}', "MUL_MAT_ADD MUL_MAT_VEC q4_0"),
        ("HTP0", f'[ -z "$GGML_HEXAGON_PROFILE" ] || {to_stderr(HEXAGON)}', "MUL_MAT"),
        ("GPUOpenCL", f"({to_stderr(OPENCL)}) 2>cl_profiling.csv", "kernel_mul_mv_q4_0"),
    ],
    ids=["vulkan", "hexagon", "opencl"],
)
def test_operators_are_timed_even_where_simpleperf_is_refused(run_cell, device, timer, name):
    tool = script(LLAMA_FLAGS, to_stderr(load(25, **{device.removeprefix("GPU"): 90})), timer, "rows 9 9")
    options = f"model: m, device: {device}, tg: 4"
    case = run_cell.tool("llama-bench", options, {"llama-bench": tool}, models={"m": b""}, profile_when="always")
    assert (case.profile.operators[0].name, "refuses" in case.profile.problem) == (name, True), said(case)


def test_benchmark_model_times_operators_in_a_fixed_number_of_runs_and_only_for_a_profile(run_cell):
    timed = f'case "$*" in *--enable_op_profiling=true*--min_secs=0*) {to_stderr(LITERT)};; esac'
    build = {"benchmark_model": script(to_stderr(LATENCY), timed)}
    case = run_cell.tool("benchmark_model", "model: m, delegate: cpu", build, models={"m": b""}, profile_when="always")
    assert ("SIGN" in [row.name for row in case.profile.operators], "profiling" in run_cell.launches[0].command) == (
        True,
        False,
    )


@pytest.mark.slow
def test_only_the_slow_case_of_llama_bench_is_profiled(run_cell, files):
    head, base = ({"llama-bench": script(LLAMA_FLAGS, f"rows 90 {rate}")} for rate in (10, 20))
    with scripted(run_cell, simpleperf_trace({("work",): 50})):
        run_cell.tool("llama-bench", "model: m, pp: 8, tg: 4", head, base, models={"m": b""})
    prefill, decode = run_cell.cases
    assert (prefill.profile, decode.profile.cases) == (None, ["tg4"])
    assert " -p 0 -n 4 " in files.path(decode.profile.launches[0].log).read_text()


@pytest.mark.slow
def test_a_server_is_profiled_through_its_request(perf, run_cell):
    build = {"llama-server": f"#!{sys.executable} -IS\n{SERVER}".encode()}
    case = run_cell.tool("llama-server", "model: m, prompt: hello", build, models={"m": b""}, profile_when="always")
    assert (case.status, case.profile.problem, len(case.profile.launches)) == ("passed", None, 3)


BENCHMARK = """
#include <benchmark/benchmark.h>
#define WORK(name, n) __attribute__((noinline)) void name() { double s = 1; benchmark::DoNotOptimize(s); \\
    for (long i = 0; i < (n); i++) s = s * 0.999 + 1; benchmark::DoNotOptimize(s); }
WORK(steady, 20000) WORK(changed, TIMES * 10000)
template <int N> void Both(benchmark::State& state) { for (auto _ : state) { steady(); changed(); } }
BENCHMARK(Both<1>)->Name("Both<1>(a+b)");
BENCHMARK_MAIN();
"""


@pytest.mark.slow
def test_a_tool_that_runs_for_a_set_time_is_compared_by_the_iteration(perf, run_cell):
    require(Path("/usr/include/benchmark/benchmark.h").exists(), "libbenchmark-dev")
    head, base = (
        {"k": artifacts.program(BENCHMARK, "-O1", f"-DTIMES={n}", "-lbenchmark", compiler="c++")} for n in (12, 1)
    )
    run_cell.tool(
        "google-benchmark", "program: k, args: [--benchmark_min_time=0.2]", head, base, settings="tolerance: 40%"
    )
    profile = run_cell.cases[1].profile
    rows = {row.name: row for row in profile.rows}
    assert (profile.per, profile.rows[0].name) == ("iteration", "changed()")
    # By shares, it would have fallen to a fifth.
    assert rows["steady()"].head_ms > 0.4 * rows["steady()"].base_ms
