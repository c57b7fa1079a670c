"""Gates, steady settings, throttling, budgets and sustained runs, on a virtual phone."""

import subprocess
import sys
import time
from dataclasses import replace

import pytest

from tests.support.cells import GOPS, codes, said
from tests.support.helpers import wait_for, wait_until_it_answers
from workers.common.errors import JobAborted
from workers.device.adb_device import AdbDevice
from workers.device.conditions import steady
from workers.measure.launch import cooldown
from workers.virtual.profiles import PROFILES
from workers.virtual.shell import Shell

STATE = 'cat "$SYSTEM"/state/setting-global-* "$SYSTEM/state/fixed-performance" "$SYSTEM/state/dumpsys-power"'
CAP = '"$SYSTEM/sys/devices/system/cpu/cpufreq/policy6/scaling_max_freq"'
THROTTLE = f"echo 2000000 >{CAP}"


def state(virtual):
    names = ("setting-global-stay_on_while_plugged_in", "fixed-performance", "dumpsys-power")
    return " ".join((virtual.system.folder / "state" / name).read_text().strip() for name in names)


@pytest.mark.parametrize(
    ("profile", "warm_c", "idle_c", "gate", "reason"),
    [
        ("midrange", 37.5, 33, "", "37.5 °C, over 36.0"),
        ("legacy", 35.5, None, "temperature_c: 35", "35.5 °C, over 35.0"),
        ("flagship", 44, None, "", "thermal status 2, over 0"),
    ],
)
def test_a_launch_waits_until_the_phone_has_cooled_and_no_longer(run_cell, profile, warm_c, idle_c, gate, reason):
    system = run_cell.attach_phone(profile).system
    system.set_temperature(warm_c)

    def cool_once_waited_for(text):
        if text.startswith("waiting"):
            system.set_temperature(30)

    case = run_cell(
        "echo GOPS=1", options=GOPS, settings=f"gate: {{{gate}}}", idle_c=idle_c, watch=cool_once_waited_for
    )
    assert [text for text in run_cell.progress if text.startswith("waiting")] == [f"waiting: {reason}"]
    assert (case.checks, {launch.trace[0].temperature_c for launch in run_cell.launches}) == ([], {30})


@pytest.mark.parametrize(("wait_s", "plateau_s"), [(1.5, 100), (100, 1.5)])
def test_a_phone_that_will_not_cool_is_waited_for_once_and_its_samples_are_marked(
    run_cell, monkeypatch, wait_s, plateau_s
):
    monkeypatch.setattr(cooldown, "PLATEAU_S", plateau_s)
    case = run_cell("echo GOPS=1", options=GOPS, profile="hot", settings=f"gate: {{wait_s: {wait_s}}}")
    assert 1 <= sum(text.startswith("waiting") for text in run_cell.progress) <= 2
    assert (case.status, "4 of 4 launches started warm" in said(case)) == ("passed", True)
    assert {launch.throttled for launch in run_cell.launches} == {"thermal status 3"}


def test_unknown_sensors_hold_nothing_up(run_cell):
    assert run_cell("true", profile="sensorless", settings="gate: {temperature_c: 1}").status == "passed"


def test_a_flat_battery_ends_the_job_without_a_launch(run_cell):
    run_cell.attach_phone(replace(PROFILES["flagship"], battery_percent=9))
    with pytest.raises(JobAborted, match="battery at 9%, under 20%"):
        run_cell("true", settings="gate: {wait_s: 0.2}")


@pytest.mark.parametrize(
    ("settings", "during"),
    [("", "7 false mWakefulness=Awake"), ("screen: off, fixed_performance: true", "0 true mWakefulness=Asleep")],
)
def test_settings_are_held_for_the_job_and_restored(run_cell, settings, during):
    case = run_cell(f"echo $({STATE})", settings=settings)
    assert case.produced["head"].text == during
    assert state(run_cell.virtual) == "0 false mWakefulness=Awake"


def test_the_screens_state_is_read_under_its_other_name(adb, attach_phone):
    virtual = attach_phone(PROFILES["flagship"])
    dump = "  getWakefulnessLocked()=Awake\n  mWakefulnessChanging=false\n  mWakefulness=1\n"
    (virtual.system.folder / "state/dumpsys-power").write_text(dump)
    with steady(AdbDevice(adb, virtual.adb_serial), "keep", fixed_performance=False) as conditions:
        assert conditions.held == ["screen on"]


def test_a_mode_that_the_phone_lacks_is_told(run_cell):
    case = run_cell("echo GOPS=1", options=GOPS, profile="legacy", settings="fixed_performance: true")
    assert (said(case), case.conditions) == (
        "notice conditions setting_refused: the phone could not be set to fixed-performance mode",
        ["screen on"],
    )


WORKER = """
import sys, time
from workers.device.conditions import steady
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer
with steady(AdbDevice(AdbServer(int(sys.argv[1])), sys.argv[2]), "off", True):
    print(flush=True)
    time.sleep(100)
"""


