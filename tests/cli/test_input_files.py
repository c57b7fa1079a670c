"""A suite can use any number of entries of `models`."""

import json

import pytest

from orchestrator.planning.renames import OldNames
from orchestrator.scheduling.orders import _old_file
from tests.support.projects import query
from tests.support.submitting import prepare, text_of
from workers.common.errors import UsageError

CONFIG = """
project: p
models:
  m: {{path: m.bin}}
  tokens: {{path: {tokens}}}
  shard: {{path: shard.bin}}
  small: {{path: small.bin}}
  large: {{path: large.bin}}
  v1.5: {{path: other/m.bin}}
builds: {{tool: {{dir: bin}}}}
suites:
  main: {{build: tool, runtime: {runtime}, {suite}}}
"""
NAMES = ("m.bin", "tokens.bin", "old.bin", "shard.bin", "small.bin", "large.bin", "other/m.bin")
FILES = {name: name for name in NAMES} | {"bin/tool.sh": "true"}


def config(suite, runtime="command", tokens="tokens.bin"):
    return {"phonerack.yml": CONFIG.format(suite=suite, runtime=runtime, tokens=tokens)}


def contents(submission, side="head"):
    cells = submission.suites["main"].cells
    return [{key: text_of(file) for key, file in cell.files[side].items()} for cell in cells]


def test_each_side_has_its_own_configs_files_and_any_can_be_swapped(project, monkeypatch):
    monkeypatch.chdir(project.path)
    suite = "with: {model: [m, shard], run: 'x {tokens} {lora}'}, matrix: {lora: ['{small}', '{v1.5}']}"
    project.commit(FILES | config(suite.replace("shard", "large"), tokens="old.bin"))
    project.commit(config(suite))
    submission = prepare(project, "HEAD", "HEAD~1", models={"head": ["small=large.bin"]})
    head = {"model": "m.bin", "model+2": "shard.bin", "tokens": "tokens.bin"}
    assert contents(submission) == [head | {"lora": "large.bin"}, head | {"lora": "other/m.bin"}]
    assert contents(submission, "base")[0] == head | {"model+2": "large.bin", "tokens": "old.bin", "lora": "small.bin"}


def test_a_baseline_keeps_its_own_files_and_shares_one_that_the_suite_has_gained(project):
    def cell(run, tokens):
        project.write(FILES | config(f"with: {{run: '{run}'}}") | {"tokens.bin": tokens})
        return prepare(project).suites["main"].cells[0]

    project.commit(FILES)
    pinned, now = cell("x {tokens}", "old.bin"), cell("x {tokens} {small}", "tokens.bin")
    names = OldNames(suite="main")
    assert [text_of(_old_file(now, key, [pinned], names)) for key in now.inputs] == ["old.bin", "small.bin"]
    # It may be the same file under a new name, so the head's must not stand in for it.
    assert _old_file(cell("x {small}", "old.bin"), "small", [pinned], names) is None


def test_a_baseline_keeps_its_own_model_when_the_suite_asks_for_it_by_name(project):
    def cell(options, tokens="tokens.bin"):
        project.write(config(f"with: {{{options}}}", tokens=tokens))
        return prepare(project).suites["main"].cells[0]

    project.commit(FILES)
    pinned, names = [cell("model: tokens, run: 'x {model}'", "old.bin")], OldNames(suite="main")
    for options in ("run: 'x {tokens}'", "model: tokens, run: 'x {tokens}'"):
        assert text_of(_old_file(cell(options), "tokens", pinned, names)) == "old.bin"
    assert _old_file(cell("run: 'x {small}'"), "small", pinned, names) is None


