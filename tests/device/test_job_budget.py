"""How a job spends its launches and its time on several cells."""

import itertools
import re
from collections import Counter

import pytest

from tests.support import adbd
from tests.support.cells import GOPS, codes, said
from tests.support.helpers import require
from workers.device.adb_device import AdbDevice
from workers.measure.launch import cooldown

BY_CELL = GOPS + ", env: {V: '{v}'}"
FOUR = "matrix: {v: [1, 2, 3, 4]}"
# Writes each launch's cell to a ledger, and sets $k to the launch's number on the phone.
LEDGER = 'echo $V >>"$HOME/ledger"; k=$(wc -l <"$HOME/ledger"); '


def ledger(run_cell):
    return run_cell.shell('cat "$HOME/ledger"').split()


def test_quiet_cells_pass_in_ten_launches_each_after_a_first_look_at_all(run_cell):
    run_cell(LEDGER + "echo GOPS=100", LEDGER + "echo GOPS=100 #", BY_CELL, more=FOUR)
    assert [case.status for case in run_cell.cases] == ["passed"] * 4
    assert ledger(run_cell)[:8] == list("11223344")
    assert len(run_cell.launches) == len(ledger(run_cell)) <= 42


def test_a_cell_that_looks_slow_is_settled_before_the_others_get_a_second_look(run_cell):
    run_cell(LEDGER + "echo GOPS=$((V == 3 ? 50 : 100))", LEDGER + "echo GOPS=100", BY_CELL, more=FOUR)
    assert [case.status for case in run_cell.cases] == ["passed", "passed", "failed", "passed"]
    assert next(itertools.groupby(ledger(run_cell)[8:]))[0] == "3"
    assert "3" not in ledger(run_cell)[20:]


def test_a_cell_with_a_wrong_output_comes_first_too(run_cell):
    options = BY_CELL + ", output: {regex: '^A:(.*)'}"
    head, base = (f"{LEDGER}echo GOPS=100; echo A:{answer}" for answer in ("$((V == 4))", "0"))
    run_cell(head, base, options, more=FOUR)
    assert "failed output differs" in codes(run_cell.cases[3])
    assert ledger(run_cell)[8:14] == ["4"] * 6


def test_a_failure_is_reported_while_a_noisy_metric_of_its_cell_is_still_measured(run_cell):
    options = "metrics: {a: {regex: 'A=(.*)', better: higher}, b: {regex: 'B=(.*)', better: higher}}"
    noisy = "echo B=$((100 + n * n * 7 % 13))"
    case = run_cell(f"echo A=50; {noisy}", f"echo A=100; {noisy}", options)
    [(_, launches_then, _)] = run_cell.early
    assert launches_then < len(run_cell.launches)
    assert {one.metric: one.verdict for one in case.comparisons} == {"a": "worse", "b": "same"}


def test_a_job_that_runs_out_of_time_says_how_much_more_would_settle_it(run_cell):
    case = run_cell("sleep 0.4; echo GOPS=100", "sleep 0.4; echo GOPS=100 #", GOPS, settings="budget_s: 1")
    [check] = [check for check in case.checks if check.status == "unknown"]
    assert (check.code, check.advice.startswith("give it about ")) == ("out_of_time", True)
    assert int(re.search(r"budget_s to (\d+)", check.advice)[1]) > 4
    assert Counter(launch.side for launch in run_cell.launches) == {"head": 2, "base": 2}


@pytest.mark.parametrize(("head", "status"), [(10, "passed"), (12, "failed")])
def test_a_deterministic_metric_gets_one_launch_of_each_side(run_cell, head, status):
    options = "metrics: {size: {regex: 'SIZE=(.*)', better: lower, deterministic: true}}"
    load = "echo 'llama_perf_context_print: load time = 900.00 ms' >&2"
    case = run_cell(f"echo SIZE={head}; {load} #", f"echo SIZE=10; {load}", options)
    assert case.status == status, said(case)
    assert {"size", "load_ms"} <= {one.metric for one in case.comparisons}
    assert [launch.warmup for launch in run_cell.launches] == [False, False]


