"""The pytest runtime, with real pytest and a virtual phone."""

import sys
import textwrap
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from orchestrator.analysis.verdict import judge_case
from orchestrator.config.schema import KnownFailure
from tests.support.cells import codes, said
from workers.common.errors import Cancelled, LabError
from workers.common.secret_masking import SecretMasker
from workers.device.adb_device import AdbDevice
from workers.measure.context import HostForTests
from workers.protocol import CaseResult

HEADER = "import os, signal, subprocess, sys, threading, time, pytest\n"
# Other installed plugins would take most of each run's time.
ALONE = "PYTEST_DISABLE_PLUGIN_AUTOLOAD: '1'"
PASSES = "def test_a(): pass\n"
slow = pytest.mark.slow


@pytest.fixture
def run(run_cell):
    """Runs each side's test_it.py, or its files, and returns the cases by their names within that module."""

    def files(side):
        if isinstance(side, str):
            side = {"test_it.py": side}
        return side and {
            name: (HEADER * name.endswith(".py") + textwrap.dedent(text)).encode() for name, text in side.items()
        }

    def run(head, base=None, options="", env=ALONE, **more):
        run_cell.tool("pytest", f"env: {{{env}}}, {options}", files(head), files(base), **more)
        return {case.name.removeprefix("test_it.py::"): case for case in run_cell.cases}

    return run


def excuse(case, known):
    return judge_case(CaseResult(**dict(case)), known).known_failure


def statuses(cases):
    return {name: case.status for name, case in cases.items()}


def test_each_way_for_a_test_to_end_gives_its_own_case(run):
    cases = run("""
        @pytest.fixture
        def early(): raise OSError("no file")
        @pytest.fixture
        def late():
            yield
            raise OSError("no tidying")
        def test_passes(): print("said so")
        def test_fails():
            print("about to")
            assert 1 + 1 == 3
        def test_setup(early): pass
        def test_teardown(late): pass
        def test_skips(): pytest.skip("not today")
        @pytest.mark.xfail(reason="a bug")
        def test_xfail(): assert 0
        @pytest.mark.xfail(reason="a bug")
        def test_xpass(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        @pytest.mark.phonerack(soc="other")
        def test_elsewhere(): assert 0
        def test_part_fails(subtests):
            with subtests.test(): assert 0
        def test_part_skips(subtests):
            with subtests.test(): pytest.skip("part")
        def test_exits(): sys.exit(0)
        def test_forks():
            if child := os.fork(): os.waitpid(child, 0)
    """)
    by_status = {
        status: {name[5:] for name in cases if cases[name].status == status} for status in statuses(cases).values()
    }
    assert by_status == {
        "passed": {"passes", "xpass", "part_skips", "forks"},
        "failed": {"fails", "setup", "teardown", "strict", "part_fails", "exits"},
        "skipped": {"skips", "xfail", "elsewhere"},
    }
    assert "said so" in cases["test_passes"].produced["head"].text
    assert cases["test_fails"].reason == "the test failed: assert (1 + 1) == 3"
    assert "about to" in cases["test_fails"].produced["head"].text
    assert cases["test_teardown"].reason == "the test failed in its tear-down: OSError: no tidying"
    assert (cases["test_skips"].reason, cases["test_elsewhere"].reason) == ("not today", "needs a phone with soc other")
    assert cases["test_xfail"].known_failure.endswith("a bug")
    assert codes(cases["test_xpass"], "notice") == ["known now_passes"]


def test_tests_reach_the_phone_and_the_files_and_get_no_secret(run, run_cell, monkeypatch, tmp_path, files):
    monkeypatch.setenv("PHONERACK_TOKEN", "the-workers-own-token")
    monkeypatch.setenv("OTHER_SETTING", "of the host")
    tests = """
        def test_phone(phone, phone_facts):
            assert phone.getprop("ro.serialno") == phone_facts["serial"] == "TEST0001"
            assert subprocess.check_output(["adb", "shell", "getprop ro.serialno"]) == b"TEST0001\\n"
            assert phone.shell(f"cat {os.environ['PHONERACK_BUILD']}/data/x.txt") == open("data/x.txt").read() == "x"
            assert phone.shell(f"cat {os.environ['PHONERACK_MODEL']}") == "weights"
            open("data/x.txt", "w").write("overwritten")
        def test_environment():
            assert not {"PHONERACK_TOKEN", "OTHER_SETTING"} & set(os.environ)
        def test_leaks():
            print(os.environ["API_KEY"], "the-workers" + "-own-token")
            raise ValueError(os.environ["API_KEY"])
    """
    host = HostForTests(tmp_path, SecretMasker([("PHONERACK_TOKEN", "the-workers-own-token")]))
    head, env = {"test_it.py": tests, "data/x.txt": "x"}, f"{ALONE}, API_KEY: s3cr3t-of-the-suite"
    cases = run(head, options="model: m", env=env, models={"m.bin": b"weights"}, host=host)
    assert statuses(cases) == {"test_phone": "passed", "test_environment": "passed", "test_leaks": "failed"}
    stored = cases["test_leaks"].model_dump_json() + files.fetch(run_cell.launches[0].log).read_text()
    assert "s3cr3t" not in stored and "own-token" not in stored.replace('"-own-token', "")
    assert "[redacted API_KEY] [redacted PHONERACK_TOKEN]" in stored
    assert not list(tmp_path.glob("pytest-*"))


