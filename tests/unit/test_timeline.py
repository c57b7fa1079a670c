"""How the phones of a chart are laid along one axis, and drawn small."""

import re
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.commit_order import in_history_order
from orchestrator.api_models.history import ChangeView, PointView, TrendView
from orchestrator.reports.charts import sparklines
from orchestrator.reports.history.timeline import lay_out
from tests.support.history import START, commit


def point(depth, hours, value=1.0, throttled=False):
    where = {"commit": None if depth is None else commit(depth), "depth": depth, "time": START + timedelta(hours=hours)}
    return PointView(value=value, run=None, temperature_c=None, throttled=throttled, **where)


def trend(phone, points, changes=()):
    points = in_history_order(points)
    changes = [ChangeView.model_construct(index=index, verdict="worse") for index in changes]
    return TrendView.model_construct(phone=phone, virtual=False, points=points, changes=changes)


@given(st.lists(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 99)), max_size=12), max_size=4))
def test_phones_share_a_commits_column_and_keep_every_point_in_order(phones):
    timeline = lay_out([trend(f"p{n}", [point(*one) for one in own]) for n, own in enumerate(phones)])
    depths = [column.depth for column in timeline.columns]
    assert depths == sorted(depths) and len({column.key for column in timeline.columns}) == len(depths)
    for depth in set(depths):
        assert depths.count(depth) == max([one for one, _ in own].count(depth) for own in phones)
    for line in timeline.lines:
        assert line.xs == sorted(set(line.xs))
        assert [depths[x] for x in line.xs] == [one.depth for one in line.trend.points]
    assert len(list(timeline.latest())) == sum(map(len, phones))


def test_without_commits_phones_share_a_day():
    timeline = lay_out([trend("a", [point(None, 0), point(None, 48)]), trend("b", [point(None, 3), point(None, 24)])])
    assert [line.xs for line in timeline.lines] == [[0, 2], [0, 1]]


@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.booleans()), min_size=1, max_size=9))
def test_any_values_fit_in_a_sparkline(values):
    one = trend("a", [point(at, at, *value) for at, value in enumerate(values)], changes=[0, len(values) - 1])
    drawn = sparklines.draw_spark(lay_out([one]))
    numbers = [float(word) for word in re.fullmatch("M(.*)h0", drawn.paths[0])[1].split()]
    assert all(0 <= x <= sparklines.WIDTH for x in numbers[::2]) and all(
        0 <= y <= sparklines.HEIGHT for y in numbers[1::2]
    )
    assert len(drawn.marks) == 2 and 1 <= len(sparklines.text_spark(one.points, 4)) <= 4


def test_a_sparkline_shows_a_step_but_neither_noise_nor_a_throttled_night():
    def spark(*values):
        return sparklines.text_spark([point(at, at, value, value == 50) for at, value in enumerate(values)], 10)

    assert (spark(100, 50, 100, 85, 85), spark(100, 50, 100.5, 100)) == ("██▁▁", "▄▅▄")
