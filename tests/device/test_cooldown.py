"""A phone that is busy, hot or in battery saver before a launch, and clock caps that mean nothing."""

from dataclasses import replace

import pytest

from tests.support.cells import GOPS, said
from workers.common.errors import JobAborted
from workers.device.sensors import parse_sensors
from workers.measure.launch.telemetry import ThrottleDetector
from workers.protocol import Cluster, SensorSample
from workers.runtimes.metrics import level, mostly_throttled
from workers.virtual.profiles import PROFILES

FLAGSHIP = PROFILES["flagship"]
CLUSTERS = [Cluster(cores=[0, 1, 2, 3], max_mhz=2000), Cluster(cores=[4, 5, 6, 7], max_mhz=3000)]


def thermal_dump(*rows):
    lines = (f"\tTemperature{{mValue={c}, mType={kind}, mName={name}, mStatus={s}}}\n" for c, kind, name, s in rows)
    return "IsStatusOverride: false\nThermal Status: 0\nCurrent temperatures from HAL:\n" + "".join(lines)


def waits(run_cell):
    return [text for text in run_cell.progress if text.startswith("waiting")]


@pytest.mark.parametrize(
    ("rows", "temperature_c", "status"),
    [
        ([(47.0, 3, "SKIN", 2), (41.0, 3, "BACK", 1)], 47, 2),
        ([(33.0, 3, "SKIN", 0), (90.0, 0, "CPU", 3), (0.0, 3, "ABSENT", 6)], 33, 0),
        ([(30.8, 3, "test temperature sensor", 0)], None, 0),
    ],
)
def test_the_status_follows_the_skin_sensors_that_are_real(rows, temperature_c, status):
    sensors = parse_sensors(thermal_dump(*rows))
    assert (sensors.temperature_c, sensors.thermal_status) == (temperature_c, status)


@pytest.mark.parametrize(
    ("battery", "saver", "expected"),
    [
        ("  AC powered: false\n  USB powered: true\n  status: 2\n", "0\n", (True, True, False)),
        ("  USB powered: true\n  status: 5\n", "null\n", (True, False, None)),
        ("  USB powered: false\n  status: 3\n", "1\n", (False, False, True)),
        ("  (UPDATES STOPPED)\n  USB powered: false\n  status: 3\n", "", (None, None, None)),
    ],
)
def test_the_charger_and_battery_saver_are_read(battery, saver, expected):
    sensors = parse_sensors(battery=battery, saver=saver)
    assert (sensors.plugged_in, sensors.charging, sensors.battery_saver) == expected


def test_a_launch_waits_until_the_phone_is_idle(run_cell):
    system = run_cell.attach_phone(replace(FLAGSHIP, load_percent=100)).system

    def calm_down(text):
        if text.startswith("waiting"):
            system.load_percent = 0

    case = run_cell("echo GOPS=1", options=GOPS, watch=calm_down)
    assert waits(run_cell) == ["waiting: CPU load 100%, over 30%"]
    assert (case.checks, {(one.trace[0].load_percent, one.throttled) for one in run_cell.launches}) == ([], {(0, None)})


def test_a_phone_that_stays_busy_is_waited_for_once_and_misses_no_bound(run_cell):
    run_cell.attach_phone(replace(FLAGSHIP, load_percent=100))
    case = run_cell("echo GOPS=1", options=GOPS, expect="gops: '> 5'", settings="gate: {idle_wait_s: 0.6}")
    assert len(waits(run_cell)) <= 1
    assert (case.status, "busy with other work before 4 of 4 launches" in said(case)) == ("inconclusive", True)
    assert {launch.throttled for launch in run_cell.launches} == {"CPU load 100%, over 30%"}


def test_a_launch_waits_for_a_hot_cpu_under_a_cool_skin(run_cell):
    system = run_cell.attach_phone().system
    (system.folder / "state/dumpsys-thermalservice").write_text(thermal_dump((31, 3, "SKIN", 0), (82, 0, "CPU", 0)))
    run_cell("true", watch=lambda text: text.startswith("waiting") and system.set_temperature(31))
    assert waits(run_cell) == ["waiting: CPU at 82.0 °C, over 70.0"]


