"""Energy, on a virtual phone with scripted gauges and a stand-in for Perfetto."""

import json
import sys
from dataclasses import replace

import pytest

from tests.support.cells import said
from tests.support.helpers import wait_for
from tests.support.output import LLAMA_FLAGS, script
from tests.support.traces import PERFETTO
from workers.virtual.profiles import PROFILES

TPS = "metrics: {decode_tps: {regex: 'TPS=(\\S+)', better: higher}}"
ONCE = {"launches": 1, "settings": "warmup: 0"}
GAUGE = "sys/class/power_supply/battery"


def unplugged(run_cell, current=-80_000):
    virtual = run_cell.attach_phone(replace(PROFILES["flagship"], plugged_in=False))
    (gauge := virtual.system.folder / GAUGE).mkdir(parents=True)
    (gauge / "current_now").write_text(f"{current}\n")
    (gauge / "voltage_now").write_text("4000000\n")
    return virtual


def drawing(current, seconds=2.2, then=None, at_once=False):
    """Shell code during which the gauge shows this current. Its first update covers only a part of the load."""
    gauge = f'"$SYSTEM/{GAUGE}/current_now"'
    show = f'show() {{ echo $1 >"$HOME/next"; mv "$HOME/next" {gauge}; }}'
    partly = "" if at_once else f"show {current * 9 // 10}; sleep 0.8; "
    return f"{show}; {partly}show {current}; sleep {seconds}" + (f"; show {then}" if then else "")


def command(virtual, name, text):
    (path := virtual.system.folder / "system/bin" / name).write_text(text)
    path.chmod(0o755)


def energy(case):
    return {one.metric: one.value for one in case.samples if one.metric in ("power_w", "energy_mj_per_token")}


def costing(watts, tokens_per_s=20):
    return pytest.approx({"power_w": watts, "energy_mj_per_token": 1000 * watts / tokens_per_s}, rel=0.02)


@pytest.mark.parametrize(("idle", "current"), [(-80_000, -1_250_000), (80, 1250)], ids=["µA", "reversed mA"])
@pytest.mark.slow
def test_an_unplugged_phone_gives_energy_by_default_and_keeps_no_file(run_cell, idle, current):
    virtual = unplugged(run_cell, idle)
    case = run_cell(f"{drawing(current)}; echo TPS=20", options=TPS, **ONCE)
    assert (energy(case), case.energy.source) == (costing(5), "battery")
    wait_for(lambda: not list(virtual.system.folder.glob("data/**/power")))


@pytest.mark.slow
def test_a_gauge_that_steps_once_gives_a_figure_only_after_another_launch_has_shown_its_period(run_cell):
    unplugged(run_cell)
    work = f"{drawing(-1_250_000, 4, then=-80_000, at_once=True)}; echo TPS=20"
    alone = run_cell(work, options=TPS, **ONCE)
    assert (energy(alone), "not seen to update twice" in alone.energy.reason) == ({}, True)
    assert energy(run_cell(work, options=TPS, launches=1, settings="warmup: 1")) == costing(5)


