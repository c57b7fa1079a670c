"""Tables with a column for each metric."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.import_export.readers.wide_columns import figure_in
from orchestrator.import_export.samples import Notes
from tests.support.import_export import HEADER, read
from workers.common.errors import UsageError

CSV = """\
Date,Device,Model,Scenario,Threads,Prefill (tok/s),Decode (tok/s),TTFT (ms),Notes
2026-03-02,s25,qwen,short,4,210.5,21.25,1480.5,first try
2026-03-14,s25,qwen,short,4,215,N/A,470,
2026-03-14,s25,qwen,long,8,180.25,19,5200,
"""
MARKDOWN = """\
# Results

Measured by hand, on Tuesdays.

| Date | Device | Model | Scenario | Threads | **Prefill** (tok/s) | Decode<br>(tok/s) | TTFT (ms) | Notes |
| :--- | --- | --- | --- | --: | --: | --: | --: | --- |
| 2026-03-02 | s25 | [qwen](https://example.com) | `short` | 4 | **210.5** ± 1.5 | 21.25¹ | 1,480.5 | a \\| b |
| 2026-03-14 | s25 | qwen | short | 4 | 215 (+2.1%) | — | 470 ms | |
| 2026-03-14 | s25 | qwen | long | 8 | *180.25* | 19 tok/s | 5,200 | |
| **Average** | | | | | 201.9 | 20.1 | 2383.5 | |

Run it with `bench | tee log` and:

```json
// the settings
{"threads": 4}
```
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_measured_column_is_a_metric_and_each_choice_is_told():
    points = read(CSV, notes := Notes())
    assert [(p.case, p.metric, p.unit, p.better, p.time.day, p.samples) for p in points if p.case == "short"] == [
        ("short", "prefill_tps", "t/s", "higher", 2, [210.5]),
        ("short", "prefill_tps", "t/s", "higher", 14, [215]),
        ("short", "decode_tps", "t/s", "higher", 2, [21.25]),
        ("short", "ttft_ms", "ms", "lower", 2, [1480.5]),
        ("short", "ttft_ms", "ms", "lower", 14, [470]),
    ]
    assert (points[-1].phone, points[-1].case, points[-1].params) == ("s25", "long", {"model": "qwen", "threads": 8})
    told = "\n".join(notes())
    for part in ("'TTFT (ms)' as ttft_ms", "params: 'Model', 'Threads'", "column 'Scenario'", "N/A: 1", "out: notes"):
        assert part in told


@pytest.mark.parametrize(
    "content",
    [
        MARKDOWN,
        "".join(
            line.strip("| ") + "\r\n"
            for line in MARKDOWN.replace("| |\n", "| x |\n").replace("**Av", "#").splitlines()[:9]
        ),
        ("Nightly results,,,\nPhone:,s25\n,,,\n" + CSV + "\nTotal,,,,,605.75,40.25,7150.5,\n").encode("utf-8-sig"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace("\n2026-03-14", "\n" + CSV.splitlines()[0] + "\n2026-03-14"),
    ],
    ids=["Markdown", "no outer bars", "title and total", "German", "tabs", "joined files"],
)
def test_each_form_reads_like_the_clean_one(content):
    assert read(content) == read(CSV)


@pytest.mark.parametrize(
    ("title", "cell", "metric", "unit", "better"),
    [
        ("decode_tok_s", "7", "decode_tps", "t/s", "higher"),
        ("Decode speed [tokens/sec]", "7", "decode_tps", "t/s", "higher"),
        ("tokens_per_second", "7", "tps", "t/s", "higher"),
        ("Prefill (ms)", "7", "prefill_ms", "ms", "lower"),
        ("Speed (ms/token)", "7", "speed_ms_per_token", "ms/token", "lower"),
        ("loadTimeMs", "7", "load_time_ms", "ms", "lower"),
        ("Time (s)", "7", "time_s", "s", "lower"),
        ("time", "7", "time", None, "lower"),
        ("Memory (RSS in MB)", "7", "memory_rss_mb", "MB", "lower"),
        ("Latency (GPU, ms)", "7", "latency_gpu_ms", "ms", "lower"),
        ("latency_min", "7", "latency_min", None, "lower"),
        ("Accuracy", "7%", "accuracy_percent", "%", "higher"),
        ("Startup", "7 s", "startup_s", "s", "lower"),
        ("MMLU ↑", "7.5", "mmlu", None, "higher"),
        ("Free memory (MB)", "7", "free_memory_mb", "MB", None),
        ("battery_C", "7", "battery_c", "°C", None),
        ("prefill", "7", "prefill", None, None),
        ("time for 100 tokens", "7", "time_for_100_tokens", None, "lower"),
    ],
)
def test_a_unit_and_a_direction_come_only_from_what_the_table_says(title, cell, metric, unit, better):
    [point] = read(f"model\t{title}\nqwen\t{cell}\n", notes := Notes())
    assert (point.metric, point.unit, point.better, int(point.samples[0])) == (metric, unit, better, 7)
    assert any("No direction is known" in note for note in notes()) == (better is None)


def test_flags_name_metrics_cases_and_directions():
    content = "trial name,prefill,ttft,gain\nA,410.5,0.5,1.5\nB,420.5,0.25,1.75\n"
    flags = {"metrics": ("Prefill=prefill_tps", "ttft=ttft_s"), "lower": ("gain",)}
    assert [
        (p.case, p.metric, p.unit, p.better, p.samples)
        for p in read(content, case="chat", ignored=("trial name",), **flags)
    ] == [
        ("chat", "prefill_tps", "t/s", "higher", [410.5, 420.5]),
        ("chat", "ttft_s", "s", "lower", [0.5, 0.25]),
        ("chat", "gain", None, "lower", [1.5, 1.75]),
    ]
    assert {(point.case, len(point.params)) for point in read(content, case="trial name")} == {("A", 0), ("B", 0)}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CSV, {"metrics": ("TTFT=ttft_s",)}, "the unit is 'ms', but 'ttft_s' is in s"),
        (CSV, {"metrics": ("tttf",)}, "--metric: .* has the column 'tttf'"),
        (CSV, {"higher": ("speed",)}, "--higher: no metric or case is called 'speed'"),
        (CSV, {"higher": ("ttft_ms",), "lower": ("ttft_ms",)}, "both name 'ttft_ms'"),
        (HEADER + "2026-03-02,abc,s25,a,m,1\n", {"case": "x"}, "--case: only a table with a column for each metric"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(content, flags, message):
    with pytest.raises(UsageError, match=message):
        read(content, **flags)


def test_whole_numbers_under_an_unknown_title_are_never_guessed():
    content = "model,slots,latency_ms\nqwen,2,7.5\nqwen,8,3.5\n"
    with pytest.raises(UsageError, match=r"line 1: .* 'slots' may be measured or .*`--metric slots`, `--param slots`"):
        read(content)
    assert [point.params["slots"] for point in read(content, params=("slots",))] == [2, 8]
    assert [point.samples for point in read(content, metrics=("slots",))] == [[2, 8], [7.5, 3.5]]
    assert [point.samples for point in read(content, ignored=("slots",))] == [[7.5, 3.5]]


def test_repeated_runs_are_samples_and_failed_runs_are_left_out():
    rows = ["1,GPU,0,ok,7.5,0.1", "2,GPU,139,ok,0.5,0", "3,GPU,0,OOM,0.25,0", "4,GPU,0,ok,7.75,0.2", "1,CPU,0,ok,9,0"]
    points = read("\n".join(["run,device,rc,status,latency_ms,latency_std", *rows]), notes := Notes())
    assert [(point.params, point.samples) for point in points] == [
        ({"device": "GPU"}, [7.5, 7.75]),
        ({"device": "CPU"}, [9]),
    ]
    assert "Rows left out, because the run failed: 2." in notes()


def test_a_failed_first_row_is_not_taken_for_the_header():
    [point] = read("model,latency_ms\nbig,N/A\nsmall,7.5\n")
    assert (point.params, point.metric) == ({"model": "small"}, "latency_ms")


def test_columns_named_for_llama_bench_tests_are_those_cases():
    points = read("| quant | pp512 | tg128 (t/s) |\n|-|-|-|\n| Q4_0 | 210.5 | 21 |\n")
    assert [(p.case, p.metric, p.samples) for p in points] == [
        ("pp512", "prefill_tps", [210.5]),
        ("tg128", "decode_tps", [21]),
    ]


def test_a_table_with_test_and_speed_columns_need_not_be_llama_bench():
    points = read("| Test | T/s | Load (s) |\n|-|-|-|\n| chat | 21.5 | 2 |\n")
    assert [(point.case, point.metric) for point in points] == [("chat", "tps"), ("chat", "load_s")]


def test_tables_under_different_headings_are_never_joined_unasked():
    table = "| model | latency (ms) |\n|---|---|\n| qwen | {} |\n\n"
    content = (
        f"| flag | meaning |\n|---|---|\n| -t | threads |\n\n## Pixel\n{table.format(7)}## Galaxy\n{table.format(5)}"
    )
    with pytest.raises(UsageError, match=r"line 13: heading is 'Galaxy', but 'Pixel'.*--param heading"):
        read(content)
    points = read(content, notes := Notes(), params=("heading",))
    assert [(point.params["heading"], point.samples) for point in points] == [("Pixel", [7]), ("Galaxy", [5])]
    assert any("table at line 1" in note for note in notes())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("470", "about 470"), "line 3: 'TTFT \\(ms\\)' is 'about 470', which is not a number"),
        (CSV.replace("470", "0.47 s"), "line 3: .* is '0.47 s', but the column is in ms"),
        (CSV.replace("s25,qwen,long", "s25,,long"), "line 4: 'Model' is empty"),
        (CSV.replace("Date", "Date (PST)"), "line 1: dates without a zone are read as UTC"),
        (CSV.replace("Prefill", "Decode"), "line 1: .* would both be the metric 'decode_tps'"),
        (CSV.replace("2026-03-14", "03/04/2026"), "line 3: the date '03/04/2026' is ambiguous"),
        ('model,latency_ms\nqwen,"1,234"\n', "line 2: the value '1,234' is ambiguous"),
        ("model,status,latency_ms\nqwen,warm,7\n", "line 2: 'status' is 'warm', which is neither ok nor failed"),
        ("model,threads\nqwen,4\n", "line 1: no column holds measured values"),
        (MARKDOWN.replace("| 470 ms |", "|"), "line 8: there are 8 cells, but 9 columns"),
        ("load: n_ctx = 512, n_batch = 64\nload: took, 12 ms\n", "line 1: this is not a table"),
        (HEADER + "2026-03-02,abc,s25,a,m,16.4¹\n", "line 2: the value '16.4¹' is not a number"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_table_is_refused_with_its_line(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@settings(max_examples=50)
@given(st.decimals(-(10**6), 10**6, places=2), st.sampled_from(["", " ms", "ms", " ± 0.5", " ± 3 ms", "²", " (1.5x)"]))
def test_what_follows_a_figure_never_changes_it(value, rest):
    number, unit = figure_in(f"{value}{rest}")
    assert (float(number), unit) == (float(value), "ms" * ("ms" in rest))
