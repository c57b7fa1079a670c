"""Cells measured on a virtual phone. Each side's program is a shell script."""

import pytest

from tests.support.cells import ANSWER, GOPS, codes, said
from workers.measure.checks.logs import worst_of
from workers.measure.checks.output import check_output
from workers.measure.checks.output_changes import OtherOutput, OutputRules, Text
from workers.protocol import Check, Produced
from workers.protocol.expectations import OutputExpectation


def nodes(taken, total=10, delegate="TfLiteGpuDelegateV2", subgraph=0):
    line = f"Replacing {taken} out of {total} node(s) with delegate ({delegate}) node, yielding 3 partitions"
    return f"echo '{line} for subgraph {subgraph} (main).' >&2; "


def layers(count, buffer):
    offloaded = f"echo 'load_tensors: offloaded {count}/25 layers to GPU'; " if count else ""
    return f"({offloaded}echo 'load_tensors: {buffer} model buffer size = 9.00 MiB') >&2"


XNNPACK = "TfLiteXNNPackDelegate"


@pytest.mark.parametrize(
    ("head", "base", "expect", "status", "reason"),
    [
        (nodes(6), nodes(9), "", "failed", "gpu fell from 9 of 10 nodes (90%) to 6 of 10"),
        (nodes(8, 9), nodes(9, 10), "", "passed", None),
        (nodes(9) + nodes(1, 2, XNNPACK), nodes(5) + nodes(6, 6, XNNPACK), "", "passed", None),
        (nodes(10, 10, XNNPACK), nodes(9), "", "failed", "to 0 of 10"),
        (nodes(5, 10, XNNPACK), nodes(9, 10, XNNPACK), "", "failed", "xnnpack fell"),
        (nodes(900, 900) + nodes(1, subgraph=1), nodes(800, 900) + nodes(9, subgraph=1), "", "failed", "subgraph 1"),
        (f"[ $n = 2 ] && {nodes(2)} [ $n = 2 ] || {nodes(9)}", None, "offload: {nodes: '> 50%'}", "failed", "2 of 10"),
        (f"[ $n != 1 ] || {nodes(9)}", None, "backend: gpu", "inconclusive", "does not show where"),
        ("true", nodes(9), "", "inconclusive", "the head's does not say"),
        (layers(0, "CPU_Mapped"), layers(25, "Vulkan0"), "", "failed", "vulkan fell from 25 of 25 layers"),
        (layers(20, "HTP0"), None, "backend: hexagon, offload: {layers: '>= 80%'}", "passed", None),
        (layers(19, "HTP0"), None, "offload: {layers: '>= 80%'}", "failed", "19 of 25 layers (76%); expected >= 80%"),
        (layers(0, "CPU"), None, "backend: vulkan", "failed", "expected on vulkan but ran on the CPU"),
        (layers(9, "OpenCL"), None, "offload: {nodes: '> 0%'}", "inconclusive", "no count of nodes"),
        (nodes(10, 10, XNNPACK), None, "offload: {nodes: '>= 50%'}", "failed", "no nodes left the CPU"),
        (nodes(9), None, "backend: opencl", "inconclusive", "does not say that it was opencl"),
        ("true", None, "backend: cpu", "inconclusive", "does not show where the work ran"),
    ],
    ids=range(17),
)
def test_offload(run_cell, head, base, expect, status, reason):
    case = run_cell(head, base, expect=expect)
    assert case.status == status
    assert reason in case.reason if reason else case.reason is None


EXACT, INEXACT = "output: {exact: true}", "output: {exact: false}"
PARIS, WORD_SALAD = "echo A:The capital of France is Paris.", "echo A:Seven blue the running of of table."
FOX, DOG = (f"echo A:the quick brown fox jumps over the lazy {word} today" for word in ("fox", "dog"))
LOOP = "echo A:" + "again " * 12