def test_a_host_that_takes_no_builds_runs_no_tests(run, tmp_path):
    cases = run(f"open({str(tmp_path / 'ran')!r}, 'w')", host=None)
    assert statuses(cases) == {"pytest": "inconclusive"} and "--no-builds" in cases["pytest"].reason
    assert not (tmp_path / "ran").exists()


def test_only_a_failure_that_the_base_lacks_is_the_heads(run):
    head = "def test_old(): assert 0\ndef test_broken(): assert 0\ndef test_new(): assert 0\ndef test_fixed(): pass"
    base = "def test_old(): assert 0\ndef test_broken(): pass\ndef test_fixed(): assert 0\ndef test_gone(): pass"
    cases = run(head, base)
    assert statuses(cases) == {
        "test_old": "inconclusive",
        "test_broken": "failed",
        "test_new": "failed",
        "test_fixed": "passed",
        "test_gone": "skipped",
    }
    assert codes(cases["test_old"]) == ["unknown test both_sides_fail"]
    known = [KnownFailure(reason="old", when={"case": "test_it.py::test_old"})]
    assert [excuse(case, known) for case in cases.values()] == ["old", None, None, None, None]


@slow
def test_the_base_is_only_listed_while_the_head_passes(run, tmp_path):
    cases = run(PASSES, f"{PASSES}def test_gone(): open({str(tmp_path / 'ran')!r}, 'w')")
    assert statuses(cases) == {"test_a": "passed", "test_gone": "skipped"} and not (tmp_path / "ran").exists()


@slow
@pytest.mark.parametrize(
    ("base", "options", "status"),
    [
        ({"other.txt": ""}, "tests: test_it.py", "failed"),
        ("def test_other(): assert 0", "tests: 'test_it.py::test_a'", "failed"),
        ("def test_a(): assert 0\ndef test_other(): pass", "tests: 'test_it.py::test_a'", "inconclusive"),
        ("syntax error", "", "inconclusive"),
        ({"conftest.py": "1 / 0", "test_it.py": PASSES}, "", "inconclusive"),
        (f"def test_first(): os._exit(0)\n{PASSES}", "", "inconclusive"),
    ],
)
def test_a_base_clears_itself_only_by_running_the_test_or_lacking_it(run, base, options, status):
    cases = run("def test_a(): assert 0", base, options)
    assert cases["test_a"].status == status and "test_other" not in cases


@slow
@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("os._exit(0)", "failed", "ended pytest, which exited with status 0"),
        ("os.abort()", "failed", "died of SIGABRT"),
        ("time.sleep(60)", "failed", "did not finish within 4 s"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "inconclusive", "pytest stopped"),
        ("pytest.exit('enough', returncode=0)", "inconclusive", "pytest stopped"),
    ],
)
def test_pytest_ending_part_way_passes_nothing_that_did_not_run(run, body, status, words):
    cases = run(f"{PASSES}def test_b(): {body}\ndef test_c(): pass", settings="timeout_s: 4")
    assert [cases[f"test_{name}"].status for name in "abc"] == ["passed", status, "inconclusive"]
    assert words in cases["test_b"].reason
    assert "sleep" not in body or "in test_b" in cases["test_b"].checks[0].detail
    assert not excuse(cases["test_c"], [KnownFailure(reason="any")])


@slow
@pytest.mark.parametrize(
    ("head", "base", "options", "wanted"),
    [
        ("", None, "", {"pytest": "inconclusive"}),
        ("", PASSES, "", {"pytest": "failed"}),
        (PASSES, None, "tests: absent.py", {"pytest": "inconclusive"}),
        (PASSES, None, "args: [--absent]", {"pytest": "inconclusive"}),
        (PASSES, None, "args: [--setup-only]", {"test_a": "inconclusive", "pytest": "inconclusive"}),
        (PASSES, None, "python: absent-python", {"pytest": "inconclusive"}),
        ({"conftest.py": "1 / 0", "test_it.py": PASSES}, PASSES, "", {"pytest": "failed"}),
        ({"test_it.py": PASSES, "test_x.py": "1 / 0"}, None, "", {"test_x.py": "failed", "test_a": "passed"}),
        ("import absent_package", None, "", {"test_it.py": "inconclusive"}),
        ("import absent_package", PASSES, "", {"test_it.py": "failed"}),
        ("pytest.importorskip('absent_package')", PASSES, "", {"test_it.py": "skipped"}),
        (f"import atexit; atexit.register(os.abort)\n{PASSES}", None, "", {"test_a": "passed", "pytest": "failed"}),
    ],
)
def test_a_run_that_goes_wrong_as_a_whole_is_never_green(run, head, base, options, wanted):
    assert statuses(run(head if head else {"test_it.py": ""}, base, options)) == wanted


