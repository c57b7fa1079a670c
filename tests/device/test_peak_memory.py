"""Peak memory: short programs, late peaks, swap and trees of processes."""

import sys
from pathlib import Path

import pytest

from tests.support.cells import GOPS
from tests.support.helpers import require
from workers.device.memory import parse_memory
from workers.instruments.peak_memory import RUSAGE
from workers.virtual import commands


def holding(megabytes, seconds=0):
    return f"{sys.executable} -IS -c 'import time; held = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'"


def peaks(case):
    return [sample.value for sample in case.samples if sample.metric == "peak_memory_mb"]


@pytest.mark.parametrize(
    ("rows", "megabytes"),
    [
        ("VmHWM:\t 3072 kB\nVmRSS:\t 2048 kB\nVmSwap:\t 4096 kB\n", 6),
        ("VmHWM:\t 8192 kB\nVmRSS:\t 2048 kB\nVmSwap:\t 1024 kB\n", 8),
        ("VmHWM:\t 2048 kB\nVmRSS:\t 2048 kB\nVmHWM:\t 1024 kB\nVmRSS:\t 1024 kB\nVmSwap:\t 2048 kB\n", 3),
        ("VmHWM:\t 4096 kB\nVmRSS:\t 4096 kB\n" * 2 + "Pss:  3072 kB\nSwapPss:  1024 kB\n" * 2, 8),
        ("", None),
    ],
    ids=["swapped", "past its peak", "swap is each process's own", "a tree", "gone"],
)
def test_swap_and_every_process_count(rows, megabytes):
    assert parse_memory(rows) == megabytes


@pytest.mark.parametrize("gnu_time", [commands.GNU_TIME, Path("/nonexistent")])
def test_a_peak_at_the_very_end_of_a_short_launch_is_measured(run_cell, monkeypatch, gnu_time):
    require(commands.GNU_TIME.exists() or gnu_time != commands.GNU_TIME, "GNU time")
    monkeypatch.setattr(commands, "GNU_TIME", gnu_time)
    case = run_cell(f"echo GOPS=1; {holding(60)}", options=GOPS)
    assert peaks(case) == pytest.approx([68] * 3, abs=8)


def test_a_small_base_is_compared_with_a_large_head(run_cell):
    case = run_cell(f"{holding(60)}; echo GOPS=1", "echo GOPS=1", GOPS)
    assert {one.metric: one.change for one in case.comparisons}["peak_memory_mb"] > 3


@pytest.mark.skipif(sys.platform != "linux", reason="samples come from /proc")
def test_processes_that_run_together_are_added_up(run_cell):
    case = run_cell(
        f"{holding(50, 1.2)} & {holding(50, 1.2)}; wait", settings="warmup: 0", expect="peak_memory_mb: '< 90'"
    )
    assert (case.status, max(peaks(case))) == ("failed", pytest.approx(112, abs=12))


def test_the_programs_own_stderr_is_kept_whole():
    stderr = "Load (s): 3\n--- rusage\nReal time (s): 0.5\nlate child\nMax RSS (KiB): 2048\nMajor faults: 0\n"
    assert RUSAGE.split(stderr) == (
        "Load (s): 3late child\n",
        "Real time (s): 0.5\nMax RSS (KiB): 2048\nMajor faults: 0\n",
    )
