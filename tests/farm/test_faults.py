"""The short form of `benchmarks/faults.py`."""

import shutil
import sys

import pytest

from tests.support import servers
from tests.support.chaos import OF_HOSTS, OF_PHONES, run_chaos
from tests.support.helpers import require

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def programs():
    require(
        servers.postgres_folder() and shutil.which("redis-server") and shutil.which("flock"), "PostgreSQL and Redis"
    )


def test_a_farm_whose_every_part_breaks_loses_nothing_and_blames_no_commit(tmp_path):
    found, struck = run_chaos(tmp_path, seed=1, jobs=30)
    assert [name for name in (*OF_HOSTS, *OF_PHONES, "double_message") if not struck[name]] == []
    assert found.violations == {}, found
    assert found.retried >= 3
    assert found.passed >= 0.8 * found.jobs >= 24, found


def test_with_the_guards_off_the_phones_see_two_jobs_at_once(tmp_path):
    unguarded = [sys.executable, "-m", "tests.support.unguarded"]
    found, _ = run_chaos(tmp_path, seed=1, jobs=10, hosts=1, faults=(), doubled_share=1, seconds=40, command=unguarded)
    assert found.overlaps > 0, found