@pytest.mark.slow
def test_cmd_is_asked_where_sysfs_is_denied(run_cell):
    virtual = unplugged(run_cell)
    (virtual.system.folder / GAUGE / "voltage_now").unlink()
    command(virtual, "cmd", f'#!/bin/sh\n[ "$*" = "battery get -f current_now" ] && cat "$SYSTEM/{GAUGE}/current_now"')
    with (virtual.system.folder / "state/dumpsys-battery").open("a") as dump:
        dump.write("  Max charging voltage: 0\n  voltage: 4000\n")
    assert energy(run_cell(f"{drawing(-750_000, 3)}; echo TPS=20", options=TPS, **ONCE)) == costing(3)


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("cable", "plugged in"),
        pytest.param("stuck", "stuck", marks=pytest.mark.slow),
        pytest.param("cable comes back", "plugged in", marks=pytest.mark.slow),
        ("pretending", "does not say truly"),
    ],
)
def test_no_figure_comes_with_its_reason_and_a_bound_on_it_never_passes(run_cell, fault, why):
    battery = unplugged(run_cell).system.folder / "state/dumpsys-battery"
    spoiled = {"cable": ("powered: false", "powered: true"), "pretending": ("state:", "state:\n  (UPDATES STOPPED)")}
    battery.write_text(battery.read_text().replace(*spoiled.get(fault, ("", ""))))
    plug_in = 'sed -i "s/powered: false/powered: true/" "$SYSTEM/state/dumpsys-battery"'
    work = {"stuck": "sleep 2.2", "cable comes back": f"{drawing(-1_250_000)}; {plug_in}"}.get(fault, "true")
    case = run_cell(f"{work}; echo TPS=20", options=TPS, expect="power_w: '< 9'", **ONCE)
    assert (energy(case), case.energy.source, case.status) == ({}, None, "inconclusive")
    assert why in case.energy.reason and f"power_w was not measured: {case.energy.reason}" in said(case)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rail", "plugged_in", "source"),
    [("S1M_VDD_MIF", True, "rails"), ("Rail1", False, "battery"), ("Rail1", True, None)],
)
def test_perfetto_gives_rails_even_on_a_cable_and_else_the_battery(run_cell, rail, plugged_in, source):
    virtual = run_cell.attach_phone(replace(PROFILES["flagship"], plugged_in=plugged_in))
    command(virtual, "perfetto", f"#!{sys.executable}\n{PERFETTO}")
    (virtual.system.folder / "state/dumpsys-powerstats").write_text(
        f"ChannelId: 0, ChannelName: {rail}, ChannelSubsystem: x\n"
    )
    (virtual.system.folder / "data/local/tmp/watts").symlink_to("6" if source == "rails" else "0.3")
    draw = 'draw() { ln -s $1 "$HOME/next"; mv -T "$HOME/next" "$HOME/watts"; }'
    case = run_cell(f"{draw}; sleep 0.1; draw 5.9; sleep 0.6; draw 6; sleep 3; echo TPS=20", options=TPS, **ONCE)
    assert (energy(case), case.energy.source) == (costing(6) if source else {}, source), case.energy
    wait_for(lambda: not list(virtual.system.folder.glob("data/misc/perfetto-traces/*")))


@pytest.mark.slow
def test_prefill_and_decode_have_their_own_power_without_the_loading(run_cell):
    def row(prompt, generated, rate):
        figures = {"n_prompt": prompt, "n_gen": generated, "avg_ts": rate, "samples_ns": [1.25e9] * 2}
        return f"echo '{json.dumps(figures)}'; sleep 0.5"

    unplugged(run_cell)
    phases = drawing(-250_000, 1), drawing(-2_000_000, 3), row(8, 0, 100), drawing(-1_000_000, 3), row(0, 4, 20)
    run_cell.tool(
        "llama-bench", "model: m, pp: 8, tg: 4", {"llama-bench": script(LLAMA_FLAGS, *phases)}, models={"m": b""}
    )
    assert list(map(energy, run_cell.cases)) == [costing(8, 100), costing(4, 20)]


@pytest.mark.slow
@pytest.mark.parametrize(("expect", "status"), [("", "passed"), ("limit: {energy_mj_per_token: 10%}", "failed")])
def test_more_energy_informs_unless_there_is_a_limit(run_cell, expect, status):
    unplugged(run_cell)
    head, base = (f"{drawing(current, 1.8, then=-80_000)}; echo TPS=20" for current in (-2_000_000, -1_000_000))
    case = run_cell(head, base, TPS, expect, "warmup: 0")
    [found] = [one for one in case.comparisons if one.metric == "energy_mj_per_token"]
    assert (case.status, found.decides, found.change) == (status, bool(expect), pytest.approx(1, abs=0.04)), said(case)
