"""Files brought back from the phone, metrics that a program names, and first loads."""

import pytest

from tests.support.cells import GOPS, codes, said
from workers.measure import named_metrics
from workers.measure.launch import written_files
from workers.measure.launch.written_files import matches, safe_name
from workers.runtimes import OwnMetrics

OPS = "op_ms: {regex: 'op (?P<name>.+): (?P<value>.+)', better: lower}"
ONLY_OPS, WITH_OPS = f"metrics: {{{OPS}}}", f"{GOPS[:-1]}, {OPS}}}"
SECRET = "s3cr3t-value-1234567"


def kept(run_cell, files, side):
    own = (launch.artifacts for launch in run_cell.launches if launch.side == side)
    return [{name: files.fetch(sha256).read_bytes() for name, sha256 in one.items()} for one in own]


def verdicts(case):
    return {one.metric: one.verdict for one in case.comparisons if one.metric.startswith("op_ms")}


@pytest.mark.parametrize(
    ("pattern", "named", "not_named"),
    [
        ("*.csv", "a b.csv", "sub/a.csv"),
        ("**/*.csv", "a.csv", "a.csv.bak"),
        ("out/**/t?", "out/x/y/t1", "t1"),
        ("out/", "out/x/y", "outer/x"),
        ("a[1]", "a[1]", "a2"),
    ],
)
def test_globs(pattern, named, not_named):
    assert (matches(pattern, named), matches(pattern, not_named)) == (True, False)


def test_a_files_name_is_safe_and_its_own():
    assert [safe_name(path, ["A-b"]) for path in ("a/b", "../.x y", "模型")] == ["2-a-b", "x-y", "file"]


def test_each_launch_brings_back_only_what_it_wrote(run_cell, files, monkeypatch):
    monkeypatch.setattr(written_files, "MOST_FILE_MIB", 1)
    script = (
        'echo "$n $API_TOKEN" >>log.txt; [ $n != 1 ] || printf "a\\0\\377" >$TMPDIR/once.bin;'
        " ln -sf given.txt link.txt; [ $n != 2 ] || head -c 1100000 /dev/zero >big.txt; [ $n != 5 ]"
    )
    case = run_cell(
        script,
        options=f"env: {{API_TOKEN: {SECRET}}}",
        more="artifacts: ['*.txt', $TMPDIR/*.bin, absent]",
        files={"given.txt": b"an input"},
        launches=4,
    )
    logs = [{"log.txt": f"{n} [redacted API_TOKEN]\n".encode()} for n in range(1, 6)]
    assert kept(run_cell, files, "head") == [logs[0] | {"once.bin": b"a\0\xff"}, *logs[1:3], {}, logs[4]]
    assert "artifact_missing: the head wrote no absent," in said(case)
    assert "big.txt of the head was not brought back: a file may have 1 MiB" in said(case)


def test_a_file_of_the_build_is_pushed_and_compared_though_artifacts_names_it(run_cell, files):
    def side(speed):
        return {"tool.sh": b"cat tuning.txt", "tuning.txt": f"GOPS={speed}\n".encode()}

    case = run_cell.tool("command", f"run: sh tool.sh, {GOPS}", side(50), side(100), more="artifacts: [tuning.txt]")
    assert [(one.metric, one.verdict) for one in case.comparisons if one.decides] == [("gops", "worse")]
    assert not any(kept(run_cell, files, "head"))


def test_names_are_safe_and_stay_apart():
    metrics = {"op": {"regex": "(?P<name>.*)=(?P<value>.*)", "better": "lower", "sum": True}}
    text = "/a/Mat Mul=1\n/a/Mat Mul=2\n<b>=4\n[b]=5\n=6\nx=oops\n" + "y" * 999 + "=7"
    row = OwnMetrics(metrics=metrics).reading(text, answer_in="").metrics["run"]
    assert (list(row.values()), row["op./a/Mat_Mul"]) == ([3, 4, 5, 7], 3)
    assert all(len(name) < 100 and set(name).isdisjoint("<>[] ") for name in row)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expect", "status"),
    [(WITH_OPS, "", "passed"), (WITH_OPS, "limit: {op_ms: 20%}", "failed"), (ONLY_OPS, "", "failed")],
    ids=["beside another metric", "with a limit", "alone"],
)
def test_names_decide_only_if_asked_to_or_alone(run_cell, options, expect, status):
    script = "echo GOPS=9; echo op same: 1; echo op slow: {}; echo op {}: 1"
    case = run_cell(script.format(8, "new"), script.format(1, "old"), options, expect, profile_when="never")
    assert case.status == status, said(case)
    assert "only the head prints op_ms.new" in said(case)
    assert f"{'notice' if status == 'passed' else 'unknown'} metric names_differ: only the base" in said(case)
    assert [check.metric for check in case.checks if check.status == "failed"] == ["op_ms.slow"] * (status == "failed")


@pytest.mark.slow
def test_among_many_noisy_names_only_the_changed_one_is_worse(run_cell, monkeypatch):
    monkeypatch.setattr(named_metrics, "MOST_NAMES", 100)
    script = (
        'echo GOPS={0}; awk -v n=$n \'BEGIN {{ srand({0} * 1000 + n); print "op slow:", 9 / {0};'
        ' for (i = 0; i < 400; i++) print "op o" i ":", 1 + rand() / 3 }}\''
    )
    case = run_cell(script.format(3), script.format(9), WITH_OPS, profile_when="never")
    assert len(verdicts(case)) == 100
    assert {name: one for name, one in verdicts(case).items() if one in ("worse", "better")} == {"op_ms.slow": "worse"}
    assert ("metric too_many_names" in codes(case, "notice"), len(case.checks) < 8) == (True, True)


def test_a_groups_bound_holds_for_each_name_and_no_names_fail(run_cell):
    expect = "op_ms: '< 3', op_ms.c: '< 9'"
    case = run_cell("echo op a: 1; echo op b: 5; echo op c: 5", options=ONLY_OPS, expect=expect, launches=1)
    assert [check.metric for check in case.checks if check.status == "failed"] == ["op_ms.b"]
    assert run_cell("true", options=ONLY_OPS, launches=1).failure == "missing_metric"


@pytest.mark.parametrize("warmup", [0, 1])
def test_the_first_load_is_neither_dropped_nor_among_the_later_ones(run_cell, warmup):
    script = 'echo "load time = $((n == 1 ? 900 : 20)) ms"'
    case = run_cell(script, expect="first_load_ms: '< 500'", settings=f"warmup: {warmup}", launches=2)
    loads = {(one.metric, one.value) for one in case.samples if one.metric.endswith("load_ms")}
    assert loads == {("first_load_ms", 900), ("load_ms", 20)}
    assert "failed metric bound: first_load_ms is 900" in said(case)


def test_args_get_paths(run_cell, files):
    tool = b'#!/bin/sh\nfor word; do case $word in --lora=*) cat "${word#*=}" >seen;; esac; done'
    options = "model: m, pp: 1, tg: 0, args: ['--lora={lora}']"
    run_cell.tool(
        "llama-bench",
        options,
        {"llama-bench": tool},
        more="artifacts: seen",
        models={"m.bin": b"m", "lora.bin": b"LoRA"},
    )
    assert kept(run_cell, files, "head")[0] == {"seen": b"LoRA"}
