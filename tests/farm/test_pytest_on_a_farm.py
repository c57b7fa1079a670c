"""Users' tests on a farm: as a suite on its workers, and with plain pytest from a laptop."""

import shutil
import subprocess
import sys

import pytest

from tests.support.farm import running_farm
from tests.support.helpers import require, wait_for

pytestmark = pytest.mark.slow

TESTS = """
import os, pytest

@pytest.mark.phonerack(soc="sm8750")
@pytest.mark.parametrize("n", range(4))
def test_it(phone, n):
    print("token", os.environ.get("PHONERACK_TOKEN"))
    assert phone.getprop("ro.soc.model") == "SM8750"
"""


def test_only_hosts_that_build_run_a_suite_and_any_lends_to_plain_pytest(postgres, project, tmp_path, monkeypatch):
    require(shutil.which("redis-server"), "redis-server")
    config = "builds: {b: {dir: tests}}\nsuites: {s: {build: b, runtime: pytest}}"
    project.commit({"phonerack.yml": config, "tests/test_it.py": TESTS})
    with running_farm(tmp_path / "farm", postgres.new_database()) as farm:
        farm.add_worker("open", "--virtual", "1")
        farm.add_worker("closed", "--virtual", "1", "--no-builds")
        farm.wait_until_ready()
        wait_for(lambda: [phone["state"] for phone in farm.client.pages("/devices")] == ["ready"] * 2)
        monkeypatch.setenv("PHONERACK_URL", farm.url)
        monkeypatch.setenv("PHONERACK_TOKEN", farm.new_token("laptop", "submit"))
        run = project.run()
        [job] = run["jobs"]
        assert [case["output"].split()[-1] for case in job["cases"]] == ["None"] * 4
        assert "has --no-builds, so it runs no tests on its host, closed" in run["not_tested"][0]
        command = [sys.executable, "-m", "pytest", "-n3", "tests"]
        done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, timeout=240)
        assert "4 passed" in done.stdout, done.stdout + done.stderr
