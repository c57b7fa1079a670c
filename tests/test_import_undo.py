"""An import is right or refused, also beside earlier ones, and can be undone."""

import json
import subprocess
from pathlib import Path

import pytest

from orchestrator.exchange import source
from tests.support.exchange import HEADER, command, exported, imported, read, saved
from tests.support.history import alerts, levels, post, records
from tests.support.projects import COMMAND
from workers.agent.client import Refused
from workers.errors import UsageError


def rows(*values, phone="s25", metric="decode_tps", first=1, end=""):
    return "".join(
        f"2026-03-{day:02},c{day},{phone},tg,{metric},{value}{end}\n" for day, value in enumerate(values, first)
    )


def undo(*arguments):
    return json.loads(command("imports", "undo", "--json", *arguments).stdout)


def test_undoing_removes_what_an_import_added_and_nothing_else(either_database, exchange):
    imported(saved(HEADER + rows(5, 6), "first.csv"))
    before = exported()
    imported(saved(HEADER + rows(5, 60, 70) + rows(1, phone="typo"), "second.csv"))
    listed = json.loads(command("imports", "--json").stdout)
    assert [(one["id"], one["source"], one["samples"]) for one in listed] == [(2, "second.csv", 3), (1, "first.csv", 2)]
    assert undo(2, "--phone", "typo") | {"more": False} == {
        "samples": 1,
        "trends": 1,
        "phones": 1,
        "alerts": 0,
        "more": False,
    }
    assert (undo(2)["samples"], exported()) == (2, before)
    assert undo(2)["samples"] == 0
    assert [one["status"] for one in json.loads(command("imports", "--json").stdout)] == ["undone", "finished"]
    assert imported("second.csv") == (3, 1)


def test_a_sample_that_two_imports_held_stays_with_the_later_one(exchange):
    imported(saved(HEADER + rows(5, 6), "first.csv"))
    imported(saved(HEADER + rows(5, 60), "second.csv"))
    undo(1)
    assert [point["samples"] for point in exported()] == [[60]]


def test_undoing_takes_back_the_alert_that_an_import_raised(exchange):
    history = records(levels((100, 30), (50, 12)))
    post(exchange, history[:30])
    post(exchange, history[30:])
    assert len(alerts(exchange)) == 1
    assert (undo(2)["alerts"], alerts(exchange)) == (1, [])
    assert [trend["changes"] for trend in exchange.client.pages("/trends")] == [[]]


def test_an_unknown_import_is_named(exchange):
    with pytest.raises((UsageError, Refused), match="no import 7"):
        undo(7)


@pytest.mark.parametrize(
    ("column", "first", "later", "message"), [("unit", "ms", "s", "in ms|'ms'"), ("batch", "1", "32", "batch")]
)
def test_a_later_import_cannot_continue_a_series_with_something_else(exchange, column, first, later, message):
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


def test_names_that_look_alike_are_one_in_json_too(exchange):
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
    monkeypatch.setattr(source, "MOST_PIPED", 1 << 20)
    with pytest.raises(UsageError, match="the limit for a pipe"):
        command("import", "-", stdin=HEADER + rows(1) * 40_000)
    assert read(HEADER + rows(1) * 40_000) and Path("history.txt").stat().st_size > source.MOST_PIPED
