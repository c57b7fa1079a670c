"""Cells measured on a virtual phone. Each side's program is a shell script."""

import textwrap

import pytest

from orchestrator.config.project import load_project
from workers.device.flashing import Flasher, build_folder
from workers.device.phone import Phone
from workers.expectations import Measure
from workers.measure.cell import measure_cell
from workers.measure.launcher import Bench
from workers.protocol import JobOrder, Tree

GOPS = "metrics: {gops: {regex: 'GOPS=(\\S+)', better: higher}}"
ANSWER = "output: {regex: '^A:(.*)'}"
# Counts this side's launches, from 1.
COUNT = 'n=$(($(cat "$HOME/{0}" 2>/dev/null) + 1)); echo $n >"$HOME/{0}"; '


@pytest.fixture
def measure(adb, plug, files, tmp_path):
    def measure(head, base=None, options="env: {}", expect="", profile="flagship", before=None, **settings):
        config = f"""
            builds: {{b: {{dir: .}}}}
            suites:
              s:
                build: b
                runtime: command
                with: {{run: sh tool.sh, {options}}}
                expect: {{{expect}}}
        """
        (tmp_path / "phonerack.yml").write_text(textwrap.dedent(config))
        [cell] = load_project(tmp_path / "phonerack.yml").cells["s"]
        scripts = {side: COUNT.format(side) + text for side, text in {"head": head, "base": base}.items() if text}
        trees = {side: Tree(files=[files.file("tool.sh", text.encode())]) for side, text in scripts.items()}
        phone = Phone(adb, plug(profile).adb_serial)
        order = JobOrder(
            phone_id="",
            adb_serial=phone.adb_serial,
            runtime="command",
            cells=[cell],
            trees={"b": trees},
            has_base=base is not None,
            measure=Measure(launches=3, **settings),
            family_size=1,
        )
        flasher = Flasher(phone, files)
        if before:
            flasher.flash(list(trees.values()), {})
            phone.ask(f"cd {build_folder(trees['head'])} && {before}", "tampering")
        return measure_cell(Bench(order, phone, lambda data: files.add([data]), print), flasher, cell)[1][0]

    return measure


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
        (f"[ $n = 2 ] && {nodes(2)} [ $n = 2 ] || {nodes(9)}", nodes(9), "", "failed", "to 2 of 10"),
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
    ids=range(16),
)
def test_offload(measure, head, base, expect, status, reason):
    case = measure(head, base, expect=expect)
    assert case.status == status
    assert reason in case.reason if reason else case.reason is None


@pytest.mark.parametrize(
    ("head", "base", "options", "expect", "status", "said"),
    [
        ("echo A:same; echo $$", "echo A:same", ANSWER, "", "passed", "identical"),
        ("echo A:abXd", "echo A:abcd", ANSWER, "", "failed", "differs from the base at character 3"),
        ("echo A:ok; [ $n != 2 ] || echo A:odd", "echo A:ok", ANSWER, "", "failed", "differs"),
        (r"printf 'A:\376'", r"printf 'A:\377'", ANSWER, "", "failed", "differs"),
        ("true", "echo A:text", ANSWER, "", "failed", "differs"),
        ("true", "echo", ANSWER, "", "inconclusive", "no output to check"),
        ("echo A:x$n", "echo A:y$n", ANSWER, "", "passed", "varies between launches"),
        ("echo A:x$n", "echo A:y$n", ANSWER, "output: {same_as_base: true}", "inconclusive", "varies"),
        ("echo A:new", "echo A:old", ANSWER, "output: {same_as_base: false}", "passed", "differs"),
        ("echo A:new", "echo A:old", ANSWER, "output: {equals: new}", "passed", "is the expected text"),
        ("echo v2", "echo v1", "env: {}", "", "passed", "differs"),
        ("echo v2", "echo v1", "env: {}", "output: {same_as_base: true}", "failed", "differs"),
        ("echo 41", None, "env: {}", "output: {equals: 42}", "failed", "expected text at character 2"),
        ("echo Lyon", None, "env: {}", "output: {contains: Paris}", "failed", "lacks 'Paris'"),
        ("true", None, "env: {}", "", "passed", "only the exit status was checked"),
    ],
    ids=range(15),
)
def test_output(measure, head, base, options, expect, status, said):
    case = measure(head, base, options, expect)
    assert case.status == status
    assert any(said in check.message for check in case.checks)


@pytest.mark.parametrize(
    ("head", "base", "status", "failure", "reason"),
    [
        ("kill -s SEGV $$", "echo GOPS=1", "failed", "crash", "died of SIGSEGV"),
        ("[ $n != 4 ] || exit 3; echo GOPS=1", "echo GOPS=1", "failed", "exit_status", "status 3"),
        ("kill -s ILL $$", None, "failed", "illegal_instruction", "SIGILL"),
        ("echo GOPS=nan", None, "failed", "missing_metric", "exited 0 but reported no gops"),
        ("sleep 60", "echo GOPS=1", "failed", "timeout", "did not finish within 1 s"),
        ("sleep 60", "sleep 61", "inconclusive", "timeout", "both sides fail"),
        ("echo GOPS=1", "exit 1", "inconclusive", None, "the base is unusable"),
    ],
)
def test_programs_that_fail(measure, head, base, status, failure, reason):
    case = measure(head, base, GOPS, timeout_s=1)
    assert (case.status, case.failure) == (status, failure)
    assert reason in case.reason


def test_a_hang_that_does_not_repeat_is_told_but_not_blamed_on_the_code(measure):
    case = measure("[ $n != 2 ] || sleep 60; echo GOPS=1", options=GOPS, timeout_s=1)
    assert (case.status, [check.status for check in case.checks]) == ("passed", ["notice"])


@pytest.mark.parametrize(
    ("expect", "status"), [("gops: '>= 3'", "passed"), ("gops: '> 3'", "failed"), ("decode_tps: '> 0'", "inconclusive")]
)
def test_bounds_apply_to_the_median_after_the_warm_up(measure, expect, status):
    assert measure("echo GOPS=$n", options=GOPS, expect=expect).status == status


@pytest.mark.parametrize(
    ("profile", "expect", "status"),
    [
        ("hot", "", "passed"),
        ("hot", "temperature_c: '< 42'", "failed"),
        ("sensorless", "temperature_c: '< 42'", "inconclusive"),
    ],
)
def test_temperature(measure, profile, expect, status):
    assert measure("true", expect=expect, profile=profile).status == status


def test_a_peak_in_the_middle_of_a_launch_counts(measure):
    zone = '"$SYSTEM/sys/class/thermal/thermal_zone3/temp"'
    heat = f"[ $n != 2 ] || {{ echo 47000 >{zone}; sleep 4.5; echo 33000 >{zone}; }}"
    assert "peaked at 47.0" in measure(heat, expect="temperature_c: '< 42'", profile="midrange").reason


def test_a_file_that_rotted_on_the_phone_is_mended_rather_than_reported(measure):
    rot = "touch -r tool.sh ../t; printf 'exit 1;' 1<>tool.sh; touch -r ../t tool.sh"
    assert measure("echo GOPS=1", options=GOPS, before=rot).status == "passed"
