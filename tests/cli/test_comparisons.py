"""References, sweeps, baselines, accepted output, known failures and noise, as a user meets them."""

import json
import re

import pytest

from tests.support.cells import GOPS, codes
from tests.support.projects import CONFIG, Project, query

SWEEP = CONFIG.replace("tool.sh\n", "tool.sh {threads}\n").replace(
    "    with:", "    matrix: {threads: [2, 4, 6]}\n    with:"
)


def with_suite_keys(config, keys):
    return config.replace("    with:", f"    {keys}\n    with:")


def speeds(*values):
    return "".join(f"[ $1 != {2 * n} ] || echo GOPS={value}\n" for n, value in enumerate(values, 1))


def cases(result):
    return [case for job in result["jobs"] for case in job["cases"]]


def test_a_reference_informs_unless_the_suite_sets_a_limit(run_cell):
    more = "matrix: {v: [100, 90, 60]}\n    compare: {v: 100}"
    for expect, statuses in (("", ["passed"] * 3), ("limit: {gops: 20%}", ["passed", "passed", "failed"])):
        run_cell("echo GOPS=$V", options=GOPS + ", env: {V: '{v}'}", expect=expect, more=more)
        assert [case.status for case in run_cell.cases] == statuses
        assert [one.verdict for one in run_cell.cases[2].comparisons if one.metric == "gops"] == ["worse"]
    assert "v: 60 against 100" in run_cell.cases[2].differences["the reference"]


def test_a_crash_is_not_excused_by_a_reference_that_crashes_too(run_cell):
    run_cell("exit 1", options="env: {V: '{v}'}", more="matrix: {v: [1, 2]}\n    compare: {v: 1}")
    assert [case.status for case in run_cell.cases] == ["failed", "failed"]


def test_a_limit_with_nothing_to_compare_is_not_a_pass(run_cell):
    case = run_cell("echo GOPS=1", options=GOPS, expect="limit: {gops: 5%}")
    assert (case.status, "unknown metric not_compared" in codes(case)) == ("inconclusive", True)


@pytest.mark.slow
def test_a_slowdown_that_noise_hides_is_no_pass_until_the_suite_accepts_the_doubt(run_cell):
    noisy = "echo GOPS=$((70 + n % 2 * 50))"
    [doubt] = [one for one in run_cell(noisy, "echo GOPS=100", GOPS, settings="max_pairs: 8").checks if one.advice]
    assert (doubt.status, "too noisy" in doubt.message, "must rule out 5%" in doubt.message) == (
        "unknown",
        True,
        True,
    )
    assert "measure.max_slowdown" in doubt.advice
    assert run_cell(noisy, "echo GOPS=100", GOPS, settings="max_pairs: 8, max_slowdown: 40%").status == "passed"


