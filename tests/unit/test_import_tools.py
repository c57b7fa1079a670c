"""What llama-bench and Google Benchmark print, and how it joins the series that runs measure."""

import csv
import io
import json
from pathlib import Path

import pytest

from orchestrator.config.project import load_project
from orchestrator.import_export.readers import json_stream
from orchestrator.import_export.samples import ImportedSeries, Notes
from orchestrator.import_export.suite_matching import fitting_cases
from tests.support.import_export import HEADER, read
from workers.common.errors import UsageError

ROW = {
    "build_commit": "3c585b3",
    "build_number": 1,
    "cpu_info": "CPU",
    "gpu_info": "Adreno 830",
    "backends": "OpenCL",
    "model_filename": "/data/qwen-Q4_0.gguf",
    "model_type": "qwen3 2B Q4_0",
    "model_size": 89941248,
    "model_n_params": 134515008,
    "n_batch": 2048,
    "n_threads": 4,
    "cpu_mask": "0x0",
    "cpu_strict": False,
    "type_k": "f16",
    "n_gpu_layers": 99,
    "flash_attn": False,
    "devices": "auto",
    "tensor_split": "0.00",
    "use_mmap": True,
    "n_prompt": 0,
    "n_gen": 128,
    "n_depth": 0,
    "test_time": "2026-03-02T04:38:03Z",
    "avg_ns": 246131815,
    "avg_ts": 8.130006,
    "stddev_ts": 0.26,
}
ROWS = [ROW, ROW | {"n_prompt": 512, "n_gen": 0, "n_depth": 16, "avg_ts": 120.5}, ROW | {"n_prompt": 16}]
MARKDOWN = """\
ggml_opencl: selected platform: 'QUALCOMM Snapdragon(TM)'
| model         |      size |   params | backend | ngl | threads |        test |           t/s |
| ------------- | --------: | -------: | ------- | --: | ------: | ----------: | ------------: |
| qwen3 2B Q4_0 | 85.77 MiB | 134.52 M | OpenCL  |  99 |       4 |       tg128 |   8.13 ± 0.26 |
| qwen3 2B Q4_0 | 85.77 MiB | 134.52 M | OpenCL  |  99 |       4 | pp512 @ d16 | 120.50 ± 1.00 |
| qwen3 2B Q4_0 | 85.77 MiB | 134.52 M | OpenCL  |  99 |       4 |  pp16+tg128 |   9.00 ± 1.00 |

build: 3c585b3 (1)
"""
CONFIG = """
project: llama
models: {qwen: {path: "models/qwen-{quant}.gguf"}}
builds: {stock: {dir: .}}
suites:
  gpu:
    build: stock
    runtime: llama-bench
    with: {model: qwen, tg: 128, pp: [64, 512]}
    matrix: {threads: [2, 4], quant: [Q4_0, Q8_0]}
  tuned:
    build: stock
    runtime: llama-bench
    with: {model: qwen, quant: Q4_0, flash_attention: true, args: [-b, "128"]}
  micro: {build: stock, runtime: google-benchmark, with: {program: bin/bench, filter: BM}}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(*rows):
    return "".join(json.dumps(row | {"samples_ts": [1, 2]}) + "\n" for row in rows)


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(ROW), quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows({key: int(v) if isinstance(v, bool) else v for key, v in row.items()} for row in rows)
    return text.getvalue()


def test_llama_bench_rows_are_named_as_the_runtime_names_them():
    decode, prefill = read(lines(*ROWS), notes := Notes())
    settings = {"model": "qwen-Q4_0", "model_size": "85.77 MiB", "backend": "OpenCL", "threads": 4}
    assert (decode.case, decode.metric, decode.samples) == ("tg128", "decode_tps", [8.130006])
    assert (prefill.case, prefill.metric, prefill.samples) == ("pp512@d16", "prefill_tps", [120.5])
    assert (decode.params, prefill.params) == (settings | {"tg": 128}, settings | {"pp": 512, "depth": 16})
    assert (decode.suite, decode.phone, decode.commit, decode.time.hour) == ("llama-bench", "Adreno 830", "3c585b3", 4)
    assert "Rows left out, because pp+tg is neither prefill nor decode: 1." in notes()


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, sort_keys=True, indent=1).encode("utf-16"),
        "ggml_vulkan: No devices found.\n" + json.dumps(ROWS[:1], indent=2) + "\nload: x\n" + json.dumps(ROWS[1:]),
        as_csv(ROWS),
        as_csv(ROWS).replace('"', "").replace(",", ";").replace("8.13", "8,13").replace("120.5", "120,5"),
        as_csv([*ROWS, ROW | {"build_commit": "Total"}]).replace("2048", "2,048").replace("n_prompt", "N Prompt"),
    ],
    ids=["json", "sorted", "joined with a log", "csv", "decimal commas", "thousands and a total"],
)
def test_each_form_of_llama_bench_gives_the_same_points(content, monkeypatch):
    monkeypatch.setattr(json_stream, "_BLOCK", 150)  # so that blocks end inside records
    assert read(content) == read(lines(*ROWS))


def test_a_markdown_table_takes_its_commit_from_the_line_below_it():
    old = "| model | threads | test | t/s |\n|-|-|-|-|\n| llama 7B | 8 | pp 64 | 23.18 ± 0.06 |\n"
    points = read(old + MARKDOWN + MARKDOWN.replace("3c585b3", "4d696c4").replace("\n", "\n> "))
    assert [(point.case, point.commit, point.samples) for point in points] == [
        ("pp64", None, [23.18]),
        *(("tg128", commit, [8.13]) for commit in ("3c585b3", "4d696c4")),
        *(("pp512@d16", commit, [120.5]) for commit in ("3c585b3", "4d696c4")),
    ]
    assert points[1].params == read(lines(ROW))[0].params | {"model": "qwen3 2B Q4_0"}
    assert not any(point.dated for point in points)


def test_no_two_settings_share_a_series_and_a_new_default_does_not_split_one():
    changes = {"n_threads": 8, "backends": "CPU", "n_gpu_layers": 0, "flash_attn": True, "type_k": "q8_0"}
    changes |= {"model_filename": "other.gguf", "model_size": 5 << 30, "devices": "HTP0", "use_mmap": False}

    def newer(value):
        items = list(ROW.items())
        return dict([*items[:10], ("novelty", value), *items[10:]])

    rows = [ROW, newer(1), *(ROW | {key: value} for key, value in changes.items())]
    assert len({json.dumps(point.params) for point in read(lines(*rows))}) == len(rows)
    assert [len(point.samples) for point in read(lines(ROW, newer(0), ROW | {"remark": "x"}))] == [3]


def benchmark(name, time, unit="ms", aggregate=None, **more):
    kind = {"run_type": "aggregate", "aggregate_name": aggregate} if aggregate else {"run_type": "iteration"}
    shown = f"{name}_{aggregate}" if aggregate else name
    return {"name": shown, "run_name": name, **kind, "real_time": time, "time_unit": unit, **more}


def results(*rows, **options):
    context = {"date": "2026-03-02T10:00:00+02:00", "host_name": "localhost", "executable": "./bench", "commit": "abc"}
    return json.dumps({"context": context, "benchmarks": rows}, **options)


@pytest.mark.parametrize("options", [{}, {"indent": 2, "sort_keys": True}])
def test_google_benchmark_gives_repetitions_or_else_an_aggregate(options):
    content = results(
        *(benchmark("BM_conv", time, "us") for time in (1250, 1270)),
        benchmark("BM_conv", 1260, "us", "mean"),
        *(benchmark("BM_sum/8", time, "s", kind) for time, kind in ((3, "mean"), (2, "median"), (float("nan"), "cv"))),
        benchmark("BM_mean", 5, "ns"),
        benchmark("BM_broken", 0, error_occurred=True),
        {"name": "BM_sum_BigO", "run_name": "BM_sum", "run_type": "aggregate", "aggregate_name": "BigO"},
        {"name": "BM_old", "real_time": 7, "time_unit": "ms"},
        {"name": "BM_old_mean", "real_time": 7, "time_unit": "ms"},
        **options,
    )
    points = read(content, notes := Notes())
    assert {point.case: point.samples for point in points} == {
        "BM_conv": [1.25, 1.27],
        "BM_sum/8": [2000],
        "BM_mean": [5e-6],
        "BM_old": [7],
    }
    assert {(p.metric, p.time.hour, p.commit, p.phone, p.params["program"]) for p in points} == {
        ("latency_ms", 8, "abc", "unknown", "bench")
    }
    assert "Rows left out, because the benchmark failed or was skipped: 1." in notes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(ROW) + "not json\n" + lines(ROW), "line 2: expected a JSON object"),
        (lines(ROW, ROW)[:-40], "line 2: this is not JSON"),
        ("[\n" + json.dumps(ROW) + ",\n", "line 3: the file ends before its ']'"),
        (lines(ROW, ROW | {"avg_ts": float("inf")}), "line 2: the speed 'inf' is not a number"),
        (lines(ROW | {"avg_ts": 0.0}), "line 1: the speed is 0"),
        (lines(ROW | {"n_gen": "many"}), "line 1: n_gen is 'many'"),
        (lines(ROW | {"n_threads": [1]}), "line 1: a setting is a list"),
        (lines(ROW | {"model_filename": "\ud800"}), "line 1: .* half of a Unicode pair"),
        ('{"a": ' + "[" * 100_000, "line 1: a record is nested too deeply"),
        ('{"name": "package"}', "line 1: this is not a table"),
        (as_csv([ROW, ROW | {"test_time": "soon"}]), "line 3: 'soon' is not a date"),
        (MARKDOWN.replace("120.50", "nan"), "line 5: the speed 'nan' is not a number"),
        (MARKDOWN[: MARKDOWN.index("0.50")], "line 5: the row is cut short"),
        (results(benchmark("a", 1), benchmark("b", 1, "min"), indent=0), "line 16: time_unit is 'min'"),
        (results(benchmark("a", float("nan"))), "line 1: real_time is 'nan'"),
        (results(benchmark("a", 1), indent=0)[:-4], "line 15: the file ends before"),
    ],
    ids=lambda value: value[-25:],
)
def test_bad_output_is_refused_with_its_line(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.fixture
def planned():
    """The params that a run gives a case."""
    Path("phonerack.yml").write_text(CONFIG)
    cells = load_project(Path("phonerack.yml")).cells
    return lambda suite, cell, case=0: cells[suite][cell].cases[case].params


def test_with_a_suite_rows_continue_the_series_that_its_runs_measure(planned):
    eight = ROW | {"model_filename": "qwen-Q8_0.gguf", "n_threads": 2}
    points = read(lines(ROW, eight, ROW | {"type_k": "q8_0"}), notes := Notes(), suite="gpu")
    assert [point.params for point in points[:2]] == [planned("gpu", 2, 2), planned("gpu", 1, 2)]
    assert {(point.project, point.suite, point.build) for point in points} == {("llama", "gpu", "stock")}
    assert points[2].params["type_k"] == "q8_0"
    assert sum("fits no case of the suite 'gpu'" in note for note in notes()) == 1
    assert read(MARKDOWN, suite="gpu")[0].params == planned("gpu", 2, 2)
    assert read(lines(ROW | {"flash_attn": True, "n_batch": 128}), suite="tuned")[0].params == planned("tuned", 0, 1)
    assert read(results(benchmark("BM_a", 1)), suite="micro")[0].params == planned("micro", 0)
    table = HEADER[:-1] + ",threads,quant\n2026-03-02,abc,s25,pp64,prefill_tps,5,4,Q8_0\n"
    assert read(table, suite="gpu")[0].params == planned("gpu", 3)


def test_unlike_rows_never_continue_one_series(planned):
    with pytest.raises(UsageError, match=r"line 2: the same case .* fits both .*backend=OpenCL.* and .*backend=CPU"):
        read(lines(ROW, ROW | {"backends": "CPU"}), suite="gpu")
    with pytest.raises(UsageError, match="no build called 'stok'; did you mean 'stock'"):
        read(lines(ROW), suite="gpu", build="stok")


def test_rows_of_mnn_continue_the_series_of_its_runtime(tmp_path):
    suite = "{build: b, runtime: mnn-llm, with: {folder: models/Tiny, pp: 64}, matrix: {threads: [2, 4]}}"
    (tmp_path / "mnn.yml").write_text(f"builds: {{b: {{dir: .}}}}\nsuites: {{s: {suite}}}")
    project = load_project(tmp_path / "mnn.yml")
    row = {"model": "Tiny", "model_size": "9 MiB", "backend": "CPU", "threads": 4, "precision": "Low", "pp": 64}

    def fitting(**changes):
        series = ImportedSeries("mnn", "pp64", "prefill_tps", "", "{}")
        return [case.params["threads"] for case in fitting_cases(project, "s", "b", series, row | changes)]

    assert fitting() == [4]
    assert fitting(model="Other") == fitting(backend="OPENCL") == fitting(memory="High") == []