@pytest.mark.parametrize(
    ("head", "base", "options", "expect", "status", "words"),
    [
        ("echo A:same; echo $$", "echo A:same", ANSWER, EXACT, "passed", "passed output matches"),
        ("echo A:word", "echo A:work", ANSWER, EXACT, "failed", "differs from the base at character 4"),
        ("echo A:word", "echo A:work", ANSWER, "", "failed", "differs from the base at character 4"),
        ("echo word", "echo work", "", "", "passed", "notice output differs"),
        ("echo A:42 at $$", "echo A:0 at $$", ANSWER, "", "failed", "failed output differs"),
        ("echo A:42 at $$", "echo A:42 at $$", ANSWER, "output: {contains: '42'}", "passed", "passed output pattern"),
        (FOX, DOG, ANSWER, INEXACT, "passed", "notice output differs"),
        (WORD_SALAD, PARIS, ANSWER, INEXACT, "inconclusive", "unknown output similarity"),
        (
            "echo A:It is Paris, of course",
            PARIS,
            ANSWER,
            "output: {exact: false, contains: Paris}",
            "passed",
            "passed output pattern",
        ),
        ("echo A:ok; [ $((n % 2)) = 0 ] || echo A:odd", "echo A:ok", ANSWER, EXACT, "failed", "in 6 of 11 launches"),
        ("echo A:ok; [ $n != 1 ] || echo A:odd", "echo A:ok", ANSWER, EXACT, "inconclusive", "in 1 of 24 launches"),
        (r"printf '\376'", r"printf '\377'", "", EXACT, "failed", "failed output differs"),
        ("echo A:x$n", "echo A:y$n", ANSWER, EXACT, "inconclusive", "unknown output varies"),
        ("true", "echo", "", EXACT, "inconclusive", "unknown output empty"),
        ("echo text", None, "", EXACT, "inconclusive", "unknown base nothing_to_compare"),
        (FOX, DOG, ANSWER, "output: {similarity: '>= 85%'}", "passed", "90% similar"),
        (FOX, DOG, ANSWER, "output: {similarity: '>= 95%'}", "failed", "90% similar"),
        ("true", "echo A:text $n", ANSWER, "", "failed", "failed output sense"),
        (LOOP, None, ANSWER, "", "failed", "looping: 'again' 12 times"),
        (LOOP, LOOP + "again", ANSWER, INEXACT, "inconclusive", "unknown output sense"),
        (LOOP, None, ANSWER, "output: {sensible: false, contains: again}", "passed", "passed output pattern"),
        ("echo A:" + "0.5 " * 30, None, ANSWER, "output: {contains: '0.5'}", "passed", "passed output pattern"),
        ("echo 41", None, "", "output: {equals: 42}", "failed", "expected text at character 2"),
        ("echo Lyon", None, "", "output: {contains: Paris}", "failed", "lacks 'Paris'"),
        ("echo 2024", None, "", r"output: {matches: '^\d{4}$', forbids: [nan]}", "passed", "passed output pattern"),
        ("echo 1 NaN", None, "", "output: {forbids: '(?i)nan'}", "failed", "has 'NaN'"),
        ("true", None, "", "", "passed", "notice metric exit_status_only"),
    ],
    ids=range(27),
)
def test_output(run_cell, head, base, options, expect, status, words):
    case = run_cell(head, base, options, expect, "max_pairs: 8")
    assert (case.status, words in said(case)) == (status, True), said(case)


@pytest.mark.parametrize(
    ("texts", "role", "exact", "found"),
    [
        (["GOPS=7.5 sum=3"], "base", False, []),
        (["GOPS=7.5 sum=3"], "base", True, ["failed"]),
        (["GOPS=7.5 sum=4"], "base", False, ["notice"]),
        (["GOPS=7.5 sum=3 NaN"], "base", False, ["notice"]),
        (["GOPS=7.5 sum=3"], "accepted", False, ["passed"]),
        (["GOPS=7.5 sum=4"], "accepted", False, ["notice"]),
        (["GOPS=7.5 at 12:00", "GOPS=7.5 at 12:01"], "accepted", False, []),
        (["GOPS=7.5 at 12:00", "GOPS=7.5 at 12:01"], "accepted", True, ["failed"]),
    ],
)
def test_a_programs_own_timings_are_no_change_of_output(texts, role, exact, found):
    def printed(text, gops):
        return Text(text, frozenset() if exact else frozenset([gops]))

    old = Produced(text="GOPS=8.25 sum=3", measured=[8.25])
    sides = ([OtherOutput(role, role, role, [old], [printed(old.text, 8.25)])], None) if role == "base" else ([], old)
    rules, ours = OutputRules(OutputExpectation(exact=exact or None), "log"), [printed(text, 7.5) for text in texts]
    checks = check_output(rules, ours, *sides, is_language=False, needs_no_comparison=False)
    assert [check.status for check in checks] == found


