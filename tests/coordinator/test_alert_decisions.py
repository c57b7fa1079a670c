"""Every decision on an alert is kept, and no page says that all is well while a drop stands."""

import html
import re

import pytest

from tests.support.coordinator import OWNER
from tests.support.history import alerts, levels, post, records
from tests.support.http import browser, new_token, text_of
from workers.client.http import Refused


@pytest.fixture
def alert(coordinator):
    post(coordinator, records(levels((100, 30), (90, 12))))
    return alerts(coordinator)[0]


def decisions(coordinator):
    return [(one["status"], one["reason"], one["by"]) for one in coordinator.call("GET", "/alerts/1")["decisions"]]


def test_reopening_keeps_the_note_that_it_was_dismissed_with(either_database, coordinator, alert):
    with browser(coordinator.url, new_token(coordinator, "submit")) as http:
        http.post("/alerts/1", data={"status": "dismissed", "reason": "a warm\r\nroom", "seen": "0"})
        coordinator.call("POST", "/alerts/1/decide", {"status": "open", "reason": "it is cool <now>"})
        assert decisions(coordinator) == [
            ("dismissed", "a warm\nroom", "submit"),
            ("open", "it is cool <now>", "owner"),
        ]
        assert all(one["at"] for one in coordinator.call("GET", "/alerts/1")["decisions"])
        page = http.get("/alerts/1")
        assert "a warm room" in text_of(page) and "cool &lt;now&gt;" in page.text


def test_of_two_tabs_the_later_is_told_and_keeps_its_note(coordinator, alert):
    with browser(coordinator.url, OWNER) as http:
        http.post("/alerts/1", data={"status": "dismissed", "reason": "first", "seen": "0"})
        late = http.post("/alerts/1", data={"status": "accepted", "reason": "second", "seen": "0"})
        assert (late.status_code, "meanwhile" in text_of(late), ">second</textarea>" in late.text) == (400, True, True)
        assert decisions(coordinator) == [("dismissed", "first", "owner")]
        http.post("/alerts/1", data={"status": "dismissed", "reason": "second", "seen": "1"})
    assert [reason for _, reason, _ in decisions(coordinator)] == ["first", "second"]
    with pytest.raises(Refused, match="meanwhile"):
        coordinator.call("POST", "/alerts/1/decide", {"status": "open", "seen": 1})


def test_a_note_outlasts_a_sign_in_that_has_ended(coordinator, alert):
    with browser(coordinator.url, new_token(coordinator, "submit")) as http:
        coordinator.call("DELETE", "/tokens/submit")
        page = http.post("/alerts/1", data={"status": "accepted", "reason": "a long <note>", "seen": "0"})
        assert ("was not saved" in text_of(page), decisions(coordinator)) == (True, [])
        kept = html.unescape(re.search(r"<textarea[^>]*>(.*?)</textarea>", page.text)[1])
        http.post("/sign-in", data={"token": OWNER})
        http.post("/alerts/1", data={"status": "accepted", "reason": kept, "seen": "0"})
    assert decisions(coordinator) == [("accepted", "a long <note>", "owner")]


def test_a_drop_from_before_the_period_that_is_drawn_is_still_told(coordinator):
    post(coordinator, *(records(levels((100, 250), (92, 112), seed=n), phone=f"p{n}") for n in range(4)))
    with browser(coordinator.url, OWNER) as http:
        for path in ("/", "/trends"):
            assert not re.search("no change found|Nothing needs attention", text_of(http.get(path)))
        alerts(coordinator)
        assert "1 chart got worse earlier" in text_of(http.get("/"))
        assert re.search(r"-[78]\.\d% worse", text_of(http.get("/trends")))
        assert "4 phones last changed before this period" in text_of(http.get("/trends/1"))


def test_one_phones_gain_hides_no_others_loss(coordinator):
    post(coordinator, records(levels((100, 30), (80, 20))), records(levels((100, 40), (106, 10)), phone="s26"))
    alerts(coordinator)
    with browser(coordinator.url, OWNER) as http:
        card = text_of(http.get("/trends"))
    assert ("% worse" in card, "1 open alert" in card, "% better" in card) == (True, True, False)
