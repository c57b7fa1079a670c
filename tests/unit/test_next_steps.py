"""The commands that a report ends with, and the figures that lead to them."""

import re

import pytest

from orchestrator.api_models.runs import Sweep
from orchestrator.reports.run import rows
from orchestrator.reports.run.next_steps import next_steps
from orchestrator.reports.run.redaction import redact
from tests.support.views import build, case, job, run
from tests.unit.test_report_forms import FORMS, terminal, words_of
from workers.protocol import Check

GOOD, BAD = "9f8e7d6" * 5, "a1b2c3d" * 5
BISECT, LOGS = f"phonerack bisect {GOOD[:12]} {BAD[:12]}", "phonerack logs 412"
TYPED = {"again": ["run", "--base", "v 1"], "ancestors": [GOOD]}
SLOW = job(case("a", "worse", -0.3))
CRASH = Check(name="launch", code="launch_failed", status="failed", message="the head crashed")
DIFFERS = Check(name="output", code="differs", status="failed", side="base", message="output differs")
WRONG = job(case(checks=[DIFFERS], produced={"head": {"text": "b", "files": {}}}))
HOT = job(case(checks=[Check(name="conditions", code="hot", status="unknown", message="it was hot")]))
NOISY = job(case("a", "inconclusive", -0.04))
ON_A_BASELINE = job(
    case("a", "worse", -0.3, against="baseline"), baseline_run=7, baseline={"name": "v1", "commit": GOOD}
)
KINDS = {
    "slower": (run(SLOW, invocation=TYPED), BISECT),
    "local": (
        run(SLOW, invocation=TYPED | {"virtual": 2, "config": "my app.yml"}),
        f"{BISECT} --config 'my app.yml' --virtual 2",
    ),
    "worst of several": (
        run(SLOW, job(case("a", "worse", -0.6), phone="s24", suite="cpu")),
        f"{BISECT} --suite cpu --phone s24",
    ),
    "baseline": (run(ON_A_BASELINE, base=None, invocation=TYPED), BISECT),
    "no line of commits": (run(SLOW, invocation={"ancestors": []}), LOGS),
    "releases": (run(SLOW, head={"name": "b2"}, base={"name": "b1"}), LOGS),
    "no config": (run(SLOW, invocation={"has_config": False}), LOGS),
    "beside a farm": (run(SLOW, invocation={"ancestors": [], "beside_farm": True}), f"PHONERACK_URL= {LOGS}"),
    "pull request": (run(SLOW, trigger="pull_request"), BISECT),
    "fork": (run(WRONG, trigger="pull_request", trusted=False), LOGS),
    "crash": (run(SLOW, job(case(checks=[CRASH]))), LOGS),
    "no build": (run(builds=[build("head", "failed", "exit 1")]), LOGS),
    "other output": (run(WRONG, invocation={"ancestors": []}), "phonerack accept 412 --reason 'it is right'"),
    "noisy": (run(NOISY, invocation=TYPED | {"config": "a.yml"}), "phonerack rerun 412 --longer 2"),
    "noisy pull request": (run(NOISY, trigger="pull_request"), "/phonerack rerun"),
    "hot": (run(HOT, invocation=TYPED | {"virtual": 1}), "phonerack run --base 'v 1' --virtual 1"),
    "cancelled": (run(job(case()), status="cancelled", reason="cancelled by ci"), "phonerack rerun 412"),
    "alone": (run(job(case(verdict=None)), base=None), "phonerack baseline 412 --reason 'known good'"),
}


@pytest.mark.parametrize(("view", "command"), KINDS.values(), ids=KINDS)
def test_every_form_ends_with_the_commands_for_that_kind_of_run(view, command):
    steps = next_steps(view)
    assert steps[0][1] == command
    for form in ("terminal", "md", "html"):
        assert words_of(form, view).replace("**", "").endswith(" ".join(word for step in steps for word in step))


def test_a_pass_leaves_nothing_to_do_and_a_cancellation_is_said_once():
    assert terminal(run(job(case()))).endswith("\nNothing is left to do.\n")
    for form in ("terminal", "html"):
        assert words_of(form, KINDS["cancelled"][0]).startswith("Cancelled by ci.")


def test_a_sweep_that_passed_leads_to_pick():
    sweep = Sweep(case="run", metric="decode_tps", best="threads=4", value=20, close=[], moved_from=None)
    view = run(job(case()).model_copy(update={"sweeps": [sweep]}))
    assert next_steps(view)[0][1] == f"phonerack pick {view.id} --best decode_tps"


@pytest.mark.parametrize("form", ["terminal", "md", "html"])
def test_a_crash_leads_though_a_slowdown_came_first(form):
    assert re.match(r"\W*Fail(ed|s): the head crashed", words_of(form, KINDS["crash"][0]))


@pytest.mark.parametrize(("base", "change"), [(12.67, 0.011), (29.62, -0.025), (20, -0.6)])
def test_a_rows_figures_agree_with_its_change_though_the_medians_do_not(base, change):
    drifted = case("a", "same", change)
    drifted.comparisons[0] = drifted.comparisons[0].model_copy(update={"base": base})
    drifted.metrics["decode_tps"].value = 14.11
    view = run(job(drifted))
    [row] = rows.metric_rows(view)
    assert float(row.head) / float(row.base) - 1 == pytest.approx(change, abs=0.001)
    assert re.search(rf"{row.base} +14.11", terminal(view)) and "adjusted for drift" in words_of("terminal", view)


@pytest.mark.parametrize(("change", "word"), [(0.01, "same"), (-0.02, "same"), (-0.12, "in limit"), (0.2, "no worse")])
def test_only_a_small_change_is_called_the_same(change, word):
    assert re.search(rf"^{word} +gpu", terminal(run(job(case("a", "same", change)))), re.M)


def test_a_short_comment_still_has_memory_load_time_and_output():
    same = Check(name="output", code="matches", status="passed", message="output is identical to the base")
    cases = case("a", "same", 0.02, metric="load_ms"), case("b", metric="peak_memory_mb", checks=[same])
    _, second = FORMS["md"](run(job(*cases))).splitlines()
    assert second.endswith("Memory 20 MB (+0.0%); load 20.4 ms (+2.0%); output identical in 1 case.")


@pytest.mark.parametrize(
    "typed",
    [
        {"config": "/home/ann/big client/a.yml"},
        {"config": "../big client/a.yml"},
        {"again": ["run", "--model", "m=/srv/big client/m.gguf"]},
    ],
)
def test_only_the_users_own_report_names_their_folders(typed):
    view = run(HOT, invocation=TYPED | typed)
    assert "client" in terminal(view)
    for shared in (FORMS["md"](view), terminal(redact(view))):
        assert ("client" in shared, "phonerack rerun 412" in shared) == (False, True)
    assert "client" not in redact(view).model_dump_json()