@pytest.mark.parametrize(
    ("head", "base", "status"),
    [("new", "old", "passed"), ("odd", "odd", "passed"), ("odd", "new", "failed"), ("odd", None, "failed")],
)
def test_accepted_output_blesses_a_change_and_is_the_reference_without_a_base(run_cell, head, base, status):
    case = run_cell(f"echo {head}", base and f"echo {base}", expect=EXACT, accepted=Produced(text="new", reason="r"))
    assert case.status == status


CRASHES_EVERY_EIGHTH = "[ $((n % 8)) != 3 ] || kill -s SEGV $$; echo GOPS=1"


@pytest.mark.parametrize(
    ("head", "base", "status", "failure", "words"),
    [
        ("kill -s SEGV $$", "echo GOPS=1", "failed", "crash", "SIGSEGV, in 3 of 3 launches; the base failed in 0 of 3"),
        ("[ $((n % 3)) != 0 ] || exit 3; echo GOPS=1", "echo GOPS=1", "failed", "exit_status", "in 7 of 21 launches"),
        ("[ $n != 4 ] || exit 3; echo GOPS=1", "echo GOPS=1", "inconclusive", "exit_status", "in 1 of 24 launches"),
        ("[ $n != 4 ] || sleep 60; echo GOPS=1", "echo GOPS=1", "inconclusive", "timeout", "in 1 of 24 launches"),
        (CRASHES_EVERY_EIGHTH, "[ $n != 2 ] || kill -s SEGV $$; echo GOPS=1", "inconclusive", "crash", "in 3 of 2"),
        ("[ $n != 4 ] || exit 3; echo GOPS=1", "[ $n != 6 ] || exit 3; echo GOPS=1", "passed", None, "failed in 1 of"),
        ("echo GOPS=1", "[ $n != 1 ] || exit 3; echo GOPS=1", "passed", None, "notice launch other_side_failed"),
        ("[ $n != 2 ] || exit 3; echo GOPS=1", None, "failed", "exit_status", "in 1 of 4 launches"),
        ("[ $n != 2 ] || sleep 60; echo GOPS=1", None, "inconclusive", "timeout", "unknown launch launch_failed"),
        ("kill -s ILL $$", None, "failed", "illegal_instruction", "SIGILL"),
        ("echo GOPS=nan", None, "failed", "missing_metric", "exited 0 but reported no gops"),
        (r"printf '\177ELF\0' >../x; chmod +x ../x; ../x", None, "inconclusive", "wrong_architecture", "processor"),
        ("sleep 60", "echo GOPS=1", "failed", "timeout", "did not finish within 1 s"),
        ("kill -s SEGV $$", "[ $n != 1 ] || exit 3; echo GOPS=1", "failed", "crash", "in 12 of 12 launches"),
        (
            "[ $((n % 2)) = 0 ] || exit 3; echo GOPS=1",
            "exit 3",
            "inconclusive",
            "exit_status",
            "unknown base side_unusable",
        ),
        ("exit 1", "exit 2", "inconclusive", "exit_status", "unknown launch both_sides_fail"),
        ("echo GOPS=1", "exit 1", "inconclusive", None, "unknown base side_unusable"),
    ],
    ids=range(17),
)
def test_failures_are_counted_against_the_base_and_never_retried_away(run_cell, head, base, status, failure, words):
    pairs = 16 if "failed in 1 of" in words else 8  # it takes 48 to bound a rate
    case = run_cell(head, base, GOPS, settings=f"timeout_s: {1 if 'sleep' in head else 60}, max_pairs: {pairs}")
    assert (case.status, case.failure, words in said(case)) == (status, failure, True), said(case)
    rate = [sample.value for sample in case.samples if sample.metric == "error_rate"]
    assert rate == [float(bool(launch.failure)) for launch in run_cell.launches]