@pytest.mark.parametrize("crash", ["worker", "phone"])
def test_settings_are_restored_after_a_crash(run_cell, adb, crash):
    virtual = run_cell.attach_phone()
    command = [sys.executable, "-c", WORKER, str(adb.port), virtual.adb_serial]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            assert state(virtual) == "0 true mWakefulness=Asleep"
            if crash == "phone":  # nothing on it survives to clean up, so the next job must
                virtual.reboot()
                wait_until_it_answers(adb, virtual.adb_serial)
                assert state(virtual) == "0 true mWakefulness=Asleep"
                run_cell("true")
        finally:
            worker.kill()
    wait_for(lambda: state(virtual) == "0 false mWakefulness=Awake", 5)


def test_nothing_cleans_up_between_a_reboots_lost_link_and_its_loss_of_power(adb, attach_phone, monkeypatch):
    virtual, kill_all = attach_phone(), Shell.kill_all
    monkeypatch.setattr(Shell, "kill_all", lambda shell: time.sleep(0.2) or kill_all(shell))
    with AdbDevice(adb, virtual.adb_serial).when_dropped("echo >/sdcard/cleaned"):
        virtual.reboot()
    assert not (virtual.system.folder / "sdcard/cleaned").exists()


def test_cores_are_pinned_by_cluster_or_mask_and_can_be_swept(run_cell):
    run_cell("echo $VIRTUAL_CORES", more="matrix: {cores: [big, little, 0x30, 300]}")
    assert [case.produced["head"].text for case in run_cell.cases[:3]] == ["c0", "3f", "30"]
    assert (run_cell.cases[3].status, run_cell.cases[3].reason) == (
        "skipped",
        "the phone lacks some of the cores in 300",
    )


def test_throttled_samples_are_marked_and_left_out_of_the_level(run_cell):
    tool = f"if [ $n -ge 3 ]; then {THROTTLE}; echo GOPS=5; else echo GOPS=10; fi"
    case = run_cell(tool, options=GOPS, expect="gops: '== 10'")
    assert [launch.throttled for launch in run_cell.launches] == [None, None, *["clocks capped at 46%"] * 2]
    assert (case.status, [sample.value for sample in case.samples if sample.metric == "gops"]) == ("passed", [10, 5, 5])


@pytest.mark.parametrize("guilty", [True, False])
def test_a_head_that_makes_the_phone_throttle_is_a_finding_and_its_slowdown_is_not_excused(
    run_cell, monkeypatch, guilty
):
    system = run_cell.attach_phone("legacy").system
    # This phone's only sensor is its battery. A launch heats it, and it cools once the gate waits.
    heat = THROTTLE.replace("policy6", "policy4") + '; echo "  temperature: 400" >"$SYSTEM/state/dumpsys-battery"'
    monkeypatch.setattr(cooldown, "_WATCH_EVERY_S", 0)

    def cool(text):
        if text.startswith("waiting"):
            system.set_temperature(29)

    case = run_cell(
        f"{heat}; echo GOPS=5",
        f"{'true' if guilty else heat}; echo GOPS=10",
        GOPS,
        idle_c=29,
        watch=cool,
        feeds_trends=True,
        launches=8,
    )
    assert (case.status, "notice throttling head_throttles" in codes(case)) == ("failed", guilty)


def test_a_launch_is_traced_while_it_runs(run_cell):
    case = run_cell("sleep 1.2; echo GOPS=1", options=GOPS, settings="warmup: 2")
    during = run_cell.launches[-1].trace[1]
    assert (during.temperature_c, during.cpu_c, during.battery_percent) == (31.5, 45.5, 90)
    assert during.clocks_mhz == during.caps_mhz == [3532, 4320]
    assert any(sample.metric == "peak_memory_mb" for sample in case.samples)


def test_the_budget_is_spread_so_that_the_last_cell_is_measured_too(run_cell):
    head, base = "sleep 0.2; echo GOPS=$((70 + n % 2 * 70))", "sleep 0.2; echo GOPS=100"
    run_cell(head, base, GOPS + ", env: {K: '{k}'}", settings="budget_s: 6", more="matrix: {k: [1, 2]}")
    assert [1 <= case.comparisons[0].pairs < 8 for case in run_cell.cases] == [True, True]
    assert (run_cell.cases[0].status, "unknown speed out_of_time" in codes(run_cell.cases[0])) == ("inconclusive", True)


def test_cells_that_the_budget_never_reached_cut_the_job_short(run_cell):
    with pytest.raises(JobAborted, match="ran out after 1 of 2 cells"):
        run_cell("sleep 0.3", options="env: {K: '{k}'}", settings="budget_s: 0.5", more="matrix: {k: [1, 2]}")


def test_a_sustained_run_gives_the_curve_the_time_to_throttle_and_the_ratio(run_cell):
    # The first four launches are the ordinary ones.
    tool = f"if [ $n -gt 9 ]; then {THROTTLE}; echo GOPS=60; else echo GOPS=100; fi"
    case = run_cell(tool, options=GOPS, expect="sustained_ratio: '>= 0.7'", settings="sustained_minutes: 0.07")
    found = case.sustained["head"]
    assert [(value, throttled) for _, value, throttled in found.curve[4:6]] == [(100, False), (60, True)]
    assert (found.ratio, found.time_to_throttle_s) == (0.6, found.curve[5][0])
    assert (case.status, case.reason) == ("failed", "sustained_ratio is 0.6; expected >= 0.7")
    assert [sample.value for sample in case.samples if sample.metric == "gops"] == [100] * 3
