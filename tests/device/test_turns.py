"""Resident programs, which stay loaded and take turns."""

import itertools

import pytest

from tests.support import adbd
from tests.support.cells import GOPS, codes, said
from tests.support.helpers import require
from workers.device.adb_device import AdbDevice
from workers.measure import turns as taking_turns

RESIDENT = GOPS + ", resident: true"


def resident(turn, start="true"):
    return f"{start}; t=0; while read -r _; do t=$((t + 1)); {turn}; done"


@pytest.fixture(params=["virtual", "adbd"])
def on_either(request, tmp_path):
    if request.param == "virtual":
        yield {}
        return
    require(adbd.available(), "bubblewrap, iproute2 and tests/support/get-adbd.sh")
    with adbd.real_adbd(tmp_path / "adbd") as server:
        yield {"phone": AdbDevice(server, adbd.SERIAL)}


@pytest.mark.parametrize(("speed", "verdict"), [(100, "same"), (90, "worse")])
def test_both_sides_take_turns_and_are_restarted(run_cell, monkeypatch, speed, verdict):
    monkeypatch.setattr(taking_turns, "_SHORTEST_S", 60)  # or a busy host would cut sessions short
    note = 'echo {} >>"$HOME/turns"; echo GOPS={}'
    case = run_cell(resident(note.format("h", speed)), resident(note.format("b", 100)), RESIDENT)
    [found] = [one for one in case.comparisons if one.metric == "gops"]
    assert (found.verdict, found.change) == (verdict, pytest.approx(speed / 100 - 1, abs=0.002)), said(case)
    assert [launch.turns for launch in run_cell.launches[:4]] == [0, 0, 3, 3]
    assert len(run_cell.launches) >= 2 + 2 * 7
    turns = run_cell.shell('cat "$HOME/turns"').split()[2:]
    sessions = ["".join(turns[at : at + 8]) for at in range(0, len(turns), 8)]
    assert set(sessions) == {"hb" * 4, "bh" * 4}


def test_the_idle_side_is_stopped(run_cell, on_either):
    # Each side says how many of the two programs are stopped while it works.
    start = "echo $$ >>../../pids"
    count = 'for p in $(tail -n 2 ../../pids); do grep -h "^State:.T" /proc/$p/status; done 2>/dev/null | wc -l'
    script = resident(f"echo STOPPED=$({count}) GOPS=1", start)
    options = "metrics: {stopped: {regex: 'STOPPED= *(\\d+)', better: higher}}, resident: true"
    case = run_cell(script, f"{script} #", options, **on_either)
    assert {sample.value for sample in case.samples if sample.metric == "stopped"} == {1}, said(case)
    assert run_cell.launches[-1].turns


def test_a_program_that_cannot_load_beside_the_other_is_launched_in_turn(run_cell):
    start = 'mkdir "$HOME/npu" || exit 9'
    script = resident("echo GOPS=100", start) + '; rmdir "$HOME/npu"'
    case = run_cell(script, f"{script} #", RESIDENT)
    assert (case.status, "notice turns no_turns" in codes(case)) == ("passed", True), said(case)
    assert not any(launch.turns or launch.failure for launch in run_cell.launches)


def test_programs_that_would_not_fit_are_launched_in_turn(run_cell):
    (run_cell.attach_phone().system.folder / "proc/meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 1024 kB\n")
    script = resident("echo GOPS=100")
    case = run_cell(script, f"{script} #", RESIDENT, 'peak_memory_mb: "< 1000"')
    assert (case.status, "and 1 MB are free" in said(case)) == ("passed", True), said(case)
    assert not any(launch.turns for launch in run_cell.launches)


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("kill -s SEGV $$", "crash"),
        ("exit 0", "missing_metric"),
        pytest.param("sleep 60", "timeout", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_head_that_fails_in_a_later_turn_fails_the_case(run_cell, monkeypatch, sleep, fault, failure):
    monkeypatch.setattr(taking_turns, "_SHORTEST_S", 60)
    head = resident(f"[ $t != 3 ] || {fault}; echo GOPS=100", f"{sleep} &\ntrue")
    case = run_cell(head, resident("echo GOPS=100"), RESIDENT, settings="timeout_s: 1" * (failure == "timeout"))
    assert (case.status, case.failure) == ("failed", failure), said(case)
    assert sleep.alive() == []


def test_process_offsets_as_large_as_the_tolerance_raise_no_alarm(run_cell):
    offsets = " ".join(map(str, itertools.islice(itertools.cycle([985, 1015, 1000, 985, 1010]), 200)))
    script = resident("echo GOPS=$own", f'echo >>"$HOME/all"; set -- {offsets}; shift $(wc -l <"$HOME/all"); own=$1')
    case = run_cell(script, f"{script} #", RESIDENT)
    assert case.status == "passed", said(case)


def test_alone_it_takes_one_turn_and_need_not_exit_by_itself(run_cell):
    case = run_cell("echo loading; read -r _; echo GOPS=7; sleep 60", None, RESIDENT, launches=1)
    assert (case.status, case.produced["head"].text) == ("passed", "loading\nGOPS=7")


@pytest.mark.slow
def test_its_output_is_checked_as_that_of_one_turn(run_cell):
    options = RESIDENT + ", output: {regex: '^A:(.*)'}"
    same, other = (resident(f"echo A:{answer}; echo GOPS=100") for answer in ("42", "43"))
    assert "passed output matches" in codes(run_cell(same, f"{same} #", options))
    assert "failed output differs" in codes(run_cell(other, same, options))


@pytest.mark.slow
def test_a_stopped_program_that_is_killed_in_a_later_session_has_not_failed(run_cell, monkeypatch):
    monkeypatch.setattr(taking_turns, "_SHORTEST_S", 60)
    head = resident("echo GOPS=100", 'echo $$ >"$HOME/pid"')
    base = resident('[ $n$t != 42 ] || { kill -s KILL $(cat "$HOME/pid"); sleep 1; }; echo GOPS=100')
    case = run_cell(head, base, RESIDENT)
    assert (case.status, "notice turns no_turns" in codes(case)) == ("passed", True), said(case)
    assert any(launch.turns for launch in run_cell.launches) and not any(launch.failure for launch in run_cell.launches)
