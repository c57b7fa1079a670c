"""Watts from the recordings of gauges and rails."""

import math
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.device.power import GaugeHistory, GaugeReading, GaugeRecording, NoFigure, RailRecording
from workers.device.power_meters import parse_trace

START, END = 100.1, 112.1


def gauge(watts_at, sign=-1, per_ampere=1e6, per_volt=1e6, step_a=1e-6, update_s=0.1, phase_s=0.0):
    """Read every 0.1 s. It shows the mean of its last period, in steps, and the voltage sags under load."""

    def reading(at_s):
        updated_s = (at_s - phase_s) // update_s * update_s + phase_s
        moments = [updated_s - update_s * part / 20 for part in range(20)]
        watts = sum(watts_at(one) if START <= one <= END else 0.3 for one in moments) / 20
        volts = 4.3 - watts / 40
        return GaugeReading(
            at_s, round(sign * round(watts / volts / step_a) * step_a * per_ampere), round(volts * per_volt)
        )

    return GaugeRecording([reading(100 + tick / 10) for tick in range(123)])


@given(
    watts=st.floats(3, 14),
    sign=st.sampled_from([1, -1]),
    per_ampere=st.sampled_from([1e3, 1e6]),
    per_volt=st.sampled_from([1e3, 1e6]),
    step_a=st.sampled_from([1e-3, 0.02]),
    update_s=st.sampled_from([0.1, 0.4, 1.0]),
    phase_s=st.floats(0, 1),
)
def test_any_sign_unit_and_step_is_right_within_two_percent(watts, **kind):
    recording = gauge(lambda at_s: watts * (1 + 0.05 * math.sin(2 * at_s)), **kind)
    assert recording.watts(START, END) == pytest.approx(watts, rel=0.02)


@pytest.mark.parametrize("update_s", [0.4, 1, 2, 5])
@pytest.mark.parametrize("begins_s", [103, 107, 109.5])
def test_an_earlier_phase_does_not_leak_into_a_later_one(update_s, begins_s):
    def watts_at(at_s):
        return (9 if at_s < begins_s else 4) * (1 + 0.01 * math.sin(2 * at_s))

    found = []
    for tenth in range(10):
        with suppress(NoFigure):
            found.append(gauge(watts_at, update_s=update_s, phase_s=update_s * tenth / 10).watts(begins_s, END))
    assert found == pytest.approx([4] * len(found), rel=0.02)
    assert len(found) == 10 or update_s > 1 or END - begins_s < 3


@pytest.mark.parametrize("tenth", range(10))
def test_a_short_launch_on_a_gauge_of_one_second_is_right_or_refused(tenth):
    for seconds in (2.1, 2.6, 3.5):
        try:
            assert gauge(lambda _: 5, update_s=1, phase_s=tenth / 10).watts(START, START + seconds) == pytest.approx(
                5, rel=0.02
            )
        except NoFigure:
            assert seconds < 3


def job(rng, update_s, averages, step_a, launches=5):
    """Yields the true watts of each launch with its figure, or None."""
    work, at_s = [], 100.0
    for _ in range(launches):
        start_s = at_s + rng.choice([0.6, 1.5, 4, 20]) + rng.random()
        at_s = start_s + rng.uniform(2.1, 14)
        work.append((start_s, at_s, rng.uniform(3, 12)))
    # One update is soon after a start, where a slow gauge looks most like a quick one.
    phase_s, read_s = rng.choice(work)[0] + rng.uniform(0, 1.3), rng.choice([0.1, 0.2, 0.55])

    def watts_at(at_s):
        return next((watts for start_s, end_s, watts in work if start_s <= at_s <= end_s), 0.3)

    def shown(at_s):
        to_s = (at_s - phase_s) // update_s * update_s + phase_s
        joules = sum(max(0, min(to_s, end_s) - max(to_s - update_s, start_s)) * (w - 0.3) for start_s, end_s, w in work)
        return round((0.3 + joules / update_s if averages else watts_at(to_s)) / 4 / step_a) * step_a * 1e6

    history = GaugeHistory()
    for start_s, end_s, watts in work:
        first_s = start_s - rng.uniform(0.02, 0.2)
        times = [first_s + tick * read_s for tick in range(int((end_s + 0.1 - first_s) / read_s) + 1)]
        recording = history.add(GaugeRecording([GaugeReading(one, shown(one), 4e6) for one in times]))
        try:
            yield watts, recording.watts(start_s, end_s)
        except NoFigure:
            yield watts, None


