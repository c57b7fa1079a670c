"""How points get into trends, and in what order they stand."""

import json
import random
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event

from orchestrator.analysis.commit_order import Position, in_history_order
from orchestrator.store import trend_lookup
from tests.support.coordinator import TWO_CELLS, phone
from tests.support.history import START, commit, levels, post, records
from workers.client.http import Refused


@given(st.permutations(range(12)), st.sets(st.integers(0, 11)))
def test_commits_stand_in_their_own_order_whenever_they_were_measured(order, again):
    measured = [*order, *again]
    points = [Position(time=START + timedelta(hours=at), commit=f"c{n}", depth=n) for at, n in enumerate(measured)]
    assert [point.depth for point in in_history_order(points)] == sorted(measured)


def test_commits_of_unknown_depth_stand_where_they_were_first_measured():
    known = [("old", None), ("b", 2), ("x", None), (None, None), ("c", 3), ("old", None), ("a", 1), ("c", None)]
    points = [Position(time=START + timedelta(days=at), commit=c, depth=d) for at, (c, d) in enumerate(known)]
    assert [point.commit for point in in_history_order(points)] == ["old", "old", "a", "b", "x", None, "c", "c"]


def test_old_commits_that_are_measured_late_make_no_change_of_their_own(coordinator):
    history = records(levels((100, 30), (90, 30)))
    for late in history[10:20]:
        late["time"] = late["time"].replace("2026", "2027")
    random.Random(0).shuffle(history)
    post(coordinator, history)
    [trend] = coordinator.client.pages("/trends")
    assert [point["commit"] for point in trend["points"]] == [commit(night) for night in range(60)]
    assert [(one["index"], one["commit"], one["verdict"]) for one in trend["changes"]] == [(30, commit(30), "worse")]


def test_samples_merge_as_a_multiset_and_read_back_whole(either_database, coordinator):
    hostile = {"case": "tg\t'\\N\n中", "params": {"threads": 4, "note": "\\u0000"}, "context": {"os": "15"}}
    first = records([1, 2], samples=[5.0, 5.0, 1e-300], throttled=[False, False, True], temperature_c=30, **hostile)
    assert post(coordinator, first) == {"imported": 6, "duplicates": 0}
    assert post(coordinator, first, first) == {"imported": 0, "duplicates": 12}
    assert post(coordinator, records([1], samples=[5, 5, 5, 7], **hostile)) == {"imported": 2, "duplicates": 2}
    undated = records([3], dated=False, phone="S25")
    assert post(coordinator, undated)["imported"] == 1
    assert post(coordinator, [undated[0] | {"time": "2030-01-01T00:00:00Z"}])["imported"] == 0

    series, after = [], None
    while after := (page := json.loads(coordinator.client.call("GET", "/points", query={"limit": 1, "after": after})))[
        "next"
    ]:
        series += page["items"]
    stored = [one | point for one in series for point in one["points"]]
    assert [one["samples"] for one in stored] == [[5, 5, 1e-300, 5, 7], [5, 5, 1e-300], [3]]
    assert {key: stored[1][key] for key in hostile} == hostile
    assert (stored[1]["throttled"], stored[2]["dated"], stored[2]["phone"]) == ([False, False, True], False, "s25")
    assert coordinator.call("POST", "/points", json.dumps(series).encode()) == {"imported": 0, "duplicates": 9}
    assert coordinator.client.pages("/devices") == []  # no run waits for a phone that only history knows


@pytest.mark.parametrize(
    "flaw", [{"throttled": [True, True]}, {"params": {"a": "\0"}}, {"samples": []}, {"time": "0001-01-01T00:00+09:00"}]
)
def test_a_batch_with_a_bad_record_adds_nothing(coordinator, flaw):
    with pytest.raises(Refused):
        post(coordinator, records([1, 2]), records([3], first=2, **flaw))
    assert coordinator.client.pages("/trends") == []


def test_the_limit_on_points_is_for_all_series_of_a_batch(coordinator):
    batch = [records([1], phone=name)[0] | {"points": records([1] * 2501)} for name in ("s25", "s26")]
    with pytest.raises(Refused, match="at most 5,000 points"):
        coordinator.call("POST", "/points", json.dumps(batch).encode())
    assert coordinator.client.pages("/trends") == []


def test_filters_labels_and_days(coordinator):
    for threads in (2, 4):
        post(coordinator, records([1] * 10, params={"threads": threads, "quant": "Q4"}))
    post(coordinator, records([1], phone="s26", metric="100%"))

    def found(**query):
        return [(one["label"], len(one["points"])) for one in coordinator.client.pages("/trends", query=query)]

    assert found(phone="s25", days=3) == [("tg threads=2 quant=Q4", 4), ("tg threads=4 quant=Q4", 4)]
    assert found(search="DECODE threads=4") == [("tg threads=4 quant=Q4", 10)]
    assert found(search="%") == [("tg", 1)]
    assert found(project="other") == []


def test_a_runs_series_are_looked_up_in_batches_since_every_other_writer_waits(
    either_database, coordinator, monkeypatch
):
    monkeypatch.setattr(trend_lookup, "_KEYS_AT_ONCE", 8)
    statements = []
    event.listen(coordinator.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    coordinator.beat(phones=[phone("p1"), phone("p2")])
    coordinator.submit(TWO_CELLS.replace("[1, 2]", str(list(range(10)))), history=True)
    coordinator.work_off()
    assert 0 < sum("FROM trends JOIN series" in statement for statement in statements) < 10
    found = coordinator.client.pages("/trends")
    assert (len(found), len({one["chart"] for one in found}), {len(one["points"]) for one in found}) == (20, 10, {1})


def test_only_runs_of_the_main_line_enter_and_they_continue_imported_history(coordinator):
    def run(**request):
        coordinator.call("POST", "/runs", coordinator.submission(**request))
        coordinator.work_off()
        return [point["run"] for point in coordinator.client.pages("/trends")[0]["points"]]

    coordinator.beat(phones=[phone()])
    project = coordinator.submission().project
    old = {"project": project, "case": "run", "params": {"n": 0}, "metric": "gops", "phone": "pixel", "depth": None}
    post(coordinator, records([4], time="2020-01-01T00:00:00Z", **old))
    first = coordinator.project.git("rev-parse", "HEAD")
    coordinator.project.commit({"phonerack.yml": TWO_CELLS})
    assert run() == [None, 1]
    assert run(head=first) == [None, 2, 1]
    assert run(history=False) == run(noise_pairs=8) == [None, 2, 1]
    coordinator.project.write({"tool.sh": "# unfinished"})
    assert run(dirty=True) == [None, 2, 1]
    coordinator.project.git("checkout", "-q", "-b", "feature")
    coordinator.project.commit({})
    assert run() == [None, 2, 1]
    assert run(history=True) == [None, 2, 1, 7]
