"""A run passes only if everything that it was asked to compare or check was shown to hold."""

import re

import pytest

from orchestrator.analysis.sweep_rejections import Rejections
from orchestrator.analysis.sweeps import find_sweeps
from tests.support import views
from tests.support.cells import ANSWER, GOPS, said
from tests.support.coordinator import TWO_CELLS, phone
from tests.support.output import script
from tests.support.projects import CONFIG
from workers.measure.stats import compare
from workers.protocol import Check, Produced
from workers.runtimes.built_in.command import Command

PERPLEXITY = "echo 'Final estimate: PPL = {} +/- 0.1' >&2"
LOADING = "echo 'llama_perf_context_print:        load time =  {}.00 ms' >&2"
MEMORY = "echo 'Overall peak memory footprint (MB) via periodic monitoring: {}' >&2"
ERRORS = "metrics: {errors: {regex: 'E=(.*)', better: lower}}"


@pytest.mark.parametrize(
    ("line", "base", "head", "status"),
    [
        (PERPLEXITY, 9.1, 910, "failed"),
        (PERPLEXITY, 9.1, 9.4, "failed"),
        (PERPLEXITY, 9.1, 9.15, "passed"),
        (PERPLEXITY, 9.1, 0, "inconclusive"),
        (LOADING, 100, 5000, "failed"),
        (LOADING, 1000, 1100, "passed"),
        (LOADING, 10, 30, "passed"),
        (MEMORY, 1000, 1500, "failed"),
        (MEMORY, 1000, 1050, "passed"),
        (MEMORY, 20, 40, "passed"),
    ],
    ids=lambda value: str(value)[6:16] if isinstance(value, str) and " " in value else None,
)
def test_perplexity_load_time_and_memory_have_limits_that_healthy_changes_meet(run_cell, line, base, head, status):
    case = run_cell(line.format(head), line.format(base), settings="max_pairs: 8")
    assert case.status == status, said(case)
    assert status != "failed" or "(default limit" in case.reason


@pytest.mark.parametrize(("expect", "settings"), [("limit: {perplexity: 20%}", ""), ("", "informing: perplexity")])
def test_a_suite_can_widen_or_lift_a_default_limit(run_cell, expect, settings):
    assert run_cell(PERPLEXITY.format(10), PERPLEXITY.format(9), "", expect, settings).status == "passed"


@pytest.mark.parametrize("name", ["load_ms", "peak_memory_mb", "perplexity", "tests_passed"])
def test_a_declared_metric_decides_whatever_it_is_called(run_cell, name):
    case = run_cell("echo X=110", "echo X=100", f"metrics: {{{name}: {{regex: 'X=(.*)', better: lower}}}}")
    assert (case.status, case.reason.startswith(f"{name} is 10.0% worse")) == ("failed", True), said(case)


def test_a_figure_that_drops_to_zero_is_no_gain_unless_the_suite_expects_zero(run_cell):
    case = run_cell("echo E=0", "echo E=4", ERRORS)
    assert (case.status, "as if no work was done" in case.reason) == ("inconclusive", True)
    assert run_cell("echo E=0", "echo E=4", ERRORS, "errors: '== 0'").status == "passed"
    assert run_cell("echo GOPS=0", "echo GOPS=4", GOPS).status == "failed"


def test_an_accelerator_that_was_asked_for_and_not_shown_is_no_pass(run_cell):
    bench = {"llama-bench": script("""echo '{"n_prompt": 0, "n_gen": 8, "avg_ts": 20}'""")}
    options = "model: m, tg: 8, device: Vulkan0"
    case = run_cell.tool("llama-bench", options, bench, settings="preflight: false", models={"m.gguf": b"m"})
    assert (case.status, "whether the work ran on vulkan" in case.reason) == ("inconclusive", True), said(case)


def test_a_reference_that_only_informs_takes_no_time_from_the_base(run_cell, monkeypatch):
    class Clock:
        """A launch takes a second, and nothing else takes any time."""

        launches = 0

        def monotonic(self):
            return float(self.launches)

        def count(self, progress):
            self.launches += "measuring" in progress

    clock = Clock()
    monkeypatch.setattr(compare, "time", clock)
    monkeypatch.setattr("workers.measure.budget.time", clock)
    more = "matrix: {v: [1, 2]}\n    compare: {v: 1}"
    options = GOPS + ", env: {V: '{v}'}"
    run_cell("echo GOPS=5", "echo GOPS=5 #", options, settings="budget_s: 42", more=more, watch=clock.count)
    assert [case.status for case in run_cell.cases] == ["passed", "passed"], said(run_cell.cases[1])
    assert clock.launches == len(run_cell.launches)


def test_a_parser_that_raises_costs_one_launch_and_keeps_its_log(run_cell, monkeypatch):
    read = Command.read

    def fragile(self, options, output):
        re.search("GOPS", output.stdout)[0]
        return read(self, options, output)

    monkeypatch.setattr(Command, "read", fragile)
    run_cell("[ $V = 1 ] || echo GOPS=5", options=GOPS + ", env: {V: '{v}'}", more="matrix: {v: [1, 2]}")
    broken, sound = run_cell.cases
    assert (broken.failure, "TypeError" in broken.reason, sound.status) == ("unreadable_output", True, "passed")
    assert all(launch.log for launch in run_cell.launches)


def settled_by(run):
    assert run["status"] == "inconclusive", run["reason"]
    missing, _, advice = run["reason"].partition(". To settle it: ")
    assert advice
    return missing, advice


