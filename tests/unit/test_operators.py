"""The times of operators, as runtimes print them."""

import pytest

from orchestrator.analysis.profile_findings import profile_lines
from workers.logs.operators import Operator, OperatorReader, read_operators
from workers.logs.reader import Log
from workers.profiles.operator_times import compare_operators
from workers.protocol import Profile

VULKAN = """----------------
Vulkan Timings:
MUL_MAT_ADD MUL_MAT_VEC q4_0 m=64 n=1 k=128: 4 x 250 us = 1000 us (0.5 GFLOPS/s)
MUL_MAT_ADD MUL_MAT_VEC q4_0 m=32 n=1 k=64 batch=2: 2 x 1.5e+03 us = 3000 us (0.1 GFLOPS/s)
RMS_NORM_MUL RMS_NORM(64,1,1,1): 3 x 100 us
Total time: 4300 us.
"""
HEXAGON = """ggml-hex: HTP0 profile-op OPBATCH|----|n-ops 2|----|----|----|usec 900 cycles 9 start 1 mhz 1.0
ggml-hex: HTP0 profile-op MUL_MAT|w x y -> z|8:8|q4_0 x f32|1:2|hvx|usec 700 cycles 7 start 1 mhz 1.0 pmu [1,2]
ggml-hex: HTP0 profile-op MUL_MAT: w : 8:8 : q4_0 : 1:2 : HTP0 : op-usec 300 op-cycles 3 op-pkts 1 (3.0) call-usec 999
"""
OPENCL = """op name, kernel name, exec duration (ms), global size, local size, output size
Qcur-0 (view, 2),kernel_mul_mv_q4_0,0.250000,64x1x1,64x1x1,8x1x1x1
Kcur-0,kernel_mul_mv_q4_0,0.500000,64x1x1,64x1x1,8x1x1x1
"""
_HEADER = "\t [node type]\t [first]\t [avg ms]\t [%]\t [cdf%]\t [mem KB]\t[times called]\t[Name]\n"
_ROWS = (
    "\t Convolution (NHWC, QC8) GEMM\t 0.5\t 0.250\t 50.0%\t 50.0%\t 0.0\t 4\tDelegate/Convolution (NHWC, QC8) GEMM:0\n"
    "\t SIGN\t 0.9\t 1.000\t 50.000%\t 100.000%\t -4.000\t 1\t[a, b]:1\n"
)
LITERT = (
    f"INFO: Profiling Info for Benchmark Initialization:\n===== Run Order =====\n{_HEADER}"
    "\t AllocateTensors\t 5.0\t 5.0\t 100.0%\t 100.0%\t 0.0\t 1\tAllocateTensors/0\n\n"
    f"INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n===== Run Order =====\n{_HEADER}{_ROWS}\n"
    f"===== Top by Computation Time =====\n{_HEADER}{_ROWS}"
)
LITERT_CSV = """===== Run Order =====
node type, first, avg_ms, %, cdf%, mem KB, times called, name
TfLiteGpuDelegateV2, 3.5, 2.5, 100%, 100%, 0, 1, [out]:9
"""
OF_LITERT = [("Convolution (NHWC, QC8) GEMM", "delegate", 1, 4), ("SIGN", "cpu", 1, 1)]


@pytest.mark.parametrize(
    ("log", "rows"),
    [
        (VULKAN * 2, [("MUL_MAT_ADD MUL_MAT_VEC q4_0", "vulkan", 8, 12), ("RMS_NORM_MUL RMS_NORM", "vulkan", 0.6, 6)]),
        (HEXAGON, [("MUL_MAT", "hexagon", 1, 2)]),
        (OPENCL, [("kernel_mul_mv_q4_0", "opencl", 0.75, 2)]),
        (LITERT, OF_LITERT),
        (LITERT.replace("\n", "\r\n"), OF_LITERT),
        (LITERT_CSV, [("TfLiteGpuDelegateV2", "delegate", 2.5, 1)]),
    ],
    ids=["vulkan", "hexagon", "opencl", "litert", "crlf", "csv"],
)
def test_each_format_is_read_and_a_cut_one_breaks_nothing(log, rows):
    assert read_operators(log) == [Operator(*row) for row in rows]
    assert all(len(read_operators(log[:length])) <= len(rows) for length in range(0, len(log), 7))


@pytest.mark.parametrize("log", [VULKAN, OPENCL, LITERT], ids=["vulkan", "opencl", "litert"])
def test_a_table_goes_on_in_the_next_block_and_counts_once_if_logcat_repeats_it(log):
    lines, whole = log.splitlines(), read_operators(log)
    for at in range(len(lines)):
        reader = OperatorReader()
        for part in (lines[:at], lines[at:]):
            reader.feed("\n".join(["", *part, ""]))
        assert reader.totals.rows() == whole
    logcat = "".join(f"I/tflite  ( 41): {line}\n" for line in lines)
    assert Log.of(logcat).operators == Log.of(log, logcat).operators == whole


def test_only_so_many_operators_are_kept():
    log = Log.of("Vulkan Timings:\n" + "".join(f"OP{n}: 1 x 2 us\n" for n in range(5001)))
    assert (len(log.operators), log.is_cut) == (5000, True)


def compare(base, head, new_on_the_cpu=(), more_splits=False):
    def launches(rows):
        return [[Operator(name, where, ms * scale, n) for name, where, ms, n in rows] for scale in (0.99, 1, 1.01)]

    return compare_operators(launches(base), launches(head), new_on_the_cpu, more_splits)


def test_an_operator_that_left_the_delegate_comes_first_however_small():
    base = [("Conv", "delegate", 50, 9), ("SIGN", "cpu", 1, 1)]
    rows = compare(base, [("Conv", "delegate", 90, 8), ("SIGN", "cpu", 1, 1), ("TANH", "cpu", 0, 1)])
    assert [(row.name, row.fate, row.verdict) for row in rows] == [
        *(("TANH", "moved_to_cpu", "worse"), ("Conv", None, "worse"), ("SIGN", None, "same"))
    ]
    first, second, _ = profile_lines(Profile(against="base", operators=rows, problem="none"))
    assert (first, second[:37]) == (
        "TANH moved from the accelerator to the CPU",
        "Conv on delegate takes 40.0 ms more (",
    )


@pytest.mark.parametrize(
    ("gone", "evidence", "fate"),
    [
        ("SOFT_MAX", {"more_splits": True}, "moved_to_cpu"),
        ("SOFT_MAX", {"new_on_the_cpu": ["ggml_compute_forward_soft_max"]}, "moved_to_cpu"),
        ("SOFT_MAX", {}, "gone"),
        ("ADD", {"more_splits": True}, "gone"),
    ],
)
def test_a_row_that_ggml_no_longer_prints_has_moved_only_on_evidence(gone, evidence, fate):
    fused = ("MUL_MAT_ADD MUL_MAT_VEC q4_0", "vulkan", 50, 9)
    assert {row.name: row.fate for row in compare([fused, (gone, "vulkan", 9, 3)], [fused], **evidence)}[gone] == fate
