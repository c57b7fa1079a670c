"""Bisecting a dataset's score, which the same items give again in every run."""

import pytest

from benchmarks.bisection import new_hunt, pursue
from orchestrator.api_models.history import Suspect
from orchestrator.bisection.outcomes import read_run
from orchestrator.bisection.requests import cells_to_run
from orchestrator.bisection.suspects import SymptomFilter, worst_suspect
from orchestrator.config.project import load_project
from tests.support import views
from workers.protocol import Quality

SWEEP = """
builds: {tool: {run: "true"}}
suites:
  main:
    build: tool
    runtime: command
    with: {run: "tool {device}"}
    matrix: {device: [cpu, gpu]}
    compare: {device: cpu}
    quality: {dataset: items.csv, scorer: exact}
"""


def scored(verdict, change):
    quality = Quality(metric="score_percent", scorer="exact", items=100, score=80, interval=(70, 90))
    case = views.case("answers", verdict, change, metric="score_percent", quality=quality)
    case.comparisons[0] = case.comparisons[0].model_copy(update={"interval": (change - 0.09, change + 0.09)})
    run = views.run(views.job(case))
    return read_run(run, worst_suspect(run, SymptomFilter(metric="score_percent")))


@pytest.mark.parametrize(
    ("verdict", "commits", "status", "runs"), [("worse", 4, "found", 4), ("inconclusive", 4, "unclear", 2)]
)
def test_a_dataset_is_not_answered_again_to_narrow_its_interval(verdict, commits, status, runs):
    hunt = new_hunt(commits, metric="score_percent")
    result = pursue(hunt, lambda step: scored(verdict, -0.12) if step.head >= 2 else scored("same", 0))
    assert (result.status, len(hunt.probes)) == (status, runs)
    assert "score_percent -12.0%." in result.finding


def test_a_loss_against_a_reference_is_bisected_with_that_reference(tmp_path):
    (tmp_path / "phonerack.yml").write_text(SWEEP)
    project = load_project(tmp_path / "phonerack.yml")
    params = project.cells["main"][1].cases[0].params
    suspect = Suspect(suite="main", build="tool", case="answers", params=params, phone_id="p", check="quality")
    assert cells_to_run(project, suspect) == [1, 0]