@pytest.mark.slow
def test_a_flake_that_the_base_shares_is_not_blamed_on_the_head_in_other_rounds(run_cell):
    flaky = "[ $((n % 5)) != 0 ] || exit 3; echo GOPS=1"
    run_cell(
        flaky,
        flaky,
        GOPS + ", env: {V: '{v}'}",
        settings="max_pairs: 8",
        more="matrix: {v: [1, 2]}\n    compare: {v: 1}",
    )
    assert any(launch.failure and launch.phase == "reference" and launch.side == "head" for launch in run_cell.launches)
    assert "failed" not in [case.status for case in run_cell.cases]


def test_a_speed_bound_is_not_failed_by_a_phone_that_came_throttled(run_cell):
    case = run_cell("echo GOPS=1", options=GOPS, expect="gops: '> 5'", profile="hot", settings="gate: {wait_s: 0}")
    assert (case.status, "already throttling" in case.reason) == ("inconclusive", True)


def test_a_metric_that_the_head_seldom_reports_is_not_just_noisy(run_cell):
    line = "echo 'Inference timings in us: Init: 1, Inference (avg): 1000'"
    case = run_cell(f"[ $n != 2 ] || {line}", line, settings="max_pairs: 8")
    assert (case.status, "the base reports latency_ms and the head seldom does" in case.reason) == (
        "inconclusive",
        True,
    )


@pytest.mark.parametrize(
    ("expect", "status"), [("gops: '>= 3'", "passed"), ("gops: '> 3'", "failed"), ("decode_tps: '> 0'", "inconclusive")]
)
def test_bounds_apply_to_the_median_after_the_warm_up(run_cell, expect, status):
    assert run_cell("echo GOPS=$n", options=GOPS, expect=expect).status == status


@pytest.mark.parametrize(
    ("profile", "expect", "status"),
    [
        ("hot", "", "passed"),
        ("hot", "temperature_c: '< 42'", "inconclusive"),
        ("sensorless", "temperature_c: '< 42'", "inconclusive"),
    ],
)
def test_temperature(run_cell, profile, expect, status):
    assert run_cell("true", expect=expect, profile=profile, settings="gate: {wait_s: 0}").status == status


def test_a_peak_in_the_middle_of_a_launch_counts(run_cell):
    zone = '"$SYSTEM/sys/class/thermal/thermal_zone3/temp"'
    heat = f"[ $n != 2 ] || {{ echo 47000 >{zone}; sleep 2; echo 33000 >{zone}; }}"
    assert "peaked at 47.0" in run_cell(heat, expect="temperature_c: '< 42'", profile="midrange").reason


def test_a_file_that_rotted_on_the_phone_is_mended_rather_than_reported(run_cell):
    rot = "touch -r tool.sh ../t; printf 'exit 1;' 1<>tool.sh; touch -r ../t tool.sh"
    assert run_cell("echo GOPS=1", options=GOPS, before=rot).status == "passed"


def test_launches_that_fail_on_both_sides_hide_no_slowdown(run_cell):
    head, base = (f"[ $((n % 2)) = {turn} ] || exit 3; echo GOPS={speed}" for turn, speed in ((0, 1), (1, 100)))
    case = run_cell(head, base, GOPS, settings="max_pairs: 8, warmup: 0")
    assert (case.status, "failed speed worse" in codes(case)) == ("failed", True)


def test_similarity_holds_for_late_launches_too(run_cell):
    head = f"if [ $n -lt 4 ]; then {DOG} $n; else echo A:something else entirely; fi; echo GOPS=50"
    case = run_cell(head, f"{DOG}; echo GOPS=100", f"{GOPS}, {ANSWER}", "output: {similarity: '>= 80%'}")
    assert "failed output similarity" in codes(case)


@pytest.mark.parametrize(("expect", "status"), [("contains: NaN", "passed"), ("forbids: NaN", "failed")])
def test_the_end_of_a_long_output_is_checked_too(run_cell, expect, status):
    assert run_cell("seq 50000; echo NaN", expect=f"output: {{{expect}}}").status == status


def test_a_launch_without_text_hides_no_check_of_another():
    def launch(**statuses):
        return [Check(name=name, code="differs", status=status, message="") for name, status in statuses.items()]

    worst = worst_of([launch(output="passed", log="failed"), launch(log="passed")])
    assert list(worst) == launch(output="passed", log="failed")
