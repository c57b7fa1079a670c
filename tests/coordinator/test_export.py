"""`phonerack export`, and a run as CSV."""

import csv
import io
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.csv_escaping import escape, unescape
from orchestrator.import_export import exporting
from orchestrator.import_export.readers.json_points import NamedPoint
from orchestrator.reports.run.csv import render_csv
from tests.support import views
from tests.support.history import post
from tests.support.import_export import HEADER, command, exported, imported, read, saved
from workers.common.errors import LabError

PIECES = [*"=+-@'\",;\t\r\n #|\\a1é\xa0\ufeff\u2028\x1b", "e\u0301", "1E+5", "Total", "metric", "sep=;", "'=", "😀"]
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
numbers = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1.234, 12.5])


@st.composite
def points(draw):
    samples = draw(st.lists(st.tuples(numbers, st.booleans()), min_size=1, max_size=3))
    values, flags = map(list, zip(*samples, strict=True))
    return NamedPoint(
        **{name: draw(hostile) for name in ("project", "suite", "build", "case", "metric", "phone", "phone_id")},
        params=draw(st.dictionaries(hostile, hostile | st.integers() | st.lists(numbers, max_size=2), max_size=2)),
        virtual=draw(st.booleans()),
        better=draw(st.sampled_from([None, "higher", "lower"])),
        time=draw(st.datetimes(datetime(1970, 1, 1), datetime(2999, 1, 1), timezones=st.just(UTC))),  # noqa: DTZ001
        dated=draw(st.booleans()),
        commit=draw(st.none() | hostile | st.sampled_from(["123456", "abcdef0", "1,234,567"])),
        depth=draw(st.none() | st.integers(0, 2**31 - 1)),
        samples=values,
        throttled=flags if any(flags) else [],
        temperature_c=draw(st.none() | numbers),
        context=draw(st.dictionaries(st.sampled_from(["os", "driver"]) | hostile, st.just("") | hostile, max_size=2)),
    )


def formulas_in(text):
    """Whichever separator a spreadsheet expects."""
    cells = [c for mark in ",;\t" for row in csv.reader(io.StringIO(text, newline=""), delimiter=mark) for c in row]
    return [cell for cell in cells if re.match(r"\s*(?:[=+@]|-(?!\d))", cell)]


@given(hostile)
@settings(max_examples=200)
def test_escaping_a_cell_is_undone_exactly(text):
    assert unescape(escape(text)) == text


@given(st.lists(points(), max_size=3, unique_by=lambda point: point.case))
@settings(suppress_health_check=list(HealthCheck), max_examples=25)
def test_any_history_reads_back_whole_and_no_cell_is_a_formula(tmp_path, monkeypatch, history):
    monkeypatch.chdir(tmp_path)
    served = [json.loads(point.model_dump_json()) for point in history]
    table = "".join(exporting.as_csv(served))
    assert read(table) == read("".join(exporting.as_json(served))) == history
    assert not formulas_in(table)


def test_an_export_imports_whole_into_an_empty_home(cli_on_coordinator, monkeypatch, tmp_path):
    monkeypatch.setattr(exporting, "_PAGE", 2)
    shared = {
        "project": "=p",
        "suite": " s",
        "build": "b;@c",
        "case": "a\nb",
        "metric": "m",
        "phone": "é",
        "virtual": True,
    }
    history = [
        shared | {"params": {"n": day % 2}, "time": f"2026-03-0{day}T01:02:03.000004Z", "commit": f"{day}E+5"}
        | {"depth": day, "dated": day != 3, "samples": [1.234, 1.234, -day], "throttled": [True, False, False]}
        | {"temperature_c": 31.5, "context": {"os": "-16", "model": "abc"}, "better": "lower", "phone_id": "id"}
        for day in range(1, 6)
    ]  # fmt: skip
    post(cli_on_coordinator, history)
    before = exported()
    assert sorted(before, key=lambda point: point["time"]) == history
    for name in ("all.csv", "all.json"):
        command("export", "--output", name)
    assert imported("all.csv", "all.json") == (0, 30)
    monkeypatch.delenv("PHONERACK_URL")
    monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "another home"))
    assert imported("all.csv") == (15, 0)
    assert exported() == before == json.loads(Path("all.json").read_text())


def test_filters_choose_series_and_a_failed_export_leaves_the_old_file(cli_on_coordinator, monkeypatch):
    imported(saved(HEADER + "2026-03-01,c,s25,a,m,1\n2026-03-01,c,s24,a,m,2\n2026-03-01,c,s25,b,m,3\n"))
    assert [point["samples"] for point in exported("--phone", "s25", "--case", "b")] == [[3]]
    assert exported("--project", "another") == []

    def cut_short(*_):
        yield from exported_before
        raise LabError("no answer")

    exported_before, old = exported(), saved("old", "all.csv")
    files = set(Path().iterdir())
    monkeypatch.setattr(exporting, "read_points", cut_short)
    with pytest.raises(LabError):
        command("export", "--output", old)
    assert old.read_text() == "old" and set(Path().iterdir()) == files


def test_a_run_as_csv_has_its_figures_and_all_that_gave_none():
    cases = views.case("tg64", "worse", -0.25), views.case("\x1b[0m=cmd()", None), views.skipped("pp64", "no NPU")
    builds = [views.build("base", "failed", "no compiler")]
    text = render_csv(views.run(views.job(*cases), views.job(phone="s24", reason="away"), builds=builds))
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["case"], row["value"], row["base"], row["change"], row["verdict"]) for row in rows[1:3]] == [
        ("tg64", "15.0", "20.0", "-0.25", "worse"),
        ("'=cmd()", "20.0", "", "", ""),
    ]
    assert [row["reason"] for row in rows if not row["metric"]] == ["base: no compiler", "no NPU", "away"]
    assert not formulas_in(text)


def test_report_prints_a_stored_run_as_csv(cli_on_coordinator):
    cli_on_coordinator.submit()
    cli_on_coordinator.work_off()
    rows = csv.DictReader(io.StringIO(command("report", "--format", "csv").stdout))
    assert [(row["params"], row["metric"], row["value"]) for row in rows] == [
        ('{"n": 0}', "gops", "5.0"),
        ('{"n": 1}', "gops", "5.0"),
    ]
