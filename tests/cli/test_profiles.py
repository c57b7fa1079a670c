"""Profiles and instruments, through the whole path."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support import artifacts
from tests.support.docs import example
from tests.support.output import script
from tests.support.plugins import install_plugin
from tests.support.projects import COMMAND, CONFIG, phonerack
from tests.support.traces import HOT

pytestmark = pytest.mark.slow

# The output is stripped, and the unstripped program stays in the checkout.
STRIPPED = CONFIG.replace("cp tool.sh $OUT", "$CC -O1 src/hot.c -o hot && strip -o $OUT/hot hot").replace(
    "sh tool.sh", "./hot"
)


def source(softmax):
    """With real definitions, where the program of the other tests has a macro."""
    body = re.search(r"\{ static.*\}", HOT)[0]
    work = {"matvec": 4_000_000, "softmax": softmax * 2_500_000, "rope": 1_500_000}
    functions = [
        f"__attribute__((noinline)) double {name}(void) {body.replace('(n)', str(n))}" for name, n in work.items()
    ]
    return "\n".join(["#include <stdio.h>", f"#define SOFTMAX {softmax}", *functions, HOT[HOT.index("int main") :]])


def test_a_bisection_ends_with_the_function_and_file_of_its_culprit(perf, project, tmp_path):
    project.commit({"phonerack.yml": STRIPPED, "src/hot.c": source(1), "src/other.c": "void rope(void) {}"})
    culprit = project.commit({"src/hot.c": source(6), "src/other.c": "void softmax(void);"})
    project.commit({"README": "harmless"})
    found = json.loads(project.phonerack("bisect", "HEAD~2", "HEAD", "--virtual", 1, "--json").stdout)
    assert found["culprits"] == [culprit]
    assert re.search(
        r"Its profile, in run \d+: softmax takes [\d.,]+ m?s more \(.*?\), in src/hot.c; ", found["finding"]
    )
    first = json.loads(project.phonerack("report", found["runs"][0], "--json").stdout)
    assert first["jobs"][0]["cases"][0]["profile"] is None

    for kind in ("text", "md"):
        assert (
            "Why it got slower" in (text := project.phonerack("report", "--format", kind).stdout)
            and "softmax takes" in text
        )
    saved = json.loads(project.phonerack("logs", "--files", tmp_path / "files", "--json").stdout)
    assert [Path(path).read_bytes()[:10] for path in saved[1:]] == [b"SIMPLEPERF"] * 6
    assert [one["name"] for one in json.loads(Path(saved[0]).read_text())["profiles"]] == ["head", "base"]
    assert "kept no files" in project.phonerack("logs", found["runs"][0], "--files", tmp_path).stderr


def test_fail_fast_still_says_why(perf, project):
    config = STRIPPED.replace("    with:", "    matrix: {env: [{A: a}, {A: b}]}\n    with:")
    project.commit({"phonerack.yml": config, "src/hot.c": source(1)})
    project.commit({"src/hot.c": source(3)})
    [case] = project.run("--base", "HEAD~1", "--virtual", 1, "--fail-fast", expect=1)["jobs"][0]["cases"]
    assert case["profile"]["rows"][0]["name"] == "softmax"


def test_the_instrument_in_the_docs_works_from_another_package(project, tmp_path, monkeypatch):
    code = example("An instrument")
    install_plugin(tmp_path, monkeypatch, code, "[phonerack.instruments]\ntemp-files = my_package:TempFiles\n")
    config = CONFIG.replace("{launches: 2}", "{launches: 1, instruments: temp-files}")
    config = config.replace("    with:", "    expect: {temp_files: '< 2'}\n    with:")
    project.commit({"phonerack.yml": config, "tool.sh": 'echo GOPS=1; touch "$TMPDIR/a" "$TMPDIR/b"'})

    def run(*words):
        return phonerack(*words, cwd=project.path, command=COMMAND)

    [case] = json.loads(run("run", "--virtual", 1, "--json").stdout)["jobs"][0]["cases"]
    assert case["reason"] == "temp_files is 2; expected < 2"
    assert Path(run("logs", "--files", tmp_path).stdout.splitlines()[-1]).read_text() == "./a\n./b\n"
    project.commit({"phonerack.yml": config.replace("temp-files", "temp-file")})
    assert "no instrument is called 'temp-file'; did you mean 'temp-files'?" in run("plan").stderr


# Runs a model in LiteRT's own library, and prints its profiler's table, as the newer benchmark_model does.
LITERT = """
import ctypes, pathlib, sys, ai_edge_litert
library = ctypes.CDLL(str(pathlib.Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))
def call(name, *arguments):
    assert getattr(library, f"LiteRt{name}")(*arguments) == 0, name
