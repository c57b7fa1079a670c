"""What is concluded from where the work ran."""

import pytest

from tests.support.output import ON_THE_NPU, load, replacing
from tests.support.views import status_of
from workers.logs.reader import Log
from workers.measure.checks.offload import check_offload, least_offloaded
from workers.measure.checks.offload_changes import check_change
from workers.protocol.expectations import Expect
from workers.runtimes import Reading
from workers.runtimes.interface import evidence_in

GPU, QNN, XNNPACK = "TfLiteGpuDelegateV2", "TfLiteQnnDelegate", "TfLiteXNNPackDelegate"
WHOLE = load(25, 2, CPU_Mapped=30, Vulkan0=90)
HOLLOW = load(25, 52, CPU_Mapped=90, Vulkan0=40)
IN_WORDS = "Explicitly applied GPU delegate, and the model graph will be {} executed by the delegate."
TWO_GRAPHS = replacing(35, 35, QNN, "subgraph 0 (embed)") + replacing(7, 49, QNN, "subgraph 1 (decode)")
ONE_LEFT_OUT = replacing(35, 35, QNN, "subgraph 0 (embed)") + replacing(40, 49, XNNPACK, "subgraph 1 (decode)")
JUST_IN_TIME = "Partitioned subgraph<0>, selected 95 ops, from a total of 100 ops. resulted in 2 partitions.\n"


def readings(*logs):
    return [Reading({}, **evidence_in(Log.of(log))) for log in logs]


def evidence(*logs):
    return least_offloaded(readings(*logs))


def outcome(checks):
    checks = list(checks)
    return status_of(checks)[0], " | ".join(f"{check.code}: {check.message}" for check in checks)


@pytest.mark.parametrize(
    ("log", "asked", "expect", "status", "words"),
    [
        (load(None, CPU=9), "accelerator", {}, "failed", "a silent CPU fallback"),
        (load(None, CPU=9), "cpu", {}, "passed", ""),
        ("", "vulkan", {}, "inconclusive", "no_evidence:"),
        ("", "vulkan", {"backend": "vulkan"}, "inconclusive", "no_evidence:"),
        (WHOLE, "hexagon", {}, "failed", "ran on vulkan"),
        (WHOLE, None, {"backend": "gpu", "offload": {"bytes": ">= 65%", "splits": 2}}, "passed", "75% of the weights"),
        (HOLLOW, "vulkan", {}, "failed", "claims 25 of 25 layers"),
        (HOLLOW, None, {"offload": {"layers": "== 100%"}}, "failed", "30.8% of the weights"),
        (HOLLOW, None, {"offload": {"bytes": ">= 65%"}}, "failed", "30.8% of the weights, with 52 graph splits"),
        (HOLLOW, "vulkan", {"offload": {"bytes": ">= 25%"}}, "passed", ""),
        (load(25, 2, CPU_Mapped=90, Vulkan0=40), "vulkan", {}, "passed", ""),  # large embeddings
        (load(None, CPU=9), None, {"offload": {"splits": 4}}, "failed", "bound:"),
        (replacing(9, 9, XNNPACK), "gpu", {}, "failed", "a silent CPU fallback"),
        (replacing(9, 9, XNNPACK), None, {"backend": "cpu"}, "passed", ""),
        (
            replacing(9, 9, "TfLiteNnapiDelegate") + "NNAPI accelerator name: [nnapi-reference]",
            "nnapi",
            {},
            "failed",
            "",
        ),
        (replacing(9, 9, QNN), None, {"backend": "npu"}, "inconclusive", "no_evidence:"),
        (replacing(9, 9, QNN) + "[backend_type:gpu;]", None, {"backend": "npu"}, "failed", "ran on qnn"),
        (ON_THE_NPU, None, {"backend": "npu", "offload": {"nodes": "== 100%"}}, "passed", "precompiled"),
        (ON_THE_NPU + "No usable Dispatch runtime found", "npu", {}, "failed", "CPU fallback"),
        (replacing(2, 7, "DispatchDelegate"), None, {"offload": {"nodes": ">= 90%"}}, "inconclusive", "no_evidence:"),
        (
            JUST_IN_TIME + replacing(2, 7, "DispatchDelegate"),
            None,
            {"offload": {"nodes": ">= 90%"}},
            "passed",
            "95 of 100",
        ),
        (IN_WORDS.format("completely"), None, {"offload": {"nodes": ">= 90%"}}, "passed", "everything"),
        (IN_WORDS.format("partially"), None, {"offload": {"nodes": ">= 9%"}}, "inconclusive", "no_evidence:"),
        (replacing(90, 99, GPU, partitions=7), None, {"offload": {"partitions": 3}}, "failed", "has 7 partitions"),
        (TWO_GRAPHS, None, {"offload": {"nodes": ">= 40%"}}, "failed", "(subgraph decode) took 7 of 49"),
        (TWO_GRAPHS, None, {"offload": {"nodes": ">= 40%", "subgraphs": "embed"}}, "passed", ""),
        (TWO_GRAPHS, None, {"offload": {"nodes": ">= 40%", "subgraphs": "typo"}}, "inconclusive", "subgraph typo"),
        (ONE_LEFT_OUT, None, {"offload": {"nodes": ">= 40%"}}, "failed", "took 0 of 49"),
        (ONE_LEFT_OUT, None, {"offload": {"nodes": ">= 40%", "subgraphs": "decode"}}, "failed", ""),
        (replacing(45, 49, QNN) + replacing(4, 6, XNNPACK), None, {"offload": {"nodes": ">= 90%"}}, "passed", ""),
    ],
    ids=lambda value: "" if isinstance(value, str) and len(value) > 20 else None,
)
def test_against_what_was_wanted(log, asked, expect, status, words):
    found, said = outcome(check_offload(Expect(**expect), asked, readings(log)))
    assert (found, words in said) == (status, True), said