@pytest.mark.parametrize(
    ("file", "text", "mark"),
    [
        ("setting-global-low_power", "1\n", "battery saver"),
        ("dumpsys-thermalservice", thermal_dump((41, 3, "SKIN", 2)), "thermal status 2"),
        ("dumpsys-thermalservice", thermal_dump((48, 3, "SKIN", 0)), "started at 48.0 °C"),
    ],
    ids=["battery saver", "skin status", "hot with no status"],
)
def test_a_phone_that_was_slow_beforehand_is_marked_and_misses_no_bound(run_cell, file, text, mark):
    (run_cell.attach_phone().system.folder / "state" / file).write_text(text)
    case = run_cell("echo GOPS=1", options=GOPS, expect="gops: '> 5'", settings="gate: {wait_s: 0}")
    assert (case.status, {launch.throttled for launch in run_cell.launches}) == ("inconclusive", {mark})


def test_a_flat_curve_from_a_hot_phone_proves_no_sustained_speed(run_cell):
    settings = "gate: {wait_s: 0}, sustained_minutes: 0.04"
    case = run_cell("echo GOPS=1", options=GOPS, expect="sustained_ratio: '> 0.7'", settings=settings, profile="hot")
    assert (case.status, "began on a hot phone" in said(case)) == ("inconclusive", True)


def test_a_flat_battery_tells_the_time_that_was_really_waited(run_cell):
    run_cell.attach_phone(replace(FLAGSHIP, battery_percent=9))
    with pytest.raises(JobAborted, match=r"after waiting [01] s; charge the phone"):
        run_cell("true", settings="budget_s: 0.3")


@pytest.mark.parametrize(
    ("before", "during", "temperature_c", "used", "expected"),
    [
        ([2000, 3000], [1600, 3000], 31, None, "clocks capped at 80%"),
        ([2000, 3000], [1600, 3000], 37, None, "clocks capped at 80%"),
        ([2000, 3000], [1600, 3000], None, None, "clocks capped at 80%"),
        ([2000, 3000], [1000, 3000], 31, None, "clocks capped at 50%"),
        ([2000, 3000], [1000, 3000], 37, {1}, None),
        ([2000, 1200], [2000, 1200], 40, None, "clocks capped at 40%"),
        ([2000, 1200], [2000, 1200], 31, None, None),
    ],
    ids=["trimmed at once", "warm", "unknown heat", "deep", "unused cluster", "held down", "always so"],
)
def test_which_caps_are_throttling(before, during, temperature_c, used, expected):
    trace = [
        SensorSample(at_s=at, caps_mhz=caps, temperature_c=temperature_c) for at, caps in ((0, before), (3.5, during))
    ]
    assert ThrottleDetector(CLUSTERS).why(trace, used) == expected


def test_a_cap_on_cores_that_the_launch_is_kept_from_marks_nothing(run_cell):
    cap = '"$SYSTEM/sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq"'
    run_cell(f"echo 1000000 >{cap}", options="cores: big")
    assert {launch.throttled for launch in run_cell.launches} == {None}


def test_a_cool_phone_that_trims_its_clocks_at_once_has_no_time_to_throttle(run_cell):
    cap = '"$SYSTEM/sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq"'
    case = run_cell(f"echo 1000000 >{cap}; echo GOPS=5", options=GOPS, settings="sustained_minutes: 0.02")
    curve = case.sustained["head"]
    assert (all(throttled for *_, throttled in curve.curve), curve.time_to_throttle_s) == (True, None)


def test_one_unmarked_launch_among_many_is_not_the_whole_value():
    samples = [(30.0, False), (20.0, True), (21.0, True), (19.0, True), (20.0, True)]
    assert (level("decode_tps", samples), mostly_throttled([hot for _, hot in samples])) == (20, True)
    assert level("decode_tps", [(30.0, False), *samples]) == 30
