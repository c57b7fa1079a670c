"""llama-bench's SQL, MNN's table, github-action-benchmark's history and Macrobenchmark's JSON."""

import json
import sqlite3
from contextlib import closing

import pytest

from orchestrator.import_export.readers import json_stream
from orchestrator.import_export.samples import Notes
from tests.support.import_export import read
from workers.common.errors import UsageError

ROW = {"build_commit": "3c585b3", "cpu_info": "CPU", "backends": "CPU", "model_filename": "qwen.gguf", "n_threads": 4}
ROW |= {"n_prompt": 0, "n_gen": 128, "test_time": "2026-03-02T04:38:03Z", "avg_ts": 8.25}
ROWS = [ROW, ROW | {"n_prompt": 512, "n_gen": 0, "avg_ts": 120.5}]
MNN = """\
| model | modelSize | backend | threads | precision | memory | test | t/s | loadingTime(s) |
| ----- | --------: | ------- | ------: | --------- | ------ | ---- | --: | -------------- |
| qwen-MNN | 300.50 MiB | OPENCL | 4 | Low | Low | pp64 | 210.25 ± 1.50 | 1.25 ± 0.01 |
| qwen-MNN | 300.50 MiB | OPENCL | 4 | Low | High | tg32 | 31.50 ± 0.25 | 1.50 ± 0.01 |
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sql(*rows, table="llama_bench"):
    """As llama-bench prints it: every value in quotes, and nothing escaped."""
    columns = ",\n".join(f"  {name} {'TEXT' if isinstance(value, str) else 'REAL'}" for name, value in rows[0].items())
    values = (", ".join(f"'{value}'" for value in row.values()) for row in rows)
    inserts = "".join(f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({one});\n" for one in values)
    return f"CREATE TABLE IF NOT EXISTS {table} (\n{columns}\n);\n\n{inserts}"


def dumped(script):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(script + "CREATE TABLE other (a); INSERT INTO other VALUES (1);")
        return "\n".join(database.iterdump())


def as_csv(*rows):
    return "".join(",".join(map(str, cells)) + "\n" for cells in (rows[0], *(row.values() for row in rows)))


@pytest.mark.parametrize(
    "content",
    [
        sql(*ROWS),
        "ggml_vulkan: No devices found.\n" + sql(ROWS[0], table="test") + "load: done\n" + sql(ROWS[1]),
        sql(*ROWS).partition("\n\n")[2].replace(" VALUES ", "\r\n  values ").encode("utf-8-sig"),
        sql(*ROWS).replace(f";\nINSERT INTO llama_bench ({', '.join(ROW)}) VALUES", ",\n"),
        dumped(sql(*ROWS)),
        as_csv(ROWS[0]) + "ggml_opencl: loading kernels\n" + as_csv({"build_commit": "", "repack": 1} | ROWS[1]),
    ],
    ids=["printed", "joined with a log", "inserts alone", "one insert", "a dump", "CSV of two builds"],
)
def test_each_form_of_llama_bench_gives_the_same_points(content):
    assert read(content) == read(json.dumps(ROWS))


@pytest.mark.parametrize("name", ["bob's (new), v2", "x'); DROP TABLE llama_bench; --", "'quoted'"])
def test_a_quote_in_sql_is_text_whether_or_not_it_is_doubled(name):
    for spelt in (name, name.replace("'", "''")):
        [point] = read(sql(ROW | {"model_filename": spelt + ".gguf"}))
        assert (point.params["model"], point.samples) == (name, [8.25])


def test_only_settings_that_were_changed_are_params():
    def params(**settings):
        items = list(ROW.items())
        return read(sql(dict([*items[:5], *settings.items(), *items[5:]])))[0].params

    assert params(load_mode="auto", lazy_mode="auto", repack=1, flash_attn=-1, f16_kv=1, mul_mat_q=1) == params()
    assert params(repack=0, cpu_mask="0xF0") == params() | {"repack": 0, "cpu_mask": "0xF0"}


def test_mnn_rows_are_kept_apart_from_llama_bench():
    points = read(MNN + "\n| model | test | t/s |\n|-|-|-|\n| qwen | pp64 | 99.5 ± 1 |\n\nbuild: 3c585b3 (1)\n")
    assert [(p.suite, p.case, p.metric, p.samples, p.commit) for p in points] == [
        ("mnn", "pp64", "prefill_tps", [210.25], None),
        ("mnn", "pp64", "load_ms", [1250], None),
        ("mnn", "tg32", "decode_tps", [31.5], None),
        ("mnn", "tg32", "load_ms", [1500], None),
        ("llama-bench", "pp64", "prefill_tps", [99.5], "3c585b3"),
    ]
    shared = {"model": "qwen-MNN", "model_size": "300.50 MiB", "backend": "OPENCL", "threads": 4, "precision": "Low"}
    assert (points[0].params, points[2].params) == (shared | {"pp": 64}, shared | {"memory": "High", "tg": 32})


@pytest.mark.parametrize(("title", "test"), [("test", "pp64+tg32"), ("llm_demo", "prompt=64<br>decode=32")])
def test_an_mnn_cell_with_two_speeds_is_prefill_then_decode(title, test):
    content = (
        f"| modelSize | {title} | speed(tok/s) |\n|-|-|-|\n| 1.00 GiB | {test} | 200.50 ± 1.00<br>30.25 ± 0.50 |\n"
    )
    assert [(point.case, point.metric, point.samples) for point in read(content)] == [
        ("pp64+tg32", "prefill_tps", [200.5]),
        ("pp64+tg32", "decode_tps", [30.25]),
    ]


def entry(tool, *benches, day=0):
    found = [dict(zip(("name", "value", "unit", "extra"), bench, strict=False)) for bench in benches]
    return {"commit": {"id": f"abc123{day}"}, "date": 1772409600500 + day * 86_400_000, "tool": tool, "benches": found}


def history(*entries, indent=2, **suites):
    data = {"lastUpdate": 1, "repoUrl": "https://example.com", "entries": suites or {"Suite": entries}}
    return "window.BENCHMARK_DATA = " + json.dumps(data, indent=indent)


def test_an_action_history_keeps_its_suites_commits_dates_and_units(monkeypatch):
    monkeypatch.setattr(json_stream, "_BLOCK", 40)  # so that blocks end inside records
    suites = {
        "Kernels": [entry("cargo", ("dot", 181.25 + day, "ns/iter"), day=day) for day in (0, 1)],
        "Chat": [entry("customBiggerIsBetter", ("dot", "21.5", "tok/s"), ("broken", None, "tok/s"))],
    }
    points = read(history(**suites), notes := Notes())
    assert [(p.suite, p.case, p.metric, p.unit, p.commit, p.time.day, p.samples) for p in points] == [
        ("Kernels", "dot", "time_ns", "ns/iter", "abc1230", 2, [181.25]),
        ("Kernels", "dot", "time_ns", "ns/iter", "abc1231", 3, [182.25]),
        ("Chat", "dot", "tps", "tok/s", "abc1230", 2, [21.5]),
    ]
    assert "Rows left out, because their value is null: 1." in notes()
    assert read(history(indent=None, **suites) + ";\n") == read(history(**suites).partition("=")[2]) == points


@pytest.mark.parametrize(
    ("tool", "unit", "better"),
    [
        ("pytest", "iter/sec", "higher"),
        ("jmh", "ops/ms", "higher"),
        ("jmh", "us/op", "lower"),
        ("go", "MB/s", "higher"),
        ("go", "allocs/op", "lower"),
        ("go", "hits", None),
        ("benchmarkluau", "1ms", "lower"),
        ("customBiggerIsBetter", "MB", "higher"),
        ("customSmallerIsBetter", "points", "lower"),
        ("customSmallerIsBetter", "tokens/s", None),
        ("customBiggerIsBetter", "ms", None),
    ],
)
def test_a_direction_is_that_of_the_unit_or_the_custom_tool_unless_they_disagree(tool, unit, better):
    content = history(entry(tool, ("a", 5, unit)))
    assert [(point.better, point.samples) for point in read(content)] == [(better, [5])]
    assert read(content, higher=("a",))[0].better == "higher"


def test_a_series_keeps_its_first_unit():
    days = [
        entry("catch2", ("a", 990, "us"), ("b", 900, "ops/s")),
        entry("catch2", ("a", 1.01, "ms"), ("b", 1.1, "ops/ms"), day=1),
    ]
    assert [(p.unit, *p.samples) for p in read(history(*days))] == [
        ("us", 990),
        ("us", 1010),
        ("ops/s", 900),
        ("ops/s", 1100),
    ]


def test_old_and_new_entries_of_go_make_the_same_series():
    whole = ("Fib", 40, "ns/op\t 16 B/op", "9 times\n4 procs")
    parts = [("Fib - ns/op", 40, "ns/op", whole[3]), ("Fib - B/op", 16, "B/op", whole[3])]
    points = read(history(entry("go", whole), entry("go", whole, *parts, ("Fib2", 70, "ns/op", "9 times"), day=1)))
    assert [(p.case, p.metric, p.params, p.samples) for p in points] == [
        *[("Fib", "time_ns", {"procs": 4}, [40])] * 2,
        *[("Fib", "bytes", {"procs": 4}, [16])] * 2,
        ("Fib2", "time_ns", {}, [70]),
    ]


def test_aggregates_of_google_benchmark_are_not_benchmarks():
    values = [
        ("a", 1),
        ("a", 3),
        ("a_mean", 2),
        ("a_stddev", 1),
        ("b_mean", 5),
        ("b_median", 4),
        ("b_stddev", 1),
        ("op_mean", 9),
    ]
    points = read(history(entry("googlecpp", *((*one, "ns/iter") for one in values))))
    assert {point.case: point.samples for point in points} == {"a": [1, 3], "b": [4], "op_mean": [9]}


def jetpack(*benchmarks, payload=None, **options):
    context = {"build": {"model": "Pixel 9", "fingerprint": "google/x:15"}, "payload": payload or {}}
    named = [{"name": "start[mode=COLD]", "className": "com.example.Launch", **one} for one in benchmarks]
    return json.dumps({"context": context, "benchmarks": named}, **options)


@pytest.mark.parametrize("options", [{}, {"indent": 4, "sort_keys": True}])
def test_macrobenchmark_gives_each_run_and_the_percentiles_of_frames(options):
    metrics = {"frameCount": {"runs": [30, 31]}, "timeToInitialDisplayMs": {"median": 410, "runs": [400.5, 410, 420]}}
    sampled = {
        "frameDurationCpuMs": {"runs": [[0, 50], [100]]},
        "frameOverrunMs": {"P50": -4.5, "P99": 12, "runs": [[1]]},
    }
    payload = {"commit": "abc1234", "date": "2026-03-02"}
    points = read(jetpack({"metrics": metrics, "sampledMetrics": sampled}, payload=payload, **options))
    assert [(point.metric, point.unit, point.better, point.samples) for point in points] == [
        ("frameCount", None, None, [30, 31]),
        ("timeToInitialDisplayMs", "ms", "lower", [400.5, 410, 420]),
        *((f"frameDurationCpuMs_p{rank}", "ms", "lower", [rank]) for rank in (50, 90, 95, 99)),
        ("frameOverrunMs_p50", "ms", "lower", [-4.5]),
        ("frameOverrunMs_p99", "ms", "lower", [12]),
    ]
    assert {(p.suite, p.case, p.phone, p.commit, p.time.day, p.context["os"]) for p in points} == {
        ("macrobenchmark", "Launch.start[mode=COLD]", "Pixel 9", "abc1234", 2, "google/x:15")
    }


def test_tests_of_one_name_in_different_classes_stay_apart():
    classes = ("a.Launch", "b.Launch", "a.Scroll")
    assert len(read(jetpack(*({"className": name, "metrics": {"timeNs": {"runs": [1]}}} for name in classes)))) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (sql(*ROWS)[:-9], "line 14: the statement is cut short"),
        (sql(ROW).replace("'8.25'", "abs(-8)"), "line 13: .* a number or a quoted text for each of its 9 columns"),
        (sql(ROW).replace(", '8.25'", ""), "line 13: .* for each of its 9 columns"),
        (sql(ROW) + "UPDATE llama_bench SET avg_ts = 1;\n", "line 14: SQL is never executed"),
        ("INSERT INTO t VALUES (1);\n", "line 1: no CREATE TABLE before this line names the columns of 't'"),
        (sql({"op_name": "ADD"}), "line 1: this SQL is not llama-bench's"),
        (MNN.replace("31.50", "0.00"), "line 4: the speed is 0"),
        (MNN.replace("31.50", "-nan"), "line 4: the figure '-nan' is not a number"),
        (MNN[:-20], "line 4: the row is cut short"),
        (history(entry("go", ("a", 1, "ns/op"))) + ";\nalert(1)", "line 23: this is not JSON"),
        ("window.BENCHMARK_DATA = load();", "line 1: this is not JSON"),
        (history(entry("go", ("a", "fast", "ns/op"))), "line 6: the value of 'a' is 'fast'"),
        (history({"benches": [1]}), "line 6: the entry must have a list of benches"),
        (history(entry("go", ("a", 1, "ns/op")))[:-8], "the file ends before"),
        (jetpack({"metrics": {"timeNs": {"runs": [1, "x"]}}}), "line 1: 'timeNs' must have a list of numbers"),
        (jetpack({"metrics": [1]}), "line 1: 'metrics' must be a JSON object"),
        (jetpack({}), "line 1: the benchmark has no metrics"),
    ],
    ids=lambda value: value[-25:],
)
def test_bad_output_is_refused_with_its_line(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)
