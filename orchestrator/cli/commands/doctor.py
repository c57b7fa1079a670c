"""Check adb, phones, tools and servers, and say how to fix what is wrong.

Exit status: 0 unless a check fails, then 1.

--phone leaves no setting changed, installs nothing and never reboots. It exits 3 if the phone is absent or busy. Its
report keeps the phone's model, versions, features and readings, and leaves out serials, addresses, accounts, paths,
apps and logcat. Nothing is sent anywhere, and the lines in the terminal are not redacted.
"""

# Modules that need adbutils are imported late: its import fails on a wrong adb port, which doctor has to report.

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text
from typer.core import TyperCommand

from orchestrator.cli.support.options import ConfigFile, Virtual
from orchestrator.cli.support.output import JsonFlag, json_text, print_json, show, tell
from orchestrator.config.settings import Settings, configured_adb_port
from workers.checkup.results import DoctorCheck, Status, failure, gravest
from workers.common.errors import UsageError
from workers.common.text import plural, printable

_REPORT = Path("phonerack-phone-report.json")
_STYLES = {"ok": "green", "warning": "yellow", "failure": "bold red"}
_STATUS_WIDTH, _INDENT = 9, 26


class Parser(TyperCommand):
    """A command parser that accepts `--phone` without a value, which typer's options do not support."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], "-"], strict=False)
        return super().parse_args(ctx, [f"{w}=" if w == "--phone" and then.startswith("-") else w for w, then in pairs])


def doctor(
    phone: Annotated[
        str | None,
        typer.Option(
            metavar="[NAME]", help="Test one phone in depth, and write a report. NAME is optional with one phone."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Where --phone writes its report. Default: {_REPORT}.")
    ] = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    as_json: JsonFlag = False,
) -> None:
    if phone is None and output:
        raise UsageError("--output goes with --phone; to save these checks, redirect --json")
    if phone is not None and config:
        raise UsageError("--phone reads no config; leave out --config")
    if phone is None:
        status = _check_setup(config, virtual, as_json)
    else:
        status = _check_phone(phone, output or _REPORT, virtual, as_json)
    raise typer.Exit(int(status == "failure"))


def _profiles(virtual: int | None) -> list[str]:
    from workers.virtual.profiles import choose_profiles

    return choose_profiles(virtual)


def _check_setup(config: Path | None, virtual: int | None, as_json: bool) -> Status:
    findings = []
    try:
        configured_adb_port()
    except UsageError as error:
        findings.append(failure("settings", str(error), "Correct it, or unset it."))
        del os.environ["ANDROID_ADB_SERVER_PORT"]  # or adbutils could not be imported
    from orchestrator.hosting.worker_host import configured_adb

    try:
        configured_adb()
    except UsageError as error:
        findings.append(failure("settings", str(error), "Correct it, or unset it."))
    from orchestrator.doctor.all_checks import check_setup

    findings += check_setup(config, _profiles(virtual), with_adb=not findings)
    if as_json:
        print_json({"status": gravest(findings), "checks": findings})
    else:
        _print(*findings)
        tell(f"\n{_summary(findings)}")
    return gravest(findings)


def _check_phone(name: str, output: Path, virtual: int | None, as_json: bool) -> Status:
    configured_adb_port()
    from orchestrator.cli.support.report_files import clear_places, write_file
    from orchestrator.doctor.phone_report import choose_phone, report_on
    from orchestrator.doctor.phones import adb_server

    settings = Settings.from_environment()
    with adb_server(settings, _profiles(virtual)) as server:
        seen = choose_phone(server, name, settings)
        clear_places({"report": output})
        tell(f"Checking {(seen.facts and seen.facts.model) or seen.adb_serial}. No setting or app is changed.")
        report = report_on(server, seen.adb_serial, (lambda _: None) if as_json else _print)
    write_file(output, json_text(report))
    if as_json:
        print_json(report)
    tell(f"\n{_summary(report.checks)} The report is in {output}, and nothing was sent.")
    tell("Please read it and send it to Phonerack's maintainers: it helps them fix any mismatch with this phone.")
    return report.status


def _summary(findings: Sequence[DoctorCheck]) -> str:
    statuses = [finding.status for finding in findings]
    counts = [plural(statuses.count(status), status) for status in ("failure", "warning") if status in statuses]
    return f"{' and '.join(counts)}, in {plural(len(findings), 'check')}." if counts else "All is well."


def _wrapped(text: str, width: int) -> Iterator[str]:
    """Wraps text to `width` without breaking paths or `commands`, so that they can be copied."""
    for paragraph in printable(text).splitlines():
        glued = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), paragraph)
        for line in textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False):
            yield line.replace("\0", " ")


def _print(*findings: DoctorCheck) -> None:
    def draw(console: Console) -> None:
        for finding in findings:
            status = (finding.status.ljust(_STATUS_WIDTH), _STYLES[finding.status])
            start = Text.assemble(status, printable(finding.name))
            start.pad_right(max(2, _INDENT - start.cell_len))
            for text, style in ((finding.detail, ""), (finding.advice or "", "cyan")):
                for line in _wrapped(text, max(_INDENT, console.width - _INDENT)):
                    console.print(Text.assemble(start, (line, style)), soft_wrap=True)
                    start = Text(" " * _INDENT)

    show(draw)
