"""Runtimes that need more of the phone than one command: servers, counters, and files of results."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import artifacts
from tests.support.cells import GOPS, codes, said
from tests.support.helpers import require
from tests.support.output import script
from workers.measure.launch import server_request
from workers.runtimes.built_in import llama_server

SERVER = """
import json, os, sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer

def happens(fault):
    # As many times as the variable of that name says.
    with open(f"{os.environ['HOME']}/{fault}", "a") as count:
        count.write("x")
        return count.tell() <= int(os.environ.get(fault, 0))

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if time.time() < ready else 200)
        self.end_headers()

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(400 if asked["prompt"] == "refuse" or time.time() < ready else 200)
        self.end_headers()
        time.sleep(0.2)
        for word in ("You said ", asked["prompt"]):
            self.wfile.write(b"data: %s\\n\\n" % json.dumps({"content": word}).encode())
            time.sleep(0.05)
        if asked["prompt"] == "crash":
            os.abort()
        if asked["prompt"] == "garble":
            self.wfile.write(b"data: {\\n\\n")
        if asked["prompt"].startswith("drop") and happens("drop"):
            return self.wfile.write(b'data: {"cont' * (asked["prompt"] == "drop in a line"))
        time.sleep(99 * (asked["prompt"] == "hang"))
        self.wfile.write(b'data: {"content": "", "stop": true, "timings": {"predicted_per_second": 20}}\\n\\n')

if "--help" not in sys.argv:
    if happens("unbound"):
        sys.exit("srv start: couldn't bind HTTP server socket, hostname: 127.0.0.1")
    time.sleep(99 * happens("slow"))
    ready = time.time() + 0.3
    HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
