"""JUnit XML, read as a CI server would."""

import pytest
from junitparser import JUnitXml

from orchestrator.reports.run.junit import render_junit
from tests.support.views import build, case, job, run, skipped
from workers.protocol import Check

NO_SENSOR = Check(name="temperature", code="bound", status="unknown", message="no sensor")
LOST = job(phone="s24", status="inconclusive", reason="the phone was lost")


def read(view):
    return JUnitXml.fromstring(render_junit(view).encode())


def outcomes(xml):
    found = [(one.classname, one.name, [type(r).__name__ for r in one.result]) for suite in xml for one in suite]
    assert len({(suite, name) for suite, name, _ in found}) == len(found) == xml.tests
    return {f"{suite}: {name}": "".join(result) for suite, name, result in found}


def test_each_outcome_says_who_must_act():
    known = case(
        "d",
        checks=[Check(name="launch", code="launch_failed", status="known", message="crashed")],
        known_failure="no kernel",
    )
    cases = [case("a"), case("b", "worse", -0.3), case("c", checks=[NO_SENSOR]), known, skipped("e", "lacks i8mm")]
    builds = [build("head", "failed", "exit 1\nno such header"), build("base", "failed", "exit 1")]
    xml = read(run(job(*cases, virtual=True), LOST, builds=builds, absent=["s23 is offline"]))
    assert outcomes(xml) == {
        "phonerack: verdict": "Failure",
        "phonerack: build tool (head, host)": "Failure",
        "phonerack: build tool (base, host)": "Error",
        "phonerack: not tested": "Skipped",
        "gpu on s25 (virtual): a build=tool": "",
        "gpu on s25 (virtual): b build=tool": "Failure",
        "gpu on s25 (virtual): c build=tool": "Error",
        "gpu on s25 (virtual): d build=tool": "Skipped",
        "gpu on s25 (virtual): e build=tool": "Skipped",
        "gpu on s24: the rest of the job": "Error",
    }
    assert (xml.failures, xml.errors, xml.skipped, xml.time) == (3, 3, 3, 4)
    for words in ("no such header", "s23 is offline", "known failure: no kernel", "against base 20: worse -30%"):
        assert words in xml.tostring().decode()


RUNS = {
    "nothing ran": (run(absent=["no phone is attached"]), "inconclusive"),
    "all skipped": (run(job(skipped("a", "lacks i8mm"))), "inconclusive"),
    "strict": (run(job(case("a", "inconclusive")), strict=True), "inconclusive"),
    "cancelled": (run(job(case()), status="cancelled"), "cancelled"),
    "running": (run(job(status="queued"), status="running", finished_at=None), "running"),
    "noisy": (run(job(case("a", "inconclusive"))), "inconclusive"),
    "a phone was lost": (run(job(case()), LOST), "inconclusive"),
    "a phone was away": (run(job(case()), absent=["s23 is offline"]), "passed"),
}


@pytest.mark.parametrize(("view", "status"), RUNS.values(), ids=RUNS)
def test_it_is_red_exactly_when_the_run_did_not_pass_and_blames_no_code(view, status):
    xml = read(view)
    assert (view.status, xml.failures, bool(xml.errors)) == (status, 0, status != "passed")


def test_names_are_unique_and_do_not_depend_on_other_cases():
    first, second = (case(params={"threads": 4, "prompt": f"{'a long prompt ' * 9}{n}"}) for n in (1, 2))
    alone, together = (outcomes(read(run(job(*cases)))) for cases in ([second], [first, second, second]))
    assert (alone.keys() < together.keys(), sum("#" in name for name in together)) == (True, 1)


def test_characters_that_xml_cannot_hold_are_shown_as_escapes():
    text = "a\0\x07\ufffe]]><&中"
    check = Check(name="output", code="differs", status="failed", message=text, detail=text)
    _, suite = read(run(job(case(text, checks=[check]), phone=text), project=text))
    [test] = suite
    for shown in (suite.name, test.name, test.result[0].message, test.result[0].text):
        assert r"a\x00\x07\ufffe]]><&中" in shown
