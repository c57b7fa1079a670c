"""`phonerack bisect`, with real builds, adb and pairs."""

import json

import pytest

from orchestrator.bisection.requests import line_of_commits
from orchestrator.config.project import load_project
from orchestrator.submit.revisions import find_source
from tests.support.long_history import make_history
from tests.support.projects import query
from workers.common.errors import UsageError

pytestmark = pytest.mark.slow

CONFIG = """
builds:
  tool: {run: sh -n tool.sh && cp tool.sh $OUT}
suites:
  main:
    build: tool
    runtime: command
    with:
      run: sh tool.sh
      metrics: {gops: {regex: 'GOPS=([\\d.]+)', better: higher}}
measure: {warmup: 0}
"""


def tool(number, level):
    """Its figure is off by up to 1%."""
    return f"# {number}\necho GOPS=$(( {level} * (9900 + $$ * 7919 % 200) / 100 ))\n"


def test_a_slowdown_in_one_of_64_commits_is_found_past_two_that_do_not_build(tmp_path):
    culprit, broken = 43, (32, 48)
    versions = [{"tool.sh": "if" if n in broken else tool(n, 85 if n >= culprit else 100)} for n in range(65)]
    project, commits = make_history(tmp_path / "kernels", [{"phonerack.yml": CONFIG, **versions[0]}, *versions[1:]])
    done = project.phonerack("bisect", commits[0], "--virtual", 1, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["status"], result["subjects"]) == ("found", {commits[culprit]: "Change 43"})
    assert (result["culprits"], result["suspect"]["metric"]) == ([commits[culprit]], "gops")
    assert "Against its parent: gops -1" in result["finding"]
    assert done.stderr.count("skipped") == 2
    assert {row[0] for row in query("SELECT revision FROM builds WHERE status = 'failed'")} == {
        commits[n] for n in broken
    }
    assert query("SELECT trigger, count(*) FROM runs GROUP BY 1") == [("bisect", len(result["runs"]))]
    assert query("SELECT count(*) FROM points") == [(0,)]
    assert (
        query("SELECT revision FROM builds WHERE status = 'built' AND NOT cached GROUP BY 1 HAVING count(*) > 1") == []
    )
    assert query("SELECT pushed_bytes FROM jobs ORDER BY id DESC LIMIT 1") == [(0,)]


def line(project, good, bad="HEAD"):
    return line_of_commits(find_source(load_project(project.path / "phonerack.yml"), project.path), good, bad)


def test_the_line_keeps_to_first_parents_while_they_lead_to_the_good_commit(project):
    root = project.git("rev-parse", "HEAD")
    project.git("checkout", "--quiet", "-b", "topic")
    first, second = project.commit({"a": "1"}), project.commit({"a": "2"})
    project.git("checkout", "--quiet", "main")
    before = project.commit({"b": "1"})
    project.git("merge", "--quiet", "--no-edit", "topic")
    merge, after = project.git("rev-parse", "HEAD"), project.commit({"b": "2"})
    assert line(project, root) == ([root, before, merge, after], [2])
    assert line(project, first) == ([first, second, merge, after], [2])
    refusals = {(after, root): "older one first", (first, before): "merge-base", ("main", after): "the same commit"}
    for ends, message in (refusals | {("--all", after): "unknown revision"}).items():
        with pytest.raises(UsageError, match=message):
            line(project, *ends)


def test_wrong_usage_is_refused_before_a_farm_starts(project):
    project.commit({"tool.sh": "echo GOPS=90"})
    for words, message in {
        (): "name a good revision",
        ("HEAD~", "--alert", 1): "--alert names the revisions",
        ("HEAD~", "--suite", "mian"): "did you mean 'main'",
        ("HEAD~", "--case", "run threads=3"): "no case has threads=3",
        ("HEAD~", "--check", "ofload"): "did you mean 'offload'",
    }.items():
        done = project.phonerack("bisect", *words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