def test_a_sweep_interleaves_its_cells_and_drops_a_clear_loser(run_cell):
    script = LEDGER + "echo GOPS=$(((V == 2 ? 5000 : 10000) + k % 3))"
    run_cell(script, None, BY_CELL, more=FOUR, launches=6)
    assert Counter(ledger(run_cell)) == {"1": 7, "2": 4, "3": 7, "4": 7}
    passes = [ledger(run_cell)[at : at + 4] for at in range(4, 16, 4)]
    assert all(sorted(one) == list("1234") for one in passes)
    assert len(set(map(tuple, passes))) > 1


def test_cells_keep_their_own_models_and_the_caches_beside_them(run_cell):
    options = "run: 'cat {model}; [ -e {model}.cache ] && echo warm; : >{model}.cache'"
    models = {"a.bin": b"first ", "b.bin": b"second "}
    run_cell.tool("command", options, {"x": b""}, more="matrix: {model: [a, b]}", models=models, settings="launches: 3")
    assert [case.produced["head"].text for case in run_cell.cases] == ["first warm", "second warm"]


@pytest.mark.parametrize(
    ("expect", "feeds_trends", "waits"),
    [("", False, False), ("", True, True), ('gops: "> 1"', False, True), ('temperature_c: "< 60"', False, True)],
)
def test_only_bounds_and_trends_wait_for_the_phone_to_cool(run_cell, monkeypatch, expect, feeds_trends, waits):
    system = run_cell.attach_phone("legacy").system
    monkeypatch.setattr(cooldown, "_WATCH_EVERY_S", 0)

    def cool(text):
        if text.startswith("waiting"):
            system.set_temperature(29)

    script = 'echo "  temperature: 380" >"$SYSTEM/state/dumpsys-battery"; echo GOPS=10'
    case = run_cell(script, f"{script} #", GOPS, expect, idle_c=29, watch=cool, feeds_trends=feeds_trends)
    assert (case.status, any(text.startswith("waiting") for text in run_cell.progress)) == ("passed", waits)
    assert sum(one.rested and one.side == "head" and not one.warmup for one in run_cell.launches) >= 3 * waits


def test_damage_that_one_cell_finds_is_not_blamed_on_another(run_cell):
    # The third launch damages the file, as failing storage would.
    script = LEDGER + '[ $k != 3 ] || echo bad >data; [ "$(cat data)" = good ] || exit 3; echo GOPS=1'
    run_cell(script, None, BY_CELL, more=FOUR, files={"data": b"good"})
    assert [case.status for case in run_cell.cases] == ["passed"] * 4


def test_cells_whose_models_do_not_fit_together_wait_for_room(run_cell, tmp_path):
    require(adbd.available(), "bubblewrap, iproute2 and tests/support/get-adbd.sh")
    models = {f"{name}.bin": name.encode() * (5 << 20) for name in "abc"}
    with adbd.real_adbd(tmp_path / "adbd", 12 << 20) as server:
        options, more = "run: 'head -c 1 {model}'", "matrix: {model: [a, b, c]}"
        phone = AdbDevice(server, adbd.SERIAL)
        run_cell.tool("command", options, {"x": b""}, more=more, models=models, settings="launches: 3", phone=phone)
    assert [case.produced["head"].text for case in run_cell.cases] == list("abc")
    assert run_cell.pushed_bytes == 15 << 20


def test_an_undeclared_metric_that_the_base_gave_only_in_its_warm_up_does_not_pass(run_cell):
    row = 'echo "| tg8 | {} ± 0.1 |"'
    run_cell(row.format(4), f"[ $n = 1 ] && {row.format(9)}; true", settings="budget_s: 0.01")
    assert "unknown speed too_few_pairs" in codes(run_cell.cases[1]), said(run_cell.cases[1])