"""
# Like the real one, it exits 0 whatever its program did.
SIMPLEPERF = script(
    'shift 3; [ "$1" = -o ] || exit 0; file=$2; shift 2',
    'if [ "$1" = --app ]; then trap "kill $!" TERM; sleep 99 & wait; else "$@"; fi',
    "printf 'Performance counter statistics:\\n\\n 1,500  cpu-cycles:u  # 1 GHz\\n' >$file",
    "printf ' 2.5(ms)  task-clock  # 1 cpu\\n' >>$file",
)
BENCHMARKS = """
#include <benchmark/benchmark.h>
#include <cstdio>
static void Add(benchmark::State &state) { puts("noise }"); for (auto _ : state) benchmark::ClobberMemory(); }
static void Broken(benchmark::State &state) { state.SkipWithError("no luck"); }
BENCHMARK(Add)->Arg(1)->Arg(2)->Iterations(1000)->Repetitions(2);
BENCHMARK(Broken);
BENCHMARK_MAIN();
"""


def serve(run_cell, prompt, more="", **extras):
    build = {"llama-server": f"#!{sys.executable} -IS\n{SERVER}".encode()}
    return run_cell.tool(
        "llama-server", f"model: m, prompt: {json.dumps(prompt)}, {more}", build, models={"m": b""}, **extras
    )


def values(case):
    return {sample.metric: sample.value for sample in case.samples}


@pytest.fixture
def simpleperf(run_cell):
    path = run_cell.attach_phone().system.folder / "system/bin/simpleperf"
    path.write_bytes(SIMPLEPERF)
    path.chmod(0o755)


def test_a_server_is_waited_for_asked_and_stopped(run_cell, simpleperf):
    case = serve(run_cell, 'it\'s "中"', "counters: cpu-cycles")
    assert (case.status, case.produced["head"].text) == ("passed", 'You said it\'s "中"'), said(case)
    assert (values(case)["ttft_ms"] >= 200, values(case)["decode_tps"], values(case)["counter.cpu-cycles"]) == (
        True,
        20,
        1500,
    )


@pytest.mark.parametrize(
    ("prompt", "failure"), [("refuse", "no_answer"), ("garble", "no_answer"), ("crash", "crash"), ("hang", "timeout")]
)
def test_a_server_that_does_not_answer(run_cell, prompt, failure):
    case = serve(run_cell, prompt, settings=f"timeout_s: {2 if prompt == 'hang' else 60}")
    assert (case.failure, case.status) == (failure, "inconclusive" if prompt == "hang" else "failed")


@pytest.mark.parametrize(
    ("prompt", "fault", "failures", "status"),
    [
        ("drop", "drop: 1", ["connection_lost", None], "inconclusive"),
        ("drop in a line", "drop: 2", ["connection_lost"] * 2, "failed"),
        ("hello", "unbound: 1", ["port_taken", None], "passed"),
    ],
)
def test_a_lost_stream_or_a_taken_port_could_be_the_phone_once(run_cell, monkeypatch, prompt, fault, failures, status):
    monkeypatch.setattr(server_request, "_TIME_TO_DIE_S", 0.1)
    case = serve(run_cell, prompt, f"env: {{{fault}}}", settings="launches: 2")
    assert ([launch.failure for launch in run_cell.launches], case.status) == (failures, status), said(case)


def test_a_refusal_from_another_program_on_the_port_is_not_the_servers(run_cell, monkeypatch):
    monkeypatch.setattr(server_request, "_TIME_TO_DIE_S", 0.1)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setattr(server_request, "random", SimpleNamespace(choice=lambda _: other.server_port))
        case = serve(run_cell, "hello", "env: {slow: 1}")
        other.shutdown()
    assert (case.failure, case.status) == ("port_taken", "inconclusive"), said(case)


def test_counters_wrap_any_runtime_and_keep_its_status(run_cell, simpleperf):
    counters = "counters: [cpu-cycles, task-clock]"
    case = run_cell("echo GOPS=5", options=f"{GOPS}, {counters}", expect="counter.cpu-cycles: '< 1000'")
    assert (values(case)["counter.task-clock"], case.reason) == (2.5, "counter.cpu-cycles is 1,500; expected < 1000")
    assert run_cell("exit 3", options=counters).reason.startswith("the program exited with status 3")
    app = run_cell.tool(
        "android-app", f"until: DONE, {counters}", {"a.apk": artifacts.apk(script="echo DONE; sleep 9")}
    )
    assert values(app)["counter.cpu-cycles"] == 1500


def test_a_phone_without_simpleperf_is_measured_without_it(run_cell):
    case = run_cell("echo GOPS=5", options=f"{GOPS}, counters: cpu-cycles")
    assert (case.status, "notice conditions counters_refused" in codes(case)) == ("passed", True)


def test_real_google_benchmark(run_cell):
    require(Path("/usr/include/benchmark/benchmark.h").exists(), "libbenchmark-dev")
    build = {"bin/kernels": artifacts.program(BENCHMARKS, "-lbenchmark", compiler="c++")}
    run_cell.tool("google-benchmark", "program: kernels", build, more="matrix: {filter: [Add, Broken, Nothing]}")
    *passed, broken, nothing = run_cell.cases
    assert [(case.name[:5], "latency_ms" in values(case)) for case in passed] == [
        ("bench", False),
        ("Add/1", True),
        ("Add/2", True),
    ]
    assert (broken.failure, "no luck" in broken.reason) == ("test_failed", True)
    assert nothing.status != "passed"


def test_rows_that_only_the_output_names_count_towards_the_family(run_cell, monkeypatch):
    from workers.measure import round_runner

    sizes, test = [], round_runner.SequentialTest
    monkeypatch.setattr(round_runner, "SequentialTest", lambda rule, family: sizes.append(family) or test(rule, family))
    rows = 'for n in 1 2 3 4 5; do echo "| pp$n | 9.0 ± 0.1 |"; done'
    run_cell(rows, f"{rows} # base")
    assert sizes.count(5) == 5


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.slow
def test_two_servers_take_turns_unless_told_not_to(run_cell, monkeypatch, resident):
    monkeypatch.setattr(llama_server, "_POLL_S", 0.02)
    quick = SERVER.replace("sleep(", "sleep(0 * ").replace("time.time() + 0.3", "0")
    head, base = ({"llama-server": f"#!{sys.executable} -IS\n{quick}# {side}".encode()} for side in "hb")
    options, settings = f"model: m, prompt: hello, resident: {resident}", "informing: ttft_ms, tolerance: 40%"
    case = run_cell.tool("llama-server", options, head, base, models={"m": b""}, settings=settings)
    assert (case.status, case.produced["head"].text) == ("passed", "You said hello"), said(case)
    assert any(launch.turns for launch in run_cell.launches) == resident