@pytest.mark.parametrize(
    ("head", "base", "status", "words"),
    [
        (WHOLE, WHOLE, "passed", "against 25 of 25"),
        (HOLLOW, WHOLE, "failed", "fell from 75% to 30.8% and graph splits rose from 2 to 52, although both logs say"),
        (load(25, 9, CPU_Mapped=30, Vulkan0=90), WHOLE, "failed", "graph splits rose from 2 to 9"),
        (load(25, 4, CPU_Mapped=30, Vulkan0=90), WHOLE, "passed", ""),
        (load(25, 2, CPU_Mapped=30, Vulkan0=60), WHOLE, "passed", ""),  # a more compact layout
        (WHOLE, HOLLOW, "passed", ""),
        (load(None, 300, CPU=9), load(None, 1, CPU=9), "passed", ""),
        (load(None, CPU=9), WHOLE, "failed", "to 0 of 25 layers"),
        ("", WHOLE, "inconclusive", "no_evidence:"),
        (replacing(90, 99, GPU, partitions=9), replacing(90, 99, GPU, partitions=3), "failed", "partitions rose"),
        (
            replacing(9, 20, QNN, partitions=9),
            f"{QNN} delegate: 9 nodes delegated out of 20 nodes with 4 partitions",
            "passed",
            "",
        ),
        (replacing(80, 89, GPU), replacing(90, 99, GPU), "passed", ""),  # fused
        (replacing(9, 9, XNNPACK), IN_WORDS.format("completely"), "failed", "from everything to nothing"),
        (IN_WORDS.format("partially"), replacing(9, 9, GPU), "failed", "to a part"),
        (IN_WORDS.format("partially"), replacing(8, 9, GPU), "inconclusive", "no_evidence:"),
        (replacing(2, 7, "DispatchDelegate"), replacing(1, 1, "DispatchDelegate"), "failed", "offload_fell:"),
        (replacing(1, 1, "DispatchDelegate", partitions=1), ON_THE_NPU, "passed", ""),
        (load(25, 40, CPU=30, OpenCL=90), WHOLE, "passed", "moved from vulkan to opencl"),
        (WHOLE, load(25, 2, CPU=30, HTP0=90), "failed", "moved from hexagon to vulkan"),
        (ONE_LEFT_OUT, TWO_GRAPHS, "failed", "(subgraph decode) fell"),
    ],
    ids=lambda value: "" if isinstance(value, str) and len(value) > 20 else None,
)
def test_against_the_base(head, base, status, words):
    found, said = outcome(check_change(evidence(head), evidence(base), "the base"))
    assert (found, words in said) == (status, True), said


def test_the_worst_launch_speaks():
    assert evidence(WHOLE, HOLLOW, WHOLE).offload[0].splits == 52
    assert evidence(WHOLE, "", "") is None
    assert evidence("no usable GPU found", "", "").cpu_only
    launches = readings(replacing(8, 9, GPU, partitions=3), replacing(9, 9, GPU, partitions=50))
    assert outcome(check_offload(Expect(offload={"partitions": 4}), None, launches))[0] == "failed"
