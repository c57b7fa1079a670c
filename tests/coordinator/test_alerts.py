"""From changes to alerts, and what people decide about them."""

import json
import random
from datetime import UTC, datetime

import pytest

from tests.support.coordinator import TWO_CELLS, phone
from tests.support.history import alerts, commit, levels, post, records
from tests.support.inboxes import chat_server
from tests.support.nights import Nights
from tests.support.projects import phonerack
from workers.client.http import Refused

DROP = ((100, 30), (90, 12))


def decide(coordinator, status, reason=None, alert=1):
    return coordinator.call("POST", f"/alerts/{alert}/decide", {"status": status, "reason": reason})


def test_one_change_on_many_phones_and_cases_is_one_alert_and_the_next_nights_is_another(either_database, coordinator):
    for seed, (name, case) in enumerate((name, case) for name in ("s24", "s25", "s26") for case in ("pp", "tg")):
        at = lambda night, hour=seed: {"time": f"2026-{1 + night // 28:02}-{1 + night % 28:02}T0{hour}:00Z"}  # noqa: E731
        post(coordinator, records(levels(*DROP, seed=seed), phone=name, case=case, depth=None, each=at))
    post(coordinator, records(levels((100, 31), (80, 11)), case="image", depth=None, each=lambda night: at(night, 0)))
    first, second = alerts(coordinator)
    assert (first["good"], first["bad"], first["symptom_count"]) == (commit(29), commit(30), 6)
    assert (first["phones"], first["inquiry"], first["cause"]) == (["s24", "s25", "s26"], "suspected", None)
    assert second["title"] == "decode_tps is 20% worse in main image on s25"
    assert {one["alert"] for trend in coordinator.client.pages("/trends") for one in trend["changes"]} == {1, 2}


def test_a_misplaced_step_joins_its_alert_and_a_withdrawn_one_closes_its_own(coordinator):
    # The gravest is a night early, so the commits to search must hold both places.
    post(coordinator, records(levels((100, 29), (88, 13)), phone="s24"), records(levels(*DROP)))
    assert [(one["good"], one["bad"], one["symptom_count"]) for one in alerts(coordinator)] == [
        (commit(28), commit(30), 2)
    ]

    def after(values, first):
        post(coordinator, records(values, first, project="young"))
        return [one["status"] for one in alerts(coordinator, project="young")]

    assert after(levels((100, 12), (94, 3)), 60) == ["open"]
    # Its older history shows that this phone has a slow mode. Then both modes turn out to have moved.
    slow_nights = zip(levels((1, 60)), random.Random(0).choices((1, 0.94), k=60), strict=True)
    modes = [noise * share for noise, share in slow_nights]
    assert after([100 * one for one in modes], 0) == ["recovered"]
    assert after([94 * one for one in modes], 75) == ["open"]


@pytest.mark.parametrize(
    "history",
    [
        records(levels((90, 30), (100, 12))),
        records(levels((100, 30), (99, 30), noise=0.0005)),
        records(levels((100, 20), (90, 20), (100, 20))),
        records(levels((100, 30), (90, 150))),
        records(levels((90, 30), (100, 12)), metric="load_ms"),
        records(levels((30, 30), (40, 12)), metric="temperature_c"),
        records(levels(*DROP), each=lambda night: {"throttled": [night >= 30]}),
    ],
    ids=["better", "within tolerance", "mended", "long ago", "informing", "temperature", "throttled"],
)
def test_what_raises_no_alert(coordinator, history):
    post(coordinator, history)
    assert alerts(coordinator) == []


def test_an_update_is_labelled_and_blames_no_commit(coordinator):
    def updated(night, key="os", on=30):
        # This library changes with every release, so it explains nothing.
        return {"context": {key: "old" if night < on else "new", "library libggml.so": str(night)}}

    post(coordinator, records(levels(*DROP), each=updated))
    post(coordinator, records(levels((100, 35), (90, 7)), phone="s26", each=lambda night: updated(night, on=35)))
    post(coordinator, records(levels(*DROP), phone="s24", each=lambda night: updated(night, on=10)))
    post(coordinator, records(levels(*DROP), phone="s23", each=lambda night: updated(night, "model")))
    post(coordinator, records(levels(*DROP), phone="s22", commit="v1", depth=1))
    assert [(one["cause"], one["phones"]) for one in alerts(coordinator)] == [
        ("the OS build changed from old to new", ["s25", "s26"]),
        (None, ["s24"]),
        ("model changed from old to new", ["s23"]),
        ("the commit stayed the same", ["s22"]),
    ]


def test_night_by_night_a_step_is_one_alert_which_recovers_with_its_last_phone(coordinator):
    histories = {
        name: levels((100, 25), (92, length), (100, 30 - length), noise=0.01, seed=length)
        for name, length in (("s25", 10), ("s26", 20))
    }
    seen = []
    for night in range(20, 55):
        for name, values in histories.items():
            post(coordinator, records(values[: night + 1], phone=name))
        seen.append([one["status"] for one in alerts(coordinator)])
    assert (seen[4], seen[12], seen[24], seen[-1]) == ([], ["open"], ["open"], ["recovered"])
    with pytest.raises(Refused, match="has recovered"):
        decide(coordinator, "dismissed")