@pytest.mark.parametrize(
    ("runtime", "suite", "words"),
    [
        ("command", "with: {run: 'x {model}'}", "no file is pushed for {model}"),
        ("command", "with: {run: 'x {v1.5}'}", "{v1.5} cannot be filled"),
        ("command", "with: {run: x, model: [m, shart]}", "no model is called 'shart'"),
        ("command", "with: {run: x, model: [m, m]}", "lists m twice"),
        ("command", "with: {run: x, model: []}", "model"),
        ("command", "with: {run: x, model: [m, v1.5]}", "two are called m.bin"),
        ("command", "with: {run: x, model: [m, shard], run_as: com.example.app}", "cannot lie side by side"),
        ("pytest", "with: {args: ['{tokens}']}", "pytest runs on the host"),
        ("pytest", "artifacts: a.csv", "runs no program in the build's folder"),
        ("command", "with: {run: x}, artifacts: /sdcard/*", "inside the build's folder"),
        ("command", "with: {run: x, up: ..}, artifacts: '{up}/x'", "inside the build's folder"),
        ("command", "with: {run: x}, expect: {limit: {first_load_ms: 5%}}", "proves no change"),
    ],
    ids=range(12),
)
def test_what_cannot_work_is_refused(project, runtime, suite, words):
    project.commit(FILES | config(suite, runtime))
    with pytest.raises(UsageError, match=r"phonerack\.yml") as refusal:
        prepare(project)
    assert words in str(refusal.value)


def test_a_name_that_gives_no_file_is_told(project):
    run = "x {tokenz} {lora} {large} {extra} | awk {print} ${small}"
    project.commit(FILES | config(f"with: {{run: '{run}', lora: small, large: 3, extra: '-s {{shard}}'}}"))
    submission = prepare(project)
    assert contents(submission) == [{}]
    assert [warning.split()[2] for warning in submission.warnings] == ["{large}", "{lora}", "{tokenz}", "{shard}"]


TOOL = """
echo "load time = $([ -e "$1.cache" ] && echo 20 || echo 900) ms"; touch "$1.cache"
echo "GOPS=$(cat "$2")"; echo "$(cat "$(dirname "$1")/shard.bin") $(cat "$LORA")" >>seen.txt
for op in a b c d e f g; do echo "op $op: 1"; done; echo "op softmax: $((1000 / $(cat "$2")))"
"""
WHOLE = """artifacts: [seen.txt, absent.log], with: {
    model: [m, shard], run: 'sh tool.sh {model} {tokens}', env: {LORA: '{small}'}, metrics: {
      gops: {regex: 'GOPS=(.+)', better: higher}, op_ms: {regex: 'op (?P<name>.+): (?P<value>.+)', better: lower}}}"""


@pytest.mark.slow
def test_a_run_against_a_baseline_with_several_files_artifacts_named_metrics_and_a_first_load(project):
    project.commit(FILES | config(WHOLE) | {"bin/tool.sh": TOOL, "tokens.bin": "100", "old.bin": "50"})
    first = project.run("--virtual", 1, "--history")
    assert first["jobs"][0]["pushed_bytes"] == len(TOOL.lstrip() + "100" + "m.bin" + "shard.bin" + "small.bin")
    assert project.phonerack("baseline", 1, "--reason", "a release").returncode == 0
    project.commit(config(WHOLE, tokens="old.bin"))
    [case] = project.run("--virtual", 1, expect=1)["jobs"][0]["cases"]
    assert case["files"]["head"]["tokens"]["path"] == "old.bin"
    assert [(one["base"], one["verdict"]) for one in case["comparisons"] if one["metric"] == "gops"] == [(100, "worse")]
    assert case["metrics"]["load_ms"]["value"] == 20
    loads = case["first_loads"].values()
    assert [(one["first_ms"], one["later_ms"]) for one in loads] == [(900, 20)] * 2
    assert {one["used_before"] for one in loads} == {None, "model"}

    report = " ".join(project.phonerack("report").stdout.split())
    for words in ("op_ms.softmax", "8 names against baseline: 1 worse, 7 no worse", "seen.txt (baseline, head)"):
        assert words in report
    assert ("op_ms.a" in report, "wrote no absent.log" in report) == (False, True)
    saved = json.loads(project.phonerack("logs", "--files", "kept", "--json").stdout)
    assert "kept" not in project.git("status", "--short")
    assert [(project.path / path).read_text() for path in saved] == ["shard.bin small.bin\n"] * 6
    script = project.phonerack("repro").stdout
    assert all(f"repro/{path}" in script for path in ("model/shard.bin", "tokens/old.bin", "small/small.bin"))
    assert "{small}" not in script
    assert query("select count(*) from charts where metric like 'op_ms%'") == [(0,)]
