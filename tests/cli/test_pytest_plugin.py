"""The pytest plugin, in real pytest processes that lease virtual phones."""

import json
import os
import subprocess
import sys
import textwrap
from itertools import pairwise

import pytest

from tests.support.leases import holding
from tests.support.projects import phonerack

HEADER = "import os, subprocess, sys, time, pytest\n"
slow = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    def run(tests, *arguments, env=os.environ, **files):
        for name, text in {"test_it": tests, **files}.items():
            (tmp_path / f"{name}.py").write_text(HEADER + textwrap.dedent(text))
        # Only these plugins load, by their entry points. Others would take most of the time.
        command = [sys.executable, "-m", "pytest", *arguments, "-p", "phonerack", "-q", "-rA", "-Werror", "test_it.py"]
        env = {**env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=240)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def two_phones(attach_phone):
    attach_phone("flagship", "BIG"), attach_phone("midrange", "SMALL")


@pytest.mark.parametrize("place", ["conftest", "own_plugin"])
def test_a_project_that_does_not_use_it_keeps_its_phone_and_loads_nothing(run, place):
    tests = """
        def test_own(phone): assert phone == "555-0100"
        def test_light():
            assert "pytest_phonerack.plugin" in sys.modules
            assert not {"adbutils", "workers", "orchestrator", "pytest_phonerack.leasing"} & set(sys.modules)
    """
    own = {place: "@pytest.fixture\ndef phone(): return '555-0100'"}
    said = run(tests, *["-p", place] * (place != "conftest"), **own)
    assert "2 passed" in said and "phonerack" not in said


def test_markers_are_matched_against_a_given_phone(run):
    tests = """
        pytestmark = pytest.mark.phonerack(soc="other", tag="lab")
        @pytest.mark.phonerack(soc=["sm8650", "SM8750"], gpu="adreno")
        def test_closest_counts(phone_facts): assert phone_facts["alias"] == "mine"
        @pytest.mark.phonerack(soc="sm*", tag="rooted")
        def test_tags_add_up(): assert 0
        @pytest.mark.phonerack(sock="sm8750")
        def test_misspelt(): pass
    """
    given = json.dumps({"alias": "mine", "soc": "SM8750-AC", "gpu": "Adreno 830", "tags": ["lab"]})
    said = run(tests, env=os.environ | {"PHONERACK_PHONE": given})
    assert "1 passed, 1 skipped, 1 error" in said
    assert "needs a phone with soc sm*, tag lab and rooted" in said and "not 'sock'" in said


@slow
def test_plain_pytest_leases_when_a_test_needs_it_and_changes_phones_for_a_marker(run, two_phones, tmp_path):
    tests = """
        from adbutils import adb
        SEEN = []

        def serial(): return subprocess.check_output(["adb", "shell", "getprop ro.serialno"], text=True).strip()

        @pytest.fixture(scope="module")
        def prepared(phone):
            SEEN.append("up " + serial())
            yield
            SEEN.append("down " + serial())

        def test_none_yet(): assert "PHONERACK_PHONE" not in os.environ
        @pytest.mark.phonerack(soc="sm8750")
        def test_big(phone, prepared, record_metric):
            assert phone.getprop("ro.serialno") == adb.device().getprop("ro.serialno") == "BIG"
            assert len(adb.device_list()) == 1
            record_metric("fps", 30)
        def test_any(prepared): assert SEEN == ["up BIG"]
        @pytest.mark.skip
        @pytest.mark.phonerack(soc="sm6450")
        def test_skipped_anyway(phone): pass
        def test_still_the_same(prepared): assert SEEN == ["up BIG"]
        @pytest.mark.phonerack(serial="SMALL")
        def test_marker_alone(): assert serial() == "SMALL" and SEEN == ["up BIG", "down BIG"]
        @pytest.mark.phonerack(soc="absent")
        def test_no_such_phone(phone): assert 0
        @pytest.mark.phonerack(soc="sm6450")
        def test_after_that(phone, prepared): assert phone.getprop("ro.serialno") == "SMALL" and SEEN[-1] == "up SMALL"
    """
    said = run(tests, "--junitxml=out.xml", "-o", "junit_family=xunit1")
    assert "6 passed, 2 skipped" in said and "no phone has soc absent" in said, said
    assert '<property name="fps" value="30.0" />' in (tmp_path / "out.xml").read_text()
    assert phonerack("lease", "--phone", "SMALL", "--wait", "5s", "true").returncode == 0


@slow
@pytest.mark.parametrize("dist", ["load", "worksteal"])
def test_more_processes_than_phones_all_finish_and_never_share_one(run, two_phones, tmp_path, dist):
    tests = """
        on_big = pytest.mark.phonerack(serial="BIG")
        @pytest.mark.parametrize("n", [*range(9), *(pytest.param(n, marks=on_big) for n in (9, 10))])
        def test_it(phone, n):
            began, serial = time.time(), phone.getprop("ro.serialno")
            time.sleep(0.3)
            print(serial, began, time.time(), file=(file := open(f"{n}.used", "w")))
            file.close()
            assert n < 9 or serial == "BIG"
    """
    said = run(tests, "-p", "xdist", "-n3", f"--dist={dist}")
    assert "11 passed" in said, said
    used = sorted(
        (serial, float(a), float(b)) for serial, a, b in (p.read_text().split() for p in tmp_path.glob("*.used"))
    )
    assert all(one[0] != next_one[0] or one[2] <= next_one[1] for one, next_one in pairwise(used))


@slow
def test_inside_a_lease_it_uses_that_phone_and_outside_it_waits_once(run, two_phones):
    tests = "def test_a(phone): assert phone.getprop('ro.serialno') == 'SMALL'\ndef test_b(phone): pass"
    with holding("--phone", "SMALL") as holder:
        assert "2 passed" in run(tests, env=holder.env)
        said = run(tests, "--phonerack-phone=SMALL", "--phonerack-wait=1s")
    assert "2 errors" in said and "no phone was leased" in said, said


@slow
def test_a_lease_that_runs_out_is_taken_again(run, two_phones):
    tests = "def test_a(phone): time.sleep(6)\ndef test_b(phone): assert phone.shell('echo hi') == 'hi'"
    assert "2 passed" in run(tests, "--phonerack-for=5s")


@slow
def test_with_no_phone_at_all_a_marked_test_is_an_error_and_not_a_skip(run, adb):
    said = run("@pytest.mark.phonerack(soc='sm8750')\ndef test_it(): pass")
    assert "1 error" in said and "no phone is attached" in said
