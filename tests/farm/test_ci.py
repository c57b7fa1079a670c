"""The GitHub Action's own decisions. tests/farm/test_farm.py runs it, and the GitLab job, on a farm."""

import shutil
import subprocess

import pytest

from tests.support.ci import ACTION, ROOT, PullRequest
from tests.support.helpers import require
from tests.support.projects import Project


@pytest.fixture
def pull(project):
    return PullRequest(project, {"tool.sh": "echo GOPS=80"})


@pytest.fixture
def recorder(tmp_path):
    """Stands in for the command: notes its arguments, and exits with $CODE."""
    program = tmp_path / "recorder"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@" >"$0.arguments"\nexit ${CODE:-0}\n')
    program.chmod(0o755)
    return program


def arguments(recorder):
    return recorder.with_suffix(".arguments").read_text().splitlines()


def test_actionlint_accepts_the_example_and_its_use_of_the_action(tmp_path):
    require(shutil.which("actionlint"), "actionlint")
    example = (ROOT / "examples/ci/github.yml").read_text()
    local = example.replace("OWNER/phonerack@main", "./")
    workflows = {"example": example, "local": local, "misspelt": local.replace(" token:", " tokn:")}
    files = {f".github/workflows/{name}.yml": text for name, text in workflows.items()}
    Project(tmp_path).commit(files | {"action.yml": (ROOT / "action.yml").read_text()})
    done = subprocess.run(["actionlint", "-oneline"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    [problem] = done.stdout.splitlines()
    assert problem.startswith(".github/workflows/misspelt.yml") and '"tokn" is not defined' in problem


def test_inputs_reach_the_command_as_they_were_written(pull, recorder):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    odd = "a $(echo b) 'c' *"
    inputs = {"suites": f"{odd}\n\n two\n", "phones": "s25", "config": odd, "strict": "true", "reports": "out"}
    assert pull.action(inputs, program=recorder)[0] == 0
    assert arguments(recorder) == [
        *("run", "--priority", "normal", "--base", pull.merge_base, "--config", odd, "--strict"),
        *("--suite", odd, "--suite", "two", "--phone", "s25"),
        *("--markdown", "out/report.md", "--junit", "out/junit.xml", "--html", "out/report.html", "--", pull.head),
    ]


def test_named_revisions_are_fetched_into_a_shallow_checkout(project, pull, recorder):
    project.git("tag", "v1", pull.merge_base)
    for base, expected in {"HEAD~1": "HEAD~1", "v1": "v1", "main": pull.target, "a-release": "a-release"}.items():
        assert pull.action({"base": base}, program=recorder, source=None)[0] == 0
        assert (arguments(recorder)[3:5], arguments(recorder)[-1]) == (["--base", expected], "HEAD")
    assert pull.checkout.git("rev-parse", "HEAD~1", "v1").split() == [pull.target, pull.merge_base]
    pull.action({"base": "none"}, program=recorder)
    assert "--base" not in arguments(recorder)


def test_no_verdict_is_not_reported_as_a_failure(pull, recorder, monkeypatch):
    for code, fail, expected in [
        (3, "true", (3, "no-verdict", "::error title=Phonerack::No verdict")),
        (3, "false", (0, "no-verdict", "::warning title=Phonerack::No verdict")),
        (1, "false", (1, "failed", "::error title=Phonerack::Fails")),
        (2, "false", (2, "error", "::error title=Phonerack::A wrong")),
    ]:
        monkeypatch.setenv("CODE", str(code))
        ended, log = pull.action({"fail-on-no-verdict": fail}, program=recorder)
        assert (ended, pull.outputs, expected[2] in log) == (expected[0], {"status": expected[1]}, True)
        assert "There is no report" in pull.summary.read_text()


def test_forks_bad_inputs_and_a_history_that_cannot_be_fetched_are_refused(pull, recorder, tmp_path):
    pull.checkout.git("remote", "set-url", "origin", tmp_path / "nowhere")
    for inputs, source, why in [
        ({}, "them/project", "a fork's pull request is not run"),
        ({"strict": "yes"}, "us/project", "must be true or false"),
        ({}, "us/project", "cannot fetch the history"),
    ]:
        code, log = pull.action(inputs, program=recorder, source=source)
        assert (code, why in log, pull.outputs) == (2, True, {"status": "error"})
    assert not recorder.with_suffix(".arguments").exists()