def make(name, *arguments):
    call(name, *arguments, ctypes.byref(made := ctypes.c_void_p()))
    return made
environment, options = make("CreateEnvironment", 0, None), make("CreateOptions")
call("SetOptionsHardwareAccelerators", options, 1)
text, keep = ctypes.create_string_buffer(b"enable_profiling = true"), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id)
call("AddOpaqueOptions", options, make("CreateOpaqueOptions", b"runtime_options_string", text, keep))
file = make("CreateModelFromFile", environment, sys.argv[1].encode())
model = make("CreateCompiledModel", environment, file, options)
profiler, kind = make("CompiledModelGetProfiler", model), (ctypes.c_int32 * 32)(1, 2, 1, 256)
x, y = (make("CreateManagedTensorBuffer", environment, 1, kind, ctypes.c_size_t(2048)) for _ in "xy")
call("StartProfiler", profiler)
one = ctypes.c_size_t(1)
call("RunCompiledModel", model, ctypes.c_size_t(0), one, ctypes.byref(x), one, ctypes.byref(y))
call("StopProfiler", profiler)
print(ctypes.string_at(make("GetProfileSummary", profiler, model)).decode())
"""


def test_real_litert_names_the_operators_that_left_the_delegate(run_cell):
    def side(*operators):
        run = f'case "$*" in *profiling*) {shlex.quote(sys.executable)} run.py m.tflite;; esac'
        latency = "echo 'Inference timings in us: Init: 1, First inference: 9, Warmup (avg): 9, Inference (avg): 9'"
        return {
            "benchmark_model": script(run, latency),
            "run.py": LITERT.encode(),
            "m.tflite": artifacts.tflite_chain(*operators),
        }

    # XNNPACK takes neither SIGN nor ATAN2.
    head, base = side("ADD", "SIGN", "TANH", "ATAN2"), side("ADD", "LOGISTIC", "TANH", "MUL")
    case = run_cell.tool(
        "benchmark_model", "model: m, delegate: cpu", head, base, models={"m": b""}, profile_when="always"
    )
    rows = case.profile.operators
    assert (
        {row.name for row in rows[:2]} == {row.name for row in rows if row.fate == "moved_to_cpu"} == {"SIGN", "ATAN2"}
    )
    assert {row.place for row in rows[2:]} == {"delegate"}


@pytest.mark.parametrize(("speed", "flag", "status"), [(50, "--fail-fast", 1), (100, "--profile", 0)])
def test_a_phone_that_is_lost_under_the_profiler_keeps_its_verdict(perf, project, speed, flag, status):
    fatal = '[ -z "$GGML_VK_PERF_LOGGER" ] || reboot'
    project.commit({"tool.sh": f"echo GOPS=100; {fatal}"})
    project.commit({"tool.sh": f"echo GOPS={speed}; {fatal} # the head"})
    [case] = project.run("--base", "HEAD~1", "--virtual", 1, flag, expect=status)["jobs"][0]["cases"]
    assert case["profile"]["problem"].startswith("profiling was cut off: lost ")
