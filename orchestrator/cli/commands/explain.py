"""Find the metrics, offload and failures in any tool's log.

It reads the output of every installed runtime's tool, of `simpleperf stat` and of whisper.cpp's bench-all.sh, also with
logcat's prefixes or quoted in Markdown. It cannot tell whose lines are whose, so filter a whole phone's logcat first. A
log may have any size, and up to 5,000 findings are kept.
"""

import sys
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from orchestrator.cli.support.output import JsonFlag, print_json, show
from orchestrator.reports.explain import explanation_of, print_explanation
from workers.artifacts.detect import UNKNOWN, format_of
from workers.common.errors import UsageError
from workers.logs.blocks import decoded
from workers.logs.reader import Log
from workers.runtimes.registry import installed_runtimes


def explain(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Console output, logcat or both; - for stdin.")],
    as_json: JsonFlag = False,
) -> None:
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            found = explanation_of(_read_log(stream, str(file)))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    if as_json:
        print_json(found)
    else:
        show(lambda console: print_explanation(console, found))


def _read_log(stream: BinaryIO, name: str) -> Log:
    start = stream.peek(24)[:24]  # type: ignore[attr-defined]
    if format_of(start) != UNKNOWN and b"\0" in start:
        raise UsageError(f"{name} is not a text log; `phonerack inspect` reads models, programs and APKs")
    return Log(decoded(stream, name), list(installed_runtimes().values()))
