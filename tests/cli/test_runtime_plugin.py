"""The example of a runtime in a package of its own."""

import json
import tomllib

import pytest

from tests.support.docs import ROOT
from tests.support.plugins import install_plugin
from tests.support.projects import COMMAND, phonerack

EXAMPLE = ROOT / "examples/runtime-plugin"
CONFIG = """
builds: {b: {run: install tinynn $OUT}}
suites:
  good: {build: b, runtime: tinynn, with: {device: dsp}, expect: {backend: dsp, offload: {nodes: '> 70%'}}}
  idle: {build: b, runtime: tinynn, with: {device: dsp, env: {NODES: 0}}}
  old: {build: b, runtime: tinynn, with: {device: dsp, env: {OLD: 1}}}
measure: {launches: 1, warmup: 0}
"""
TOOL = """#!/bin/sh
[ -z "$OLD" ] || { echo 'tinynn: firmware 3 is too old' >&2; exit 1; }
echo "tinynn: ${NODES:-7} of 9 nodes on dsp"
[ -z "$3" ] || printf 'tinynn op: %s ms\\n' 'conv2d on dsp took 3' 'conv2d on dsp took 1.5' 'topk on cpu took 2'
echo 'tinynn: mean 6.5 ms, 12 spills'
"""


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    code = (EXAMPLE / "phonerack_tinynn.py").read_text()
    assert len(code.splitlines()) < 80
    [(group, names)] = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"].items()
    points = f"[{group}]\ntinynn = {names['tinynn'].replace('phonerack_tinynn', 'my_package')}\n"
    install_plugin(tmp_path, monkeypatch, code, points)
    project.commit({"phonerack.yml": CONFIG, "tinynn": TOOL})
    return lambda *words: phonerack(*words, cwd=project.path, command=COMMAND)


@pytest.mark.slow
def test_a_run_has_its_backend_signature_metric_and_operator_table(run):
    result = json.loads(run("run", "--virtual", 1, "--profile", "--json").stdout)
    good, idle, old = (job["cases"][0] for job in result["jobs"])
    assert [case["failure"] for case in (good, idle, old)] == [None, "cpu_fallback", "dsp_firmware"]
    assert (good["status"], good["offload"][0]["hardware"], good["metrics"]["spills"]["value"]) == ("passed", "npu", 12)
    assert [check["advice"] for check in old["checks"] if check["status"] == "failed"] == ["Update the phone."]
    rows = [(row["name"], row["place"], row["head_ms"]) for row in good["profile"]["operators"]]
    assert rows == [("conv2d", "dsp", 4.5), ("topk", "cpu", 2)]


@pytest.mark.slow
def test_explain_reads_its_log(run, tmp_path):
    lines = ["tinynn: 0 of 9 nodes on dsp", "tinynn op: topk on cpu took 2 ms", "tinynn: firmware 3 is too old"]
    (tmp_path / "log").write_text("".join(f"03-04 10:11:12.131  4100  4133 I nn: {line}\n" for line in lines))
    found = json.loads(run("explain", tmp_path / "log", "--json").stdout)
    assert (found["failure"], found["advice"]) == ("dsp_firmware", "Update the phone.")
    assert [(one["backend"], one["hardware"], one["total"]) for one in found["offload"]] == [("dsp", "npu", 9)]
    assert found["operators"] == [{"name": "topk", "backend": "cpu", "time_ms": 2, "calls": 1}]
