"""`run` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, tell

_DEMO_PHONES = 2


def run(
    rev: Annotated[str, typer.Argument(metavar="REV", help="The revision to test.")] = "HEAD",
    base: Annotated[str | None, typer.Option(metavar="REV", help="Compare with this revision.")] = None,
    suite: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this suite. Repeatable.")] = None,
    phone: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Use only this phone: its alias, serial or id. Repeatable.")
    ] = None,
    virtual: Annotated[int | None, typer.Option(metavar="N", help="Use N virtual phones, and no real one.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the nearest phonerack.yml.")] = None,
    dirty: Annotated[bool, typer.Option("--dirty", help="Include uncommitted changes.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Noisy metrics and missing phones do not pass.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build a revision, measure it on phones, and report.

    Exit status: 0 passed, 1 failed, 2 wrong usage or config, 3 inconclusive or cancelled.
    """
    from orchestrator.cli.session import run_locally
    from orchestrator.config.project import find_config, load_project
    from orchestrator.results import ExitStatus
    from orchestrator.submit.prepare import Request

    request = Request(rev, base, suite or (), phone or (), dirty, strict)
    raise typer.Exit(ExitStatus.of(run_locally(load_project(config or find_config()), request, virtual, as_json)))


def demo(as_json: JsonFlag = False) -> None:
    """Find three planted faults, on virtual phones."""
    from orchestrator.cli.session import run_locally
    from orchestrator.config.project import load_project
    from orchestrator.config.settings import Settings
    from orchestrator.demo.repository import BASE, HEAD, demo_repository
    from orchestrator.results import ExitStatus
    from orchestrator.submit.prepare import Request

    folder = demo_repository(Settings.from_environment().home / "demo")
    tell(f"The demo's last commit is slower, wrong and less accelerated, so this run should fail.\nCode: {folder}")
    status = run_locally(load_project(folder / "phonerack.yml"), Request(HEAD, BASE), _DEMO_PHONES, as_json)
    raise typer.Exit(ExitStatus.PASSED if status in ("passed", "failed") else ExitStatus.INCONCLUSIVE)
