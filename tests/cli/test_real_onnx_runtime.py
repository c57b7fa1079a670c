"""The real ONNX Runtime and its real QNN provider, whose x86 library emulates the NPU, on a virtual phone."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from shlex import join

import pytest

from tests.support.helpers import require
from tests.support.output import script
from tests.support.projects import Project
from tests.support.runtime_samples import onnx_model
from workers.runtimes import Output, Place
from workers.runtimes.registry import load_runtime

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]


@pytest.fixture
def ort(tmp_path):
    package = importlib.util.find_spec("onnxruntime_qnn")
    require(package, "onnxruntime-qnn")
    project = Project(shutil.copytree(TESTS.parent / "examples/onnxruntime", tmp_path / "ort"))
    onnx_model(project.path / "models/net.onnx", "Relu", external=True)
    libraries, build = Path(package.origin).parent, project.path / "prebuilt"
    # The libraries are 240 MB, so the script runs them where they lie, and the build has only their names.
    run = join([sys.executable, str(TESTS / "support/onnx_perf_test.py")])
    project.write({"prebuilt/lib/libQnnHtp.so": "", "prebuilt/lib/libonnxruntime_providers_qnn.so": ""})
    (build / "onnxruntime_perf_test").write_bytes(
        script(
            f"export LD_LIBRARY_PATH={join([str(libraries)])}",
            'for word; do shift; case "$word" in *\\|*_qnn.so) word="${word%%|*}|$LD_LIBRARY_PATH/${word##*/}";; esac',
            'set -- "$@" "$word"; done',
            f'exec {run} "$@"',
        )
    )
    (build / "onnxruntime_perf_test").chmod(0o755)
    return project


def test_the_example_passes_on_the_npu(ort):
    cpu, qnn = ort.run("--virtual", 1)["jobs"][0]["cases"]
    assert (cpu["status"], cpu["offload"], qnn["status"]) == ("passed", [], "passed")
    [entry] = qnn["offload"]
    assert (entry["backend"], entry["hardware"], entry["extent"], entry["partitions"]) == ("qnn", "npu", "all", 1)
    assert all(case["metrics"][name]["value"] > 0 for case in (cpu, qnn) for name in ("latency_ms", "load_ms"))


def test_a_silent_fallback_fails(ort):
    onnx_model(ort.path / "models/det.onnx", "Det")
    config = """
    models:
      net: {path: models/net.onnx}
      weights: {path: models/net.onnx.data}
      det: {path: models/det.onnx}
    builds: {b: {dir: prebuilt}}
    measure: {launches: 1, warmup: 0}
    suites:
      unsupported: {build: b, runtime: onnxruntime, with: {model: det, provider: qnn, runs: 1}}
      no-library:
        build: b
        runtime: onnxruntime
        with: {model: net, external_data: weights, provider: qnn, runs: 1, provider_options: {backend_path: ./no.so}}
    """
    ort.write({"phonerack.yml": config})
    obstacles = {
        "unsupported": "unsupported type or operator",
        "no-library": "no device, or no such backend in the build",
    }
    for job in ort.run("--virtual", 1, expect=1)["jobs"]:
        [case] = job["cases"]
        assert (case["failure"], case["launches"][0]["exit_code"]) == ("cpu_fallback", 0), case["reason"]
        assert case["acceleration"]["obstacle"] == obstacles[job["suite"]]


def test_a_profile_gives_each_operator_its_time(ort):
    onnx_model(ort.path / "m.onnx", "Relu", "Softmax")
    runtime = load_runtime("onnxruntime")
    options = runtime.options(model="m", runs=3)
    place = Place(["onnxruntime_perf_test"], {"model": "../m.onnx"}, {}, scratch=str(ort.path), profiled=["inference"])
    command = runtime.command(options, place)
    done = subprocess.run(command, shell=True, cwd=ort.path / "prebuilt", capture_output=True, text=True, timeout=120)
    rows = {row.name: row for row in runtime.read(options, Output(done.stdout, done.stderr)).operators}
    assert (rows["Softmax"].backend, rows["Softmax"].calls, len(rows) > 1) == ("cpu", 4, True)
    assert rows["Softmax"].time_ms > 0
