"""`run`, `rerun` and `noise`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from orchestrator.cli.options import RunName
from orchestrator.cli.output import JsonFlag

if TYPE_CHECKING:
    from orchestrator.submit.prepare import Request


class Priority(StrEnum):
    high = "high"
    normal = "normal"
    low = "low"


Rev = Annotated[str | None, typer.Argument(metavar="REV", help="The revision to test. Default: the work tree.")]
Base = Annotated[
    str | None, typer.Option(metavar="REV", help="Compare with this revision; for a branch, with the merge base.")
]
Suites = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this suite. Repeatable.")]
Phones = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Use only this phone: its alias, serial or id. Repeatable.")
]
Virtual = Annotated[int | None, typer.Option(metavar="N", help="Use N virtual phones, and no real one.")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the nearest phonerack.yml.")]
Dirty = Annotated[bool, typer.Option("--dirty", help="Include uncommitted changes, though REV is named.")]


def _run_project(
    config: Path | None, request: "Request", virtual: int | None, as_json: bool, **files: Path | None
) -> NoReturn:
    from orchestrator.cli.files import clear_places
    from orchestrator.cli.session import run_project
    from orchestrator.config.project import find_config, load_project
    from orchestrator.results import ExitStatus

    wanted = {kind: path for kind, path in files.items() if path}
    clear_places(wanted)
    project = load_project(config or find_config())
    raise typer.Exit(ExitStatus.of(run_project(project, request, virtual, as_json, wanted)))


def run(
    rev: Rev = None,
    base: Base = None,
    baseline: Annotated[
        bool | None, typer.Option(help="Compare with the pinned baseline. Default: if there is one, and no --base.")
    ] = None,
    suite: Suites = None,
    phone: Phones = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    dirty: Dirty = False,
    strict: Annotated[bool, typer.Option("--strict", help="Missing phones and unmet gates do not pass.")] = False,
    priority: Annotated[Priority, typer.Option(help="Its place in a farm's queue.")] = Priority.normal,
    history: Annotated[
        bool | None, typer.Option(help="Enter the figures in the trends. Default: if REV is on the main line.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**31 - 1, metavar="N", help="Launch in the order of an earlier job that had this seed."
        ),
    ] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown report too.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report too.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the HTML report here too.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Build the work tree or a revision, measure it on phones, and report.

    Exit status: 0 passed, 1 failed, 2 wrong usage or config, 3 inconclusive or cancelled.
    """
    from orchestrator.submit.prepare import Request

    request = Request(
        rev,
        base,
        suite or (),
        phone or (),
        dirty,
        strict,
        baseline,
        priority=priority.value,
        history=history,
        seed=seed,
    )
    _run_project(config, request, virtual, as_json, md=markdown, junit=junit, html=html)


def noise(
    rev: Rev = None,
    pairs: Annotated[int, typer.Option(min=8, max=1000, metavar="N", help="Pairs of launches for each cell.")] = 20,
    suite: Suites = None,
    phone: Phones = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    dirty: Dirty = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a build against itself, to learn each phone's noise."""
    from orchestrator.submit.prepare import Request

    _run_project(config, Request(rev, None, suite or (), phone or (), dirty, noise_pairs=pairs), virtual, as_json)


def rerun(run: RunName = "last", virtual: Virtual = None, as_json: JsonFlag = False) -> None:
    """Measure an earlier run's commits and config again."""
    from orchestrator.cli.session import open_session, print_result
    from orchestrator.config.settings import Settings
    from orchestrator.results import ExitStatus

    with open_session(Settings.from_environment(), virtual) as session:
        result = session.rerun(run)
    print_result(result, as_json)
    raise typer.Exit(ExitStatus.of(result.status))
