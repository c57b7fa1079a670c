"""An import is right or refused, also beside earlier ones, and can be undone."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from orchestrator.import_export.readers import import_file
from tests.support.history import alerts, levels, post, records
from tests.support.import_export import HEADER, command, exported, imported, read, saved
from tests.support.projects import COMMAND
from workers.client.http import Refused
from workers.common.errors import UsageError


def rows(*values, phone="s25", metric="decode_tps", first=1, end=""):
    return "".join(
        f"2026-03-{day:02},c{day},{phone},tg,{metric},{value}{end}\n" for day, value in enumerate(values, first)
    )


def undo(*arguments):
    return json.loads(command("imports", "undo", "--json", *arguments).stdout)


def test_undoing_removes_what_an_import_added_and_nothing_else(either_database, cli_on_coordinator):
    imported(saved(HEADER + rows(5, 6), "first.csv"))
    before = exported()
    imported(saved(HEADER + rows(5, 60, 70) + rows(1, phone="typo"), "second.csv"))
    listed = json.loads(command("imports", "--json").stdout)
    assert [(one["id"], one["source"], one["samples"]) for one in listed] == [(2, "second.csv", 3), (1, "first.csv", 2)]
    assert undo(2, "--phone", "typo") == {"samples": 1, "kept": 0, "trends": 1, "phones": 1, "alerts": 0}
    assert (undo(2)["samples"], exported()) == (2, before)
    assert undo(2)["samples"] == 0
    assert [one["status"] for one in json.loads(command("imports", "--json").stdout)] == ["undone", "finished"]
    assert imported("second.csv") == (3, 1)


@pytest.mark.parametrize("seed", range(6))
def test_undoing_a_file_after_its_correction_leaves_the_correction(either_database, cli_on_coordinator, seed):
    def table(days):
        return HEADER + "".join(rows(value, first=day) for day, values in days.items() for value in values)

    draw = random.Random(seed)
    wrong, right = ({day: draw.choices((1, 2, 3), k=draw.randrange(4)) for day in range(1, 25)} for _ in range(2))
    imported(saved(table(wrong), "wrong.csv"))
    imported(saved(table(right), "right.csv"))
    counts = undo(1)
    assert [sorted(point["samples"]) for point in exported()] == [sorted(one) for one in right.values() if one]
    assert counts["samples"] + counts["kept"] == sum(map(len, wrong.values()))
    assert (undo(2)["samples"], exported()) == (sum(map(len, right.values())), [])


def test_a_decision_outlasts_the_import_behind_its_alert(either_database, cli_on_coordinator):
    post(cli_on_coordinator, records(levels((100, 30), (50, 12))))
    command("alerts", "dismiss", 1, "--reason", "a warm room")
    command("alerts", "reopen", 1)
    assert (undo(1)["alerts"], exported()) == (0, [])
    [alert] = alerts(cli_on_coordinator)
    assert (alert["status"], alert["decisions"][0]["reason"]) == ("recovered", "a warm room")


@pytest.mark.parametrize(
    ("column", "cells"), [("depth", (0, 4096)), ("driver", ("turnip", "adreno")), ("os", (14, 15))]
)
def test_rows_of_one_point_that_were_measured_differently_are_not_merged(monkeypatch, tmp_path, column, cells):
    monkeypatch.chdir(tmp_path)
    content = f"{HEADER[:-1]},{column}\n" + "".join(rows(10, end=f",{cell}") for cell in cells)
    with pytest.raises(UsageError, match=r"line 3: .*--param"):
        read(content)
    assert [point.params for point in read(content, params=(column,))] == [{column: cell} for cell in cells]


def test_undoing_takes_back_the_alert_that_an_import_raised(cli_on_coordinator):
    history = records(levels((100, 30), (50, 12)))
    post(cli_on_coordinator, history[:30])
    post(cli_on_coordinator, history[30:])
    assert len(alerts(cli_on_coordinator)) == 1
    assert (undo(2)["alerts"], alerts(cli_on_coordinator)) == (1, [])
    assert [trend["changes"] for trend in cli_on_coordinator.client.pages("/trends")] == [[]]


def test_an_unknown_import_is_named(cli_on_coordinator):
    with pytest.raises((UsageError, Refused), match="no import 7"):
        undo(7)


@pytest.mark.parametrize(
    ("column", "first", "later", "message"),
    [("unit", "ms", "s", "'ms'"), ("unit", "MB/s", "Mb/s", "'MB/s'"), ("batch", "1", "32", "batch")],
)
def test_a_later_import_cannot_continue_a_series_with_something_else(cli_on_coordinator, column, first, later, message):
    header = f"{HEADER[:-1]},{column}\n"
    imported(saved(header + rows(1500, metric="wall", end=f",{first}")))
    before = exported()
    with pytest.raises(UsageError, match=message):
        imported(
            saved(
                header + rows(3, metric="other", end=f",{later}") + rows(1.5, metric="wall", first=2, end=f",{later}")
            )
        )
    assert exported() == before
    assert imported(saved(header + rows(1400, metric="wall", first=2, end=f",{first}"))) == (1, 0)


def test_names_that_look_alike_are_one_in_json_too(cli_on_coordinator):
    def benchmark(host):
        context = {"date": "2026-03-02T00:00:00+00:00", "host_name": host, "executable": "./bench"}
        row = {"name": "BM_add", "run_type": "iteration", "real_time": 2, "time_unit": "ms"}
        return saved(json.dumps({"context": context, "benchmarks": [row]}, ensure_ascii=False))

    assert imported(benchmark("Téléphone 2")) == (1, 0)
    assert imported(benchmark("Te\u0301le\u0301phone\xa02")) == (0, 1)


def test_an_endless_pipe_or_device_is_refused(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for line, cause in (('"$@" import /dev/zero', "not text"), ('yes | "$@" import -', "header")):
        # The limit on files keeps a failure of this test from filling the disk.
        shell = ["sh", "-c", f"ulimit -f 200000; {line}", "sh", *COMMAND]
        done = subprocess.run(shell, capture_output=True, text=True, timeout=120)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    monkeypatch.setattr(import_file, "MOST_PIPED", 1 << 20)
    with pytest.raises(UsageError, match="the limit for a pipe"):
        command("import", "-", stdin=HEADER + rows(1) * 40_000)
    assert read(HEADER + rows(1) * 40_000) and Path("history.txt").stat().st_size > import_file.MOST_PIPED
