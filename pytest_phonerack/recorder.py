"""The plugin with which a worker runs pytest. It writes a line of JSON as each thing happens, so a crash loses none.

It also undoes the project's options that would stop early or share the phone among processes.
"""

from __future__ import annotations

import argparse
import faulthandler
import json
import os
import re
import signal
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_phonerack import plugin
from pytest_phonerack.excerpts import ends
from pytest_phonerack.fixtures import METRICS

_LONGEST_TEXT = 20_000
_WHOLE_RUN: dict[str, object] = {"maxfail": 0, "continue_on_collection_errors": True, "lf": False, "looponfail": False}
_WHOLE_RUN |= {"stepwise": False, "stepwise_skip": False, "numprocesses": 0, "dist": "no", "distload": False, "tx": []}


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    manager = early_config.pluginmanager
    if not manager.is_registered(plugin):  # a Python of the suite's own need not have Phonerack
        manager.register(plugin, "phonerack")
    if not manager.hasplugin("xdist"):
        of_xdist = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        of_xdist.add_argument("-n", "--numprocesses", "--maxprocesses", "--dist")
        args[:] = of_xdist.parse_known_args(args)[1]


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, None]:
    vars(config.option).update(_WHOLE_RUN)
    config.pluginmanager.register(Recorder(**json.loads(os.environ.pop("PHONERACK_RECORDING"))))
    # A worker ends a test that hangs with this signal, and the stack shows where it hung.
    faulthandler.register(signal.SIGTERM, os.dup(2), all_threads=False, chain=True)
    yield


class Recorder:
    """Writes the records to `path`. With `only`, tests that are not under one of those node ids are left out."""

    def __init__(self, path: str, only: list[str]) -> None:
        self._file = Path(path).open("a", encoding="ascii")  # noqa: SIM115
        self._process = os.getpid()
        self._only = only
        self._places: dict[pytest.Item, int] = {}
        self._reports: list[pytest.TestReport] = []

    def _write(self, kind: str, **fields: object) -> None:
        if os.getpid() == self._process:  # a test's forked child may run on into pytest
            print(json.dumps({"kind": kind, **fields}), file=self._file, flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._write("uncollected", id=report.nodeid or ".", **_result([report]))

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        starts = tuple(name + mark for name in self._only if "." not in self._only for mark in ("/", "::", "["))
        items[:] = [item for item in items if not starts or f"{item.nodeid}/".startswith(starts)]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._places = {item: place for place, item in enumerate(session.items)}
        self._write("collected", ids=[item.nodeid for item in session.items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._reports = []
        self._write("began", place=self._places[item])
        ending = yield
        reports = self._reports
        # `pytest.exit` and --setup-only leave a test with no failure, though it never ran to its end.
        has_run = not ending.excinfo and any(one.when == "call" or one.skipped for one in reports)
        result = _result(reports) if has_run or any(one.failed for one in reports) else {"outcome": "not_run"}
        seconds = sum(one.duration for one in reports if not hasattr(one, "context"))
        self._write("ended", place=self._places[item], seconds=seconds, metrics=item.stash.get(METRICS, []), **result)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._write("finished")
        self._file.close()


def _result(reports: list[Any]) -> dict[str, str]:
    """Sums up the reports of a test's set-up, call and tear-down, or that of a module's collection."""
    # Each report repeats the sections of the earlier ones. Only a subtest's, which has a context, does not.
    sections = dict.fromkeys(section for one in reports for section in one.sections)
    found = {"outcome": "passed", "output": "".join(f"--- {title}\n{text.rstrip()}\n" for title, text in sections)}
    own = [one for one in reports if not hasattr(one, "context")]
    if failed := [one for one in reports if one.failed]:
        # pytest strips the first line's indentation.
        detail = "\n".join(re.sub(r"^(?=@|(async )?def )", "    ", one.longreprtext) for one in failed)
        found |= {"outcome": "failed", "when": failed[0].when, "message": _cause(failed[0]), "detail": detail}
    elif expected := [one for one in own if hasattr(one, "wasxfail")]:
        found |= {"outcome": "xfailed" if expected[0].skipped else "xpassed", "message": expected[0].wasxfail}
    elif skipped := [one.longrepr for one in own if one.skipped]:
        reason = skipped[0][2] if isinstance(skipped[0], tuple) else str(skipped[0])
        found |= {"outcome": "skipped", "message": reason.removeprefix("Skipped").removeprefix(": ")}
    return {key: ends(text, _LONGEST_TEXT) for key, text in found.items()}


def _cause(report: Any) -> str:
    """The line that names a failure's exception."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message).strip().partition("\n")[0]
    lines = str(report.longreprtext).strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return marked[-1] if marked else lines[0]
