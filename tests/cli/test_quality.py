"""Suites with `quality`, as a user runs them."""

import json
import re

import pytest

from orchestrator.config.project import load_project
from tests.support.docs import example
from tests.support.helpers import wait_for
from tests.support.plugins import install_plugin
from tests.support.projects import COMMAND, CONFIG, home, phonerack, query
from workers.common.errors import UsageError

QUALITY = """
builds:
  tool: {run: cp tool.sh $OUT}
suites:
  main:
    build: tool
    runtime: command
    with: {run: sh tool.sh, output: {regex: '^A:(.*)'}}
    quality: {dataset: data/items.csv, scorer: contains}
"""
ITEMS = "prompt,expected\n" + "".join(f"private {n} <b>|`,item{n}\n" for n in range(1, 21))
TOOL = "while read -r _ _ n _; do {}; done"


@pytest.mark.slow
def test_a_commit_that_ruins_the_answers_fails_in_every_form_of_the_report(project, tmp_path):
    project.commit({"tool.sh": TOOL.format('echo "A:item$n"')})
    # The base has neither the suite nor its dataset.
    worse = TOOL.format('[ $n -gt 5 ] && echo "A:<i>@team</i>" || echo "A:item$n"')
    project.commit({"phonerack.yml": QUALITY, "data/items.csv": ITEMS, "tool.sh": worse})
    done = project.phonerack("run", "--base", "HEAD~1", "--virtual", 1)
    assert done.returncode == 1, done.stderr
    assert re.search(r"worse +main +20 +100\.0% +25\.0% \(11, 47\) +-75\.0 \(-\d+, -\d+\)", done.stdout), done.stdout
    assert re.search(r"worse +7 +private 6 <b>\|` +item6 +item6 +<i>@team</i>", done.stdout)
    assert "5 more flipped" in done.stdout
    page = (home() / "reports/run-1.html").read_text()
    assert "&lt;i&gt;@team" in page and "<i>@team" not in page
    assert "<i>@team" not in project.phonerack("report", "--format", "markdown").stdout
    redacted = project.phonerack("report", "--format", "json", "--redact").stdout
    assert json.loads(redacted)["jobs"][0]["cases"][0]["quality"]["score"] == 25
    assert not re.search("private|@team|item6", redacted)
    assert """{"prompt": "private 6 <b>|`"}""" in project.phonerack("repro").stdout
    trend = query("select samples from points join series on series.id = series_id where metric = 'score_percent'")
    assert trend == [("[25.0]",)]


@pytest.mark.slow
def test_a_baseline_answers_a_changed_dataset_and_the_phone_is_not_blamed(project):
    tool = TOOL.format('echo "A:item$n"')
    project.commit({"phonerack.yml": QUALITY, "data/items.csv": ITEMS, "tool.sh": tool})
    project.run("--virtual", 1)
    project.phonerack("baseline", 1, "--reason", "good")
    project.write({"data/items.csv": ITEMS.replace(",item1", ",other1"), "tool.sh": f"{tool} # the same"})
    [case] = project.run("--virtual", 1)["jobs"][0]["cases"]
    assert (case["quality"]["score"], case["quality"]["changes"][0]["base"]) == (45, 45)
    assert "baseline_drifted" not in [check["code"] for check in case["checks"]]


def test_a_bad_row_is_named_before_any_phone_is_used(project):
    project.commit({"phonerack.yml": QUALITY, "data/items.csv": ITEMS + "\nno answer,\n"})
    done = project.phonerack("run", "--virtual", 1)
    assert done.returncode == 2
    assert re.search(r"phonerack.yml:8.*items.csv, line 23: the expected answer is empty", done.stderr), done.stderr
    assert query("select count(*) from runs") == [(0,)]


@pytest.mark.slow
def test_a_lost_phone_resumes_where_it_stopped(project, adb, attach_phone, tmp_path):
    phone, asked, once = attach_phone(), tmp_path / "asked", tmp_path / "once"
    hang = f'[ $n != 12 ] || [ -e "{once}" ] || {{ sleep 1; touch "{once}"; sleep 200; }}'
    tool = TOOL.format(f'echo $n >>"{asked}"; {hang}; echo "A:item$n"')
    project.commit({"phonerack.yml": QUALITY, "data/items.csv": ITEMS, "tool.sh": tool})
    with project.start() as running:
        wait_for(once.exists, 120)
        phone.unplug()
        phone.plug_in(adb)
        [case] = json.loads(running.communicate(timeout=200)[0])["jobs"][0]["cases"]
    assert (case["status"], query("select count(*) from attempts where job_id")) == ("passed", [(2,)])
    assert (case["quality"]["items"], case["quality"]["score"]) == (20, 100)
    assert list(map(int, asked.read_text().split())) == [*range(1, 13), *range(10, 21)]
    assert not list(home().glob("**/answers/*"))


@pytest.mark.slow
def test_the_scorer_in_the_docs_works_from_another_package(project, tmp_path, monkeypatch):
    code = example("A scorer")
    install_plugin(tmp_path, monkeypatch, code, "[phonerack.scorers]\nkeywords = my_package:keywords\n")
    items = "prompt,expected\na 1 z,item1 red\na 2 z,item2\n"
    files = {"phonerack.yml": QUALITY.replace("contains", "keywords"), "data/items.csv": items}
    project.commit(files | {"tool.sh": TOOL.format('echo "A:item$n"')})
    done = phonerack("run", "--virtual", 1, "--json", cwd=project.path, command=COMMAND)
    assert json.loads(done.stdout)["jobs"][0]["cases"][0]["quality"]["score"] == 75


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("contains", "contain", "quality.scorer: no scorer is called 'contain'; did you mean 'contains'?"),
        ("contains", "exact, rtol: 0.1", "rtol is only for the scorer number"),
        ("contains", "exact, template: Hello", "needs {prompt}"),
        ("command", "llama-bench", "llama-bench cannot answer a dataset; a suite with `quality` needs one of command"),
        ("    quality", "    expect: {decode_tps: '> 1'}\n    quality", "gives only score_percent"),
        (
            "items.csv, scorer: contains}",
            "items.csv, scorer: '{s}'}\n    matrix: {s: [exact, wer]}\n    compare: {s: wer}",
            "only the same items can be compared",
        ),
    ],
)
def test_a_config_that_cannot_work_says_why(project, old, new, said):
    project.write({"phonerack.yml": QUALITY.replace(old, new)})
    with pytest.raises(UsageError) as error:
        load_project(project.path / "phonerack.yml")
    assert said in str(error.value)


def test_a_suite_without_quality_may_use_its_words_as_names(project):
    project.write({"phonerack.yml": CONFIG.replace("run: sh tool.sh", "run: sh tool.sh {dataset}\n      dataset: big")})
    [cell] = load_project(project.path / "phonerack.yml").cells["main"]
    assert (cell.quality, cell.params["dataset"]) == (None, "big")
