"""Arrays and images that a program writes."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.cells import said
from workers.protocol import Produced
from workers.protocol.expectations import FileExpectation


def npy(values, dtype="float32"):
    np.save(buffer := io.BytesIO(), np.array(values, dtype))
    return buffer.getvalue()


def png(offset):
    pixels = (np.arange(300).reshape(10, 10, 3) % 200 + offset).astype("uint8")
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def raw(*values):
    return np.array(values, "<f4").tobytes()


@pytest.mark.parametrize(
    ("head", "base", "tolerance", "status", "words"),
    [
        (npy([[1, 2.001]]), npy([[1, 2]]), "atol: 0.01", "passed", "the largest difference is 0.000999"),
        (npy([[1, 2.1]]), npy([[1, 2]]), "atol: 0.01", "failed", "1 of 2 values are outside the tolerance; at [0, 1]"),
        (npy([1000.5, 0.1]), npy([1000, 0.1]), "rtol: 0.001", "passed", "passed file matches"),
        (npy([0], "uint8"), npy([255], "uint8"), "atol: 2", "failed", "it has 0, not 255"),
        (npy([1, np.nan]), npy([1, 2]), "atol: 1000", "failed", "1 of its 2 values are NaN"),
        (npy([np.nan]), npy([np.nan]), "atol: 1", "inconclusive", "unknown file varies"),
        (npy([1, 2, 3]), npy([1, 2]), "", "failed", "its shape is (3,), not (2,)"),
        (npy([1, 2])[:-3], npy([1, 2]), "", "failed", "failed file unreadable"),
        (npy([1, 2]).replace(b"}", b"("), npy([1, 2]), "", "failed", "failed file unreadable"),
        (png(1), png(0), "psnr_db: 40", "passed", "PSNR is 48.1 dB"),
        (png(9), png(0), "psnr_db: 40", "failed", "PSNR is 29.0 dB"),
        (raw(1, 2.5), raw(1, 2), "dtype: float32, atol: 0.1", "failed", "it has 2.5, not 2"),
        (b"\xef\xbb\xbf1.0, 2e0\r\n", b"1 2", "", "passed", "passed file matches"),
        (b"", b"1 2", "", "failed", "must hold from 1"),
    ],
    ids=range(14),
)
def test_against_the_base(run_cell, head, base, tolerance, status, words):
    case = run_cell("cp h out", "cp b out", expect=f"files: {{path: out, {tolerance}}}", files={"h": head, "b": base})
    assert (case.status, words in said(case)) == (status, True), said(case)


def test_against_a_reference_in_the_build_on_every_launch(run_cell):
    case = run_cell("echo 1 $((2 + n / 4)) >out", expect="files: {path: out, reference: good}", files={"good": b"1 2"})
    assert "failed file differs: out differs from good" in said(case)


def test_a_file_left_by_an_earlier_launch_does_not_count(run_cell):
    case = run_cell("[ $n != 1 ] || echo 1 >out", expect="files: {path: out, reference: good}", files={"good": b"1"})
    assert (case.status, case.failure) == ("failed", "missing_file")


def test_with_nothing_to_compare_with_it_does_not_pass(run_cell):
    assert run_cell("echo 1 >out", expect="files: {path: out}").status == "inconclusive"


def test_an_old_copy_of_the_output_in_the_build_hides_no_failure(run_cell):
    case = run_cell("echo 2 >out", expect="files: {path: out, reference: good}", files={"good": b"1", "out": b"1"})
    assert case.status == "failed"


def test_accepted_files_do_not_excuse_a_cell_from_agreeing_with_its_reference(run_cell, files):
    more = "matrix: {v: [1.09, 0.91]}\n    compare: {v: 1.09}"
    accepted = Produced(files={"out": files.add([b"1"])})
    run_cell(
        "echo $V >out", options="env: {V: '{v}'}", expect="files: {path: out, atol: 0.1}", more=more, accepted=accepted
    )
    assert [case.status for case in run_cell.cases] == ["passed", "failed"]


@pytest.mark.parametrize("path", ["./a/b", ".//a/b", "././a//./b"])
def test_a_path_stays_inside_the_build_and_is_spelt_as_the_builds_own_are(path):
    assert FileExpectation(path=path).path == "a/b"