def test_a_decision_covers_more_of_the_same_and_nothing_worse(coordinator):
    post(coordinator, records(levels(*DROP)))
    alerts(coordinator)
    with pytest.raises(Refused, match="give a reason"):
        decide(coordinator, "accepted", " ")
    assert decide(coordinator, "dismissed")["decided_by"] == "owner"
    post(coordinator, records(levels(*DROP, (90, 5))), records(levels(*DROP, seed=1), phone="s26"))
    assert [(one["status"], one["symptom_count"]) for one in alerts(coordinator)] == [("dismissed", 2)]
    assert decide(coordinator, "open")["status"] == "open"
    assert decide(coordinator, "accepted", "a safer kernel")["reason"] == "a safer kernel"
    post(coordinator, records(levels((100, 30), (50, 12)), phone="s24"))
    post(coordinator, records(levels(*DROP, (90, 5), (80, 10))))
    assert [one["status"] for one in alerts(coordinator)] == ["accepted", "open", "open"]


def test_the_commands(coordinator):
    post(coordinator, records(levels(*DROP), case="[red]tg\x1b[2J"))
    listed = phonerack("alerts").stdout
    assert "% worse in main [red]tg on s25" in listed
    assert "suspected, after 000001d and by 000001e" in listed
    assert "Accepted by" in phonerack("alerts", "accept", 1, "--reason", "meant").stdout
    assert json.loads(phonerack("alerts", "--json").stdout) == []
    unknown = phonerack("alerts", "show", 10**20)
    assert (unknown.returncode, "there is no alert" in unknown.stderr) == (2, True)


@pytest.fixture
def night(coordinator):
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    coordinator.project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'})
    coordinator.beat(phones=[phone()])
    night = Nights(coordinator)
    with chat_server() as night.chat:
        coordinator.register(coordinator.project.path.as_uri(), secrets={"digest_url": night.chat.url})
        yield night


def test_a_failed_night_is_an_alert_the_next_morning_and_only_once(either_database, coordinator, night):
    coordinator.beat(phones=[phone(), phone("p2", "Galaxy")])
    night()
    night(90, "worse", "offload")
    [alert] = alerts(coordinator)
    assert [alert["good"], alert["bad"]] == night.commits
    assert (alert["kind"], alert["symptom_count"], alert["phones"]) == ("failure", 4, ["galaxy", "pixel"])
    assert "Open alerts:\n  1: the offload is off in main n=0" in night.chat.messages[-1]["text"]
    night(90, "worse")
    night(90, "worse", "output")
    assert [(one["status"], one["good"]) for one in alerts(coordinator)] == [
        ("open", night.commits[0]),
        ("open", night.commits[2]),
    ]
    night(97, "inconclusive", "output")
    assert [one["status"] for one in alerts(coordinator)] == ["open", "open"]
    night()
    assert [one["status"] for one in alerts(coordinator)] == ["recovered", "recovered"]


@pytest.mark.parametrize("how", ["the alert", "the run"])
def test_accepting_makes_the_new_level_the_reference(coordinator, night, how):
    night()
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    night(90, "worse")
    assert [(one["inquiry"], one["runs"]) for one in alerts(coordinator)] == [("confirmed", [2])]
    assert night(90, "worse")["jobs"][0]["baseline_run"] == 1
    if how == "the alert":
        decide(coordinator, "accepted", "safer")
        assert [(pin["run"], pin["reason"]) for pin in coordinator.client.pages("/baselines")] == [(2, "safer")]
    else:
        coordinator.call("POST", "/runs/2/accept", {"reason": "safer"})
    assert night(90)["jobs"][0]["baseline_run"] == 2
    assert [(one["status"], one["reason"]) for one in alerts(coordinator)] == [("accepted", "safer")]
    night(80, "worse")
    assert [one["status"] for one in alerts(coordinator)] == ["accepted", "open"]


@pytest.mark.parametrize(("slide", "kinds"), [(0, []), (0.08, ["creep"])])
def test_a_pinned_baseline_catches_a_slide_that_has_no_step(coordinator, night, slide, kinds):
    night()
    series = {"case": "run", "params": {"n": 0}, "metric": "gops", "phone": "pixel"}
    values = [value - slide * at for at, value in enumerate(levels((100, 60), noise=0.003))]
    post(coordinator, records(values, first=10, **series))
    for alert in alerts(coordinator):  # a slide is cut into steps, if they are large enough
        assert alert["kind"] == "slowdown"
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    found = [one for one in alerts(coordinator) if one["kind"] == "creep"]
    assert [one["kind"] for one in found] == kinds
    assert all((one["good"], one["bad"]) == (night.commits[0], commit(69)) for one in found)
    assert coordinator.client.pages("/trends")[0]["baseline"] == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize(("later", "count"), [("rails", 1), ("battery", 0)])
def test_a_step_between_two_sources_of_energy_is_no_alert(coordinator, later, count):
    def source(night):
        return {"context": {"energy source": "rails" if night < 20 else later}}

    post(coordinator, records(levels((20, 20), (16, 20)), each=source))
    assert len(alerts(coordinator)) == count
