"""`phonerack pick`, on a real run of two suites."""

import json

import pytest

from tests.support.coordinator import TWO_CELLS
from tests.support.projects import phonerack

CONFIG = """
    models:
      weights: {path: "{quant}.bin"}
    builds:
      tool: {dir: tool}
    measure: {launches: 3, warmup: 0}
    suites:
      speed:
        build: tool
        runtime: command
        with:
          model: weights
          run: sh speed.sh {quant} {threads}
          metrics: {decode_tps: {regex: 'rate (\\d+)', better: higher}}
        matrix: {quant: [8, 4, 2], threads: [1, 2]}
      quality:
        build: tool
        runtime: command
        with:
          model: weights
          threads: 1
          run: sh quality.sh {quant} {threads}
          metrics: {perplexity: {regex: 'ppl (\\d+)', better: lower}}
        matrix: {quant: [8, 4, 2]}
        expect: {perplexity: "< 20"}
"""


def test_it_joins_a_run_and_ruling_cells_out_is_no_failure(project):
    tool = {"tool/speed.sh": "echo rate $((80 * $2 / $1))", "tool/quality.sh": "echo ppl $((8 + 24 / $1))"}
    project.commit({"phonerack.yml": CONFIG, **tool, **{f"{bits}.bin": "x" * 1000 * bits for bits in (8, 4, 2)}})
    project.run("--virtual", 1, expect=1)

    done = project.phonerack("pick", "--best", "decode_tps", "--json")
    [choice] = json.loads(done.stdout)
    assert (done.returncode, choice["best"]["params"]) == (0, {"quant": 4, "threads": 2})
    assert choice["best"]["figures"].items() >= {"decode_tps": 40, "perplexity": 14, "file_size_mb": 0.004}.items()
    assert [row["reasons"][0]["code"] for row in choice["rows"][1:]] == ["worse"] * 3 + ["failed"] * 2

    done = project.phonerack("pick", 1, "--best", "decode_tps", "--where", "perplexity < 12")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Best on Virtual flagship: quant=8 threads=2")
    assert "perplexity is 14, not < 12" in done.stdout and "quality failed: perplexity is 20" in done.stdout

    done = project.phonerack("pick", "--best", "decode_tps", "--where", "perplexity < 5", "--json")
    assert (done.returncode, json.loads(done.stdout)[0]["best"]) == (1, None)
    for limit, cause in (("perplexty < 12", "did you mean 'perplexity'?"), ("perplexity", "cannot read the limit")):
        done = project.phonerack("pick", "--best", "decode_tps", "--where", limit)
        assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_it_gives_no_verdict_on_missing_evidence(cli_on_coordinator):
    def pick():
        done = phonerack("pick", "--best", "gops")
        assert done.returncode == 3
        return done.stdout + done.stderr

    farm = cli_on_coordinator
    farm.submit(TWO_CELLS)
    attempt, order = farm.take()
    farm.report(attempt, 0)
    assert "still going" in pick()
    farm.finish(attempt, "error", reason="the battery is flat")
    farm.run(1)
    assert "did not finish" in pick()

    farm.submit(TWO_CELLS)
    attempt, order = farm.take()
    for cell in order.cells:
        farm.report(attempt, cell.index, status="inconclusive")
    farm.finish(attempt)
    farm.run(2)
    assert "main has no verdict" in pick()


@pytest.mark.slow
def test_a_deterministic_metric_needs_one_launch_to_be_ranked(project):
    config = """
        builds: {tool: {dir: tool}}
        suites:
          quality:
            build: tool
            runtime: command
            with: {run: "echo {n}", metrics: {accuracy: {regex: '(\\d+)', better: higher, deterministic: true}}}
            matrix: {n: [40, 90]}
    """
    project.commit({"phonerack.yml": config, "tool/unused": ""})
    project.run("--virtual", 1)
    [choice] = json.loads(project.phonerack("pick", "--best", "accuracy", "--json").stdout)
    assert (choice["best"]["params"], choice["close"]) == ({"n": 90}, [])
    [job] = json.loads(project.phonerack("report", "--json").stdout)["jobs"]
    assert [(sweep["best"], sweep["close"]) for sweep in job["sweeps"]] == [("n=90", [])]


def test_a_model_that_is_a_folder_has_the_size_of_its_files(cli_on_coordinator):
    farm, sizes = cli_on_coordinator, {"m/q4/a": 3000, "m/q4/deep/b": 1000, "m/q4-large/a": 9000, "llm_bench": 500}
    farm.project.commit({path: "x" * size for path, size in sizes.items()})
    suite = "{build: b, runtime: mnn-llm, with: {folder: './m/{size}/'}, matrix: {size: [q4, q4-large]}}"
    farm.submit(f"builds: {{b: {{dir: .}}}}\nsuites: {{main: {suite}}}")
    attempt, order = farm.take()
    for cell in order.cells:
        farm.report(attempt, cell.index)
    farm.finish(attempt)
    farm.run(1)
    [choice] = json.loads(phonerack("pick", "--best", "file_size_mb", "--json").stdout)
    assert [row["figures"]["file_size_mb"] for row in choice["rows"]] == [0.004, 0.009]
