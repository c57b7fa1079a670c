"""Suites with `runtime: pytest`, through the command."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import junitparser
import pytest

from tests.support import adbd
from tests.support.helpers import require
from tests.support.projects import home

CONFIG = """
builds: {tests: {dir: tests}}
suites:
  smoke:
    build: tests
    runtime: pytest
    with: {tests: test_it.py, env: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: '1'}}
"""
TESTS = """
import os, subprocess, pytest

def test_serial(phone_facts, record_metric):
    serial = subprocess.check_output(["adb", "shell", "getprop", "ro.serialno"], text=True).strip()
    print("on", phone_facts["alias"])
    record_metric("frames", 7, better="higher")
    assert serial == phone_facts["serial"]

def test_answer(phone):
    assert phone.shell(f"cat {os.environ['PHONERACK_BUILD']}/answer.txt") == "42"
"""


@pytest.fixture
def suite(project):
    project.commit({"phonerack.yml": CONFIG, "tests/test_it.py": TESTS, "tests/answer.txt": "42"})
    return project


def outcomes(run):
    return sorted((case["name"].partition("::")[2], case["status"]) for job in run["jobs"] for case in job["cases"])


def test_two_adbd_phones_give_four_cases_and_exit_1(suite, tmp_path, monkeypatch):
    require(adbd.available(), "Debian's adbd: run tests/support/get-adbd.sh")
    suite.commit({"tests/answer.txt": "41"})
    with adbd.real_adbd(tmp_path / "adbd", phones=2) as server:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(server.port))
        run = suite.run(expect=1)
    assert outcomes(run) == [("test_answer", "failed")] * 2 + [("test_serial", "passed")] * 2
    assert [job["cases"][0]["output"].split()[-1] for job in run["jobs"]] == [job["phone"] for job in run["jobs"]]
    assert "assert '41' == '42'" in run["reason"]


@pytest.mark.slow
def test_a_broken_test_is_reported_reproduced_and_bisected(suite, adb, attach_phone):
    attach_phone()
    suite.commit({"other.txt": "x"})
    culprit = suite.commit({"tests/answer.txt": "41"})
    assert outcomes(suite.run("--base", "HEAD~2", expect=1)) == [("test_answer", "failed"), ("test_serial", "passed")]

    logs = suite.phonerack("logs").stdout
    assert "=== smoke on virtual-flagship, launch 2 (base)" in logs and "on virtual-flagship\n" in logs
    junit = junitparser.JUnitXml.fromstring(suite.phonerack("report", "--format", "junit").stdout.encode())
    passed, failed = list(junit)[1]
    assert "frames: 7" in passed.system_out and "on virtual-flagship" in passed.system_out
    assert "'41' == '42'" in failed.result[0].text
    assert "'41'" not in suite.phonerack("report", "--redact", "--format", "json").stdout
    plan = json.loads(suite.phonerack("plan", "--base", "HEAD~2", "--json").stdout)
    assert plan["jobs"][0]["launches"] == [2, 2] and not any("never" in line for line in plan["assumptions"])
    assert suite.phonerack("noise").returncode == 2

    path = os.pathsep.join([str(Path(adbd.BUNDLED_ADB).parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    script, env = suite.phonerack("repro").stdout, os.environ | {"PATH": path, "TMPDIR": str(suite.path.parent)}
    again = subprocess.run(["sh"], input=script, env=env, capture_output=True, text=True, timeout=120)
    assert "'41' == '42'" in again.stdout and "= 1 failed in" in again.stdout, again.stdout + again.stderr

    assert "--check metric" in suite.phonerack("bisect", "HEAD~2", "--metric", "frames").stderr
    found = suite.phonerack("bisect", "HEAD~2")
    assert found.returncode == 0 and f"{culprit[:7]} is the first bad commit" in found.stdout


@pytest.mark.slow
def test_skipped_and_known_tests_pass_a_run_only_beside_one_that_ran(suite):
    skipped = "@pytest.mark.skip\ndef test_later(): pass\n"
    known = "    known_failures: {reason: a bug, when: {case: 'test_it.py::test_answer'}}\n"
    suite.commit({"phonerack.yml": CONFIG + known, "tests/test_it.py": TESTS + skipped, "tests/answer.txt": "41"})
    assert suite.run("--virtual", 1)["reason"] == "2 cases on 1 phone; 1 known failure; some were not tested"
    suite.commit({"tests/test_it.py": f"import pytest\n{skipped}"})
    assert suite.run("--virtual", 1, expect=3)["reason"].startswith("nothing ran")


@pytest.mark.slow
def test_a_phone_that_drops_out_during_a_test_is_tried_again(suite, adb, attach_phone, tmp_path):
    attach_phone()
    tests = f"""
        import os, subprocess
        def test_it():
            if not os.path.exists(mark := {str(tmp_path / "dropped")!r}):
                open(mark, "w")
                subprocess.run(["adb", "-L", "tcp:{adb.port}", "reconnect"], timeout=30)
                assert 0, "the phone is gone"
    """
    suite.commit({"tests/test_it.py": tests})
    assert outcomes(suite.run()) == [("test_it", "passed")] and (tmp_path / "dropped").exists()


@pytest.mark.slow
def test_a_repro_script_does_not_run_a_forks_tests_on_this_computer(suite):
    suite.run("--virtual", 1)
    with closing(sqlite3.connect(home() / "phonerack.db")) as database, database:
        database.execute("update runs set trusted = 0")
    script = suite.phonerack("repro").stdout
    done = subprocess.run(["/bin/sh"], input=script, env={"PATH": "/none"}, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "come from a fork" in done.stderr) == (1, True)
