"""Arguments and options that several commands share."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.common.text import duration, parse_duration

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's number, or 'last'.")]
Rev = Annotated[str | None, typer.Argument(metavar="REV", help="The revision to test. Default: the work tree.")]
Base = Annotated[
    str | None, typer.Option(metavar="REV", help="Compare with this revision; for a branch, with the merge base.")
]
HeadModels = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="NAME=PATH", help="Test this file in place of the config's model. Repeatable."),
]
BaseModels = Annotated[
    list[str] | None,
    typer.Option(
        "--base-model", metavar="NAME=PATH", help="Compare with this file as the model; needs no --base. Repeatable."
    ),
]
Suites = Annotated[list[str] | None, typer.Option("--suite", metavar="NAME", help="Only this suite. Repeatable.")]
Phones = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Use only this phone: its alias, serial or id. Repeatable.")
]
Virtual = Annotated[int | None, typer.Option(metavar="N", help="Use N virtual phones, and no real one.")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the nearest phonerack.yml.")]
Dirty = Annotated[bool, typer.Option("--dirty", help="Include uncommitted changes, even if REV is given.")]
MarkdownFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown report too.")]
JunitFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report too.")]
HtmlFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the HTML report here too.")]
DAY = timedelta(days=1)
_YEAR = timedelta(days=365)


def time_option(
    *names: str, help: str, least_s: float = 0, most: timedelta = 100 * _YEAR, envvar: str | None = None
) -> Any:
    """Declares a `timedelta` option that takes a duration such as 90s. Give its default with `span`."""

    def parse(text: str) -> timedelta:
        span = parse_duration(text)
        if span is None:
            raise typer.BadParameter(f"expected a time with its unit, such as 90s, 10m, 2h or 30d, not '{text}'")
        if not timedelta(seconds=least_s) <= span <= most:
            raise typer.BadParameter(f"must be from {duration(timedelta(seconds=least_s))} to {duration(most)}")
        return span

    return typer.Option(*names, parser=parse, metavar="TIME", help=help, envvar=envvar)


def name_option(help: str) -> Any:
    return typer.Option(metavar="NAME", help=help)


def span(text: str) -> Any:
    """Marks text as the default of a `time_option`, which parses it like user input."""
    return text