def test_a_build_that_ran_on_no_phone_is_no_pass(coordinator):
    config = TWO_CELLS.replace("{tool: {dir: .}}", "{tool: {dir: .}, tuned: {dir: ., needs: [sme]}}")
    coordinator.submit(config.replace("build: tool", "build: [tool, tuned]"))
    coordinator.work_off()
    missing, advice = settled_by(coordinator.run())
    assert "2 cases of build tuned ran on no phone" in missing and "lacks sme" in missing and "`build`" in advice


def test_a_suite_that_no_phone_matches_is_no_pass(coordinator):
    coordinator.submit(TWO_CELLS + "  npu: {build: tool, runtime: command, with: {run: x}, phones: {soc: sm9999}}\n")
    coordinator.work_off()
    assert "suite npu finished on no phone" in settled_by(coordinator.run())[0]


def test_a_phone_that_is_lost_in_a_run_is_no_pass_and_one_that_was_away_before_is_only_listed(coordinator):
    coordinator.beat(phones=[phone()])
    coordinator.beat(worker="other", phones=[phone("p2", "Lost")])
    coordinator.submit()
    coordinator.beat(worker="other", phones=[])
    coordinator.let_pass(minutes=11)
    coordinator.work_off()
    missing, advice = settled_by(coordinator.run())
    assert "did not finish on lost" in missing and "`phonerack rerun 1`" in advice
    coordinator.submit()
    coordinator.work_off()
    run = coordinator.run(2)
    assert (run["status"], run["missing_phones"]) == ("passed", ["lost"])


@pytest.mark.slow
def test_suites_that_were_not_selected_are_not_missed(project):
    other = "  other: {build: tool, runtime: command, with: {run: 'true'}}\nmeasure:"
    project.commit({"phonerack.yml": CONFIG.replace("measure:", other)})
    assert project.run("--virtual", 1, "--suite", "main")["reason"] == "1 case on 1 phone"


@pytest.mark.parametrize(("status", "best"), [("failed", "quant=Q8"), ("passed", "quant=Q4")])
def test_a_cell_that_another_suite_rejects_is_never_named_best(status, best):
    def cell(quant, gain, **more):
        return views.case("run", None, gain, label=f"quant={quant}", params={"quant": quant}, **more)

    bound = Check(name="metric", code="bound", status=status, message="kl_divergence is 0.2; expected < 0.1")
    speed = views.job(cell("Q4", 0.5), cell("Q8", 0), suite="speed", phone="s24")
    quality = views.job(cell("Q4", 0, checks=[bound]), cell("Q8", 0), suite="quality")
    timelines = {
        (case.label, metric, "head"): list(enumerate(measured.samples))
        for case in speed.cases
        for metric, measured in case.metrics.items()
    }
    [sweep] = find_sweeps(speed, timelines, [], 0.015, Rejections([speed, quality]))
    assert sweep.best == best


TIMED = "echo A:rows 1000 cols 1000 {} status ok at 0x$(od -An -N4 -tx4 /dev/urandom | tr -d ' ') in $$ ns"


@pytest.mark.parametrize("side", ["base", "accepted"])
@pytest.mark.parametrize(
    ("head", "status"), [("sum 42", "passed"), ("sum 0", "failed"), ("sum nan", "failed"), ("sum 42 but 7", "failed")]
)
def test_output_with_a_time_in_it_is_held_to_the_words_that_do_not_vary(run_cell, side, head, status):
    accepted = Produced(text="rows 1000 cols 1000 sum 42 status ok at 0x1f3a in 7 ns", reason="r")
    other = {"base": TIMED.format("sum 42") + " #"} if side == "base" else {"accepted": accepted}
    case = run_cell(TIMED.format(head), options=ANSWER, **other)
    assert case.status == status, said(case)


@pytest.mark.slow
def test_a_wrong_output_is_not_excused_by_a_metric_of_the_same_value(project):
    config = CONFIG.replace("      metrics:", "      output: {regex: 'sum=(.*)'}\n      metrics:")
    project.commit({"phonerack.yml": config, "tool.sh": "echo GOPS=100; echo sum=42 at 100"})
    project.run("--virtual", 1)
    project.phonerack("accept", "--reason", "checked")
    project.commit({"tool.sh": "echo GOPS=101; echo sum=42 at 101"})
    project.run("--virtual", 1)
    project.commit({"tool.sh": "echo GOPS=101; echo sum=101 at 101"})
    assert "differs from the accepted one" in project.run("--virtual", 1, expect=1)["reason"]


@pytest.mark.parametrize("expect", ["", "output: {sensible: false}"])
def test_an_output_regex_that_matches_nothing_compares_nothing(run_cell, expect):
    case = run_cell("echo A:0 >&2", "echo A:42 >&2", ANSWER, expect)
    [check] = [one for one in case.checks if one.status != "passed"]
    assert (case.status, "correct the `output` regex" in check.advice) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("gops", "settings", "status"),
    [(10, "informing: ms", "failed"), (100, "", "inconclusive"), (100, "informing: ms", "passed")],
)
def test_a_metric_that_the_base_lacks_leaves_the_others_compared(run_cell, gops, settings, status):
    options = GOPS[:-1] + ", ms: {regex: 'ms=(.*)', better: lower}}"
    case = run_cell(f"echo GOPS={gops} ms=5", "echo GOPS=100", options, settings=settings)
    assert (case.status, len(run_cell.launches) < 40) == (status, True), said(case)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_crash_counts_though_a_later_command_hides_its_status(run_cell, shell):
    head = f"echo GOPS=1; {shell} -c \"sh -c 'kill -s SEGV \\$\\$'; true\" | cat"
    case = run_cell(head, "echo GOPS=1; echo Aborted transfers: 0 >&2", GOPS)
    assert (case.status, case.failure) == ("failed", "crash"), said(case)