def test_sustained_runs_that_would_crowd_out_the_comparison_are_refused(project):
    project.commit({"phonerack.yml": with_suite_keys(SWEEP, "measure: {sustained_minutes: 10, budget_s: 3600}")})
    done = project.phonerack("run", "--virtual", 1, "--base", "HEAD~1")
    assert (done.returncode, "raise budget_s to at least 4800" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_baseline_keeps_its_model_when_the_config_changes_and_says_when_it_has_no_counterpart(project):
    config = "models: {m: {path: m.txt}}" + CONFIG.replace("run: sh tool.sh", "model: m\n      run: cat {model}")
    project.commit({"phonerack.yml": config, "m.txt": "GOPS=100"})
    project.run("--virtual", 1)
    project.phonerack("baseline", 1, "--reason", "r")
    project.commit({"phonerack.yml": config.replace("model: m", "model: m\n      env: {X: 1}"), "m.txt": "GOPS=50"})
    assert "worse than the baseline" in project.run("--virtual", 1, expect=1)["reason"]
    project.commit({"phonerack.yml": config.replace("  tool:", "  new:").replace("build: tool", "build: new")})
    assert "the baseline lacks this build" in project.run("--virtual", 1, "--baseline", expect=3)["reason"]


def test_a_suite_can_make_a_metric_only_inform(run_cell):
    case = run_cell("echo GOPS=1", "echo GOPS=2", GOPS, settings="informing: gops")
    assert (case.status, case.comparisons[0].verdict) == ("passed", "worse")


def test_a_deterministic_metric_is_launched_once_a_side(run_cell):
    options = "metrics: {loss: {regex: 'L=(.*)', better: lower, deterministic: true}}"
    assert run_cell("echo L=1.1 >&2", "echo L=1.0 >&2", options).status == "failed"
    assert len(run_cell.launches) == 2


@pytest.mark.slow
def test_a_sweep_names_its_best_cell_and_says_when_that_moves(project):
    project.commit({"phonerack.yml": with_suite_keys(SWEEP, "compare: {threads: 2}"), "tool.sh": speeds(11, 13, 12.9)})
    first = project.run("--virtual", 1)
    assert first["jobs"][0]["sweeps"] == [
        {
            "case": "run",
            "metric": "gops",
            "best": "threads=4",
            "value": 13,
            "close": ["threads=6"],
            "moved_from": None,
            "among": None,
        }
    ]
    assert [(one["against"], one["verdict"]) for one in cases(first)[1]["comparisons"]] == [("threads=2", "better")]

    project.commit({"phonerack.yml": SWEEP, "tool.sh": speeds(15, 13, 12.9)})
    for arguments in ((), ("--base", "HEAD~1")):  # against the last run, then against a base
        done = project.phonerack("run", "--virtual", 1, *arguments)
        assert (done.returncode, "threads=2 (gops 15); moved from threads=4" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_pinned_baseline_catches_a_creep_that_no_single_step_shows(project):
    assert "no baseline is pinned" in project.phonerack("run", "--virtual", 1, "--baseline").stderr
    project.run("--virtual", 1)
    assert "give a --reason" in project.phonerack("baseline", 1).stderr
    [pin] = json.loads(project.phonerack("baseline", 1, "--reason", "the release", "--json").stdout)
    assert (pin["suite"], pin["run"], pin["reason"]) == ("main", 1, "the release")
    for speed in (99, 98, 97):
        project.commit({"tool.sh": f"echo GOPS={speed}"})

    result = project.run("--virtual", 1, "--base", "HEAD~1", "--baseline", expect=1)
    found = [(one["against"], one["base"], one["verdict"]) for one in cases(result)[0]["comparisons"]]
    assert found == [("base", 98, "same"), ("baseline", 100, "worse")]
    assert "3.0% worse than the baseline" in project.run("--virtual", 1, expect=1)["reason"]
    assert json.loads(project.phonerack("baseline", 1, "--unpin", "--json").stdout) == []


@pytest.mark.slow
def test_accept_records_new_reference_output_with_its_reason(project):
    config = with_suite_keys(CONFIG, "expect: {output: {exact: true}}")
    project.commit({"phonerack.yml": config, "tool.sh": "echo GOPS=100 new answer"})
    assert "output differs from the base" in project.run("--virtual", 1, "--base", "HEAD~1", expect=1)["reason"]
    assert project.phonerack("accept").returncode == 2
    assert project.phonerack("accept", "--reason", "a better kernel").returncode == 0
    assert query("select reason from accepted") == [("a better kernel",)]

    checks = cases(project.run("--virtual", 1, "--base", "HEAD~1"))[0]["checks"]
    assert "output is the accepted one (a better kernel)" in [check["message"] for check in checks]
    assert "differs from the accepted one" in project.run("HEAD~1", "--virtual", 1, expect=1)["reason"]


@pytest.mark.slow
def test_a_known_failure_does_not_fail_the_run_and_is_reported_when_it_passes(project):
    known = "known_failures: [{reason: driver bug, when: {threads: [4, 6]}, phones: {soc: sm8750}, checks: launch}]"
    project.commit({"phonerack.yml": with_suite_keys(SWEEP, known), "tool.sh": "[ $1 != 6 ] && echo GOPS=1"})
    result = project.run("--virtual", 1)
    assert result["reason"] == "3 cases on 1 phone; 1 known failure; a known failure now passes"
    assert [case["known_failure"] for case in cases(result)] == [None, None, "driver bug"]
    assert [job["status"] for job in project.run("--virtual", 2, expect=1)["jobs"]] == ["passed", "failed"]

    project.commit({"tool.sh": "echo GOPS=1"})
    mended = cases(project.run("--virtual", 1, "--base", "HEAD~1"))[2]
    assert any(check["code"] == "now_passes" for check in mended["checks"])


@pytest.mark.slow
def test_noise_tells_each_phones_spread_and_smallest_detectable_change(project):
    # Launches step through a fixed cycle of speeds, which is ten times wider on the second phone.
    tool = """
        n=$(($(cat "$HOME/n" 2>/dev/null) + 1)); echo $n >"$HOME/n"
        case $(getprop ro.soc.model) in SM8750) wide=1;; *) wide=10;; esac
        echo GOPS=$((1000 + wide * (n * n % 23)))
    """
    project.commit({"tool.sh": tool, "phonerack.yml": with_suite_keys(CONFIG, "known_failures: {reason: r}")})
    done = project.phonerack("noise", "--virtual", 2, "--pairs", 12)
    assert (done.returncode, "against itself" in done.stdout, "detectable" in done.stdout) == (0, True, True)
    assert "now passes" not in done.stdout
    calm, noisy = (case["noise"][0] for case in cases(json.loads(project.phonerack("report", "--json").stdout)))
    assert (calm["pairs"], noisy["pairs"]) == (12, 12)
    assert 0.003 < calm["noise"] < 0.012 < 0.03 < noisy["noise"] < 0.12
    assert 0.015 < calm["detectable"] < 0.03 <= noisy["detectable"] < 0.25
    assert query("select trigger from runs") == [("noise",)]


# Two releases of llama.cpp on a Hexagon NPU: tokens/s before and after, by model and test.
PUBLISHED = {
    ("0.8B", "pp1024"): (1806.93, 3477.30, "better"),
    ("2B", "pp1024"): (1419.74, 2427.21, "better"),
    ("4B", "pp500"): (614.91, 1113.49, "better"),
    ("4B", "tg128"): (18.67, 18.43, "same"),
}
SCRIPTED_BENCH = """#!/bin/sh
n=$(($(cat "$HOME/n" 2>/dev/null) + 1)); echo $n >"$HOME/n"
grep "^$(cat "$2") " figures | awk -v n=$n '{
  printf "{\\"n_prompt\\": %d, \\"n_gen\\": %d, \\"avg_ts\\": %f}\\n", $2, $3, $4 * (1 + (n * n % 11 - 5) / 1500) }'
"""


@pytest.mark.slow
def test_published_release_figures_get_their_verdicts_from_a_scripted_llama_bench(tmp_path):
    project = Project(tmp_path / "releases")
    for index, release in enumerate(("stable", "next")):
        rows = [
            f"{size} {test[2:] if test[:2] == 'pp' else 0} {test[2:] if test[:2] == 'tg' else 0} {figures[index]}\n"
            for (size, test), figures in PUBLISHED.items()
        ]
        project.write({f"{release}/llama-bench": SCRIPTED_BENCH, f"{release}/figures": "".join(rows)})
        (project.path / release / "llama-bench").chmod(0o755)
    config = """
        models: {qwen: {path: "{size}.gguf"}}
        builds: {npu: {dir: "{rev}"}}
        suites:
          small: {build: npu, runtime: llama-bench, with: {model: qwen, pp: 1024}, matrix: {size: [0.8B, 2B]}}
          large: {build: npu, runtime: llama-bench, with: {model: qwen, size: 4B, pp: 500, tg: 128}}
    """
    project.write({"phonerack.yml": config} | {f"{size}.gguf": size for size, _ in PUBLISHED})
    result = project.run("next", "--base", "stable", "--virtual", 1)
    verdicts = {(case["params"]["size"], case["name"]): case["comparisons"][0]["verdict"] for case in cases(result)}
    assert verdicts == {key: figures[2] for key, figures in PUBLISHED.items()}


@pytest.mark.slow
def test_a_jobs_seed_repeats_its_order_of_launches(project):
    def order(run):
        return [launch["side"] for launch in run["jobs"][0]["cases"][0]["launches"]]

    project.commit({"tool.sh": "echo GOPS=100 # again"})
    first = project.run("--base", "HEAD~1", "--virtual", 1)
    again = project.run("--base", "HEAD~1", "--virtual", 1, "--seed", first["jobs"][0]["seed"])
    assert len(order(first)) >= 9
    assert (again["jobs"][0]["seed"], order(again)) == (first["jobs"][0]["seed"], order(first))


@pytest.mark.slow
def test_fail_fast_stops_at_the_slow_cell_and_a_pass_says_what_it_proved(project):
    project.commit({"phonerack.yml": SWEEP, "tool.sh": speeds(100, 100, 100)})
    project.commit({"tool.sh": speeds(100, 100, 50)})
    result = project.run("--base", "HEAD~1", "--virtual", 1, "--fail-fast", expect=1)
    assert [(case["params"]["threads"], case["status"]) for case in cases(result)] == [(6, "failed")]
    assert result["not_tested"] == ["main on virtual-flagship: stopped at the run's first failure"]
    project.commit({"tool.sh": speeds(100, 100, 99.9)})
    result = project.run("--base", "HEAD~2", "--virtual", 1, "--fail-fast")
    proved = float(re.search(r"no slowdown over ([\d.]+)% in any of 3 cases", result["reason"])[1])
    assert max(-100 * one["interval"][0] for case in cases(result) for one in case["comparisons"]) <= proved <= 5