@slow
@pytest.mark.parametrize("env", [ALONE, ""], ids=["without xdist", "with xdist"])
def test_the_projects_options_neither_stop_early_nor_share_the_phone(run, env):
    tests = "def test_a(): assert 0\ndef test_b(): assert 'PYTEST_XDIST_WORKER' not in os.environ"
    cases = run({"test_it.py": tests, "pytest.ini": "[pytest]\naddopts = -x -n 2 --dist=load --sw"}, env=env)
    assert statuses(cases) == {"test_a": "failed", "test_b": "passed"}


@slow
def test_names_are_unique_and_short_and_output_is_bounded(run):
    tests = """
        @pytest.mark.parametrize("n", [1, 2], ids=["x" * 5000 + "a", "x" * 5000 + "b"])
        def test_long(n): pass
        @pytest.mark.parametrize("path", [1], ids=[__file__])
        def test_path(path): pass
        def test_loud(): print("first\\0\\x1b[2J"); print("noise\\n" * 2_000_000); print("last")
    """
    cases = run(tests, options="tests: [test_it.py, test_it.py], args: [--keep-duplicates]")
    assert len(cases) == 8 and max(map(len, cases)) < 400
    assert {"test_path[test_it.py]", "test_path[test_it.py] #2"} < cases.keys()
    text = cases["test_loud"].produced["head"].text
    assert len(text) < 21_000 and "first\\x00\n" in text and text.endswith("last")


def test_bounds_hold_for_each_test_that_records_the_metric(run):
    tests = """
        def test_fast(record_metric):
            for value in (1, 2, 90): record_metric("latency_ms", value)
            record_metric("fps", 30, better="higher")
        def test_slow(record_metric): record_metric("latency_ms", 11)
        def test_none(): pass
        def test_no_number(record_metric): record_metric("latency_ms", float("nan"))
    """
    cases = run(tests, expect="latency_ms: '< 10', misspelt: '> 1'")
    assert list(statuses(cases).values()) == ["passed", "failed", "passed", "failed", "inconclusive"]
    assert cases["test_fast"].better == {"latency_ms": "lower", "fps": "higher"}
    assert said(cases["pytest"]) == "unknown metric no_evidence: misspelt was not reported; expected > 1"


@slow
def test_too_many_tests_are_refused_before_they_run(run):
    cases = run("@pytest.mark.parametrize('n', range(5001))\ndef test_a(n): time.sleep(1)")
    assert "the limit is 5,000" in cases["pytest"].reason


@slow
def test_the_budget_ends_a_long_suite_without_blaming_a_test(run):
    cases = run("def test_a(): time.sleep(60)", settings="budget_s: 4")
    assert set(statuses(cases).values()) == {"inconclusive"} and "budget_s" in cases["pytest"].checks[0].advice


@slow
def test_a_python_without_phonerack_gets_the_plugin(run, tmp_path):
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for installed in Path(pytest.__file__).parents[1].iterdir():
        if "phonerack" not in installed.name:
            (libraries / installed.name).symlink_to(installed)
    tests, python = (
        "def test_a(phone_facts): assert phone_facts['virtual']",
        f'#!/bin/sh\nexec {sys.executable} -S "$@"',
    )
    bare = partial(run, {"test_it.py": tests, "python": python}, options="python: ./python")
    [case] = bare(env=f"{ALONE}, PYTHONPATH: '{libraries}'").values()
    assert case.status == "passed", case.checks
    [case] = bare(env="").values()
    assert case.status == "inconclusive" and "No module named pytest" in case.checks[0].detail


@slow
@pytest.mark.parametrize("ending", ["cancelled", "lost"])
def test_a_job_that_is_cut_off_reports_no_test_and_leaves_no_process(run, run_cell, adb, tmp_path, ending):
    note, cancel, virtual = tmp_path / "child", threading.Event(), run_cell.attach_phone()
    tests = f"""
        def test_a(): assert 0
        def test_b():
            open({str(note)!r}, "w").write(str(subprocess.Popen(["sleep", "100"]).pid))
            time.sleep(100)
    """

    def watch(_):
        if note.exists() and note.read_text() and not cancel.is_set():
            cancel.set() if ending == "cancelled" else adb.ask(f"host:disconnect:{virtual.adb_serial}")

    with pytest.raises(Cancelled if ending == "cancelled" else LabError):
        run(tests, phone=AdbDevice(adb, virtual.adb_serial, cancel), watch=watch)
    assert not run_cell.cases
    child, deadline = int(note.read_text()), time.monotonic() + 10
    while psutil.pid_exists(child) and psutil.Process(child).status() != "zombie":
        assert time.monotonic() < deadline
        time.sleep(0.05)