@pytest.mark.parametrize("step_a", [1e-6, 0.02])
@pytest.mark.parametrize("averages", [True, False])
def test_at_any_period_and_phase_a_figure_is_right_and_a_slow_gauge_gives_none(averages, step_a):
    rng = random.Random(1)
    for _ in range(150):
        update_s = math.exp(rng.uniform(math.log(0.05), math.log(90)))
        for watts, found in job(rng, update_s, averages, step_a):
            assert found is None or (update_s <= 3 and found == pytest.approx(watts, rel=0.02)), update_s


def test_a_healthy_coarse_gauge_keeps_its_figures_under_steady_loads():
    rng = random.Random(2)
    found = [figure for _ in range(100) for _, figure in job(rng, rng.uniform(0.4, 1), True, 0.02)]
    assert found.count(None) < 0.05 * len(found)


def one_step(start_s, idle=-80_000):
    """Five seconds of a load that the gauge shows at once, and then holds."""
    ticks = range(-1, 51)
    return GaugeRecording([GaugeReading(start_s + n / 10, -1_250_000 if n > 0 else idle, 4e6) for n in ticks])


@pytest.mark.parametrize(
    ("next_s", "is_proven"), [(106, True), (125, False), (20, False)], ids=["soon", "late", "reboot"]
)
def test_one_step_needs_a_period_that_another_launch_has_shown(next_s, is_proven):
    history = GaugeHistory()
    with pytest.raises(NoFigure, match="not seen to update twice"):
        history.add(one_step(100)).watts(100, 105)
    second = history.add(one_step(next_s))
    if is_proven:
        assert second.watts(next_s, next_s + 5) == history.add(one_step(300)).watts(300, 305) == pytest.approx(5)
    else:
        with pytest.raises(NoFigure, match="not seen to update twice"):
            second.watts(next_s, next_s + 5)


def test_a_failed_read_is_no_update():
    history = GaugeHistory()
    history.add(changed(one_step(100), current=lambda one: 0 if one.at_s == 103 else one.current))
    with pytest.raises(NoFigure, match="not seen to update twice"):
        history.add(one_step(200)).watts(200, 205)


def test_a_gauge_that_freezes_after_loading_gives_no_figure():
    lively = gauge(lambda at_s: 5 + math.sin(at_s))
    frozen = changed(lively, current=lambda one: one.current if one.at_s < 103 else -300_000)
    for start_s in (START, 103.2, 106):
        with pytest.raises(NoFigure, match="stuck"):
            frozen.watts(start_s, END)


def changed(recording, **fields):
    return GaugeRecording([one._replace(**{k: v(one) for k, v in fields.items()}) for one in recording.readings])


STEADY = gauge(lambda _: 5)


@pytest.mark.parametrize(
    ("recording", "why"),
    [
        (changed(STEADY, current=lambda _: -1_200_000), "stuck"),
        (changed(STEADY, current=lambda one: -300_000 if one.at_s < 107 else -1_200_000), "stuck"),
        (changed(STEADY, current=lambda one: one.current * (1 if one.at_s < 107 else -1)), "changed direction"),
        (changed(STEADY, current=lambda one: one.current / 50), "fits no working phone"),
        (changed(STEADY, voltage=lambda _: 4), "neither"),
        (GaugeRecording(STEADY.readings[:60]), "do not cover"),
        (RailRecording({"a": [(100 + tick, 7e9) for tick in range(14)]}), "stuck"),
        (RailRecording({"a": [(100 + tick, tick % 9 * 1e6) for tick in range(14)]}), "backwards"),
        (RailRecording({}), "do not cover"),
    ],
)
def test_a_doubtful_recording_gives_no_figure(recording, why):
    with pytest.raises(NoFigure, match=why):
        recording.watts(START, END)


def test_short_work_gives_no_figure():
    with pytest.raises(NoFigure, match="less than 2 s"):
        STEADY.watts(START, START + 1.5)


def test_a_garbled_trace_gives_no_figure():
    with pytest.raises(NoFigure):
        parse_trace(random.Random(1).randbytes(500), "rails").watts(START, END)
