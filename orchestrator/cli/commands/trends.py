"""Show the history of each metric, and where it changed."""

import itertools
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.farm import Page
from orchestrator.api_models.history import TrendView
from orchestrator.cli.support.connection import connect, project_here
from orchestrator.cli.support.options import name_option
from orchestrator.cli.support.output import JsonFlag, json_text, show, tell, write
from orchestrator.config.settings import Settings
from orchestrator.reports.charts.sparklines import BLOCKS
from orchestrator.reports.history.static_site import write_site
from orchestrator.reports.history.trends import print_trends
from workers.client.http import Client
from workers.common.errors import UsageError
from workers.common.secret_masking import without_login
from workers.common.text import plural

_TERMINAL_DAYS, _PAGE = 90, 500
_NO_HISTORY = "There is no history yet. Nightly runs, runs of the main line and `phonerack import` make it."


def trends(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORD]...", help="Only series that match these words.")
    ] = None,
    project: Annotated[str | None, name_option("Only this project. Default for sparklines: the one here.")] = None,
    all_projects: Annotated[bool, typer.Option("--all-projects", help="Not only the project here.")] = False,
    suite: Annotated[str | None, name_option("Only this suite.")] = None,
    phone: Annotated[str | None, name_option("Only this phone.")] = None,
    case: Annotated[str | None, name_option("Only this case.")] = None,
    metric: Annotated[str | None, name_option("Only this metric.")] = None,
    days: Annotated[
        int | None,
        typer.Option(
            min=1, max=36_500, metavar="N", help="Only the last N days. Default: 90 for sparklines, else all."
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Print every series, however many there are.")] = False,
    site: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write the charts as a static site.")] = None,
    as_json: JsonFlag = False,
) -> None:
    if site and as_json:
        raise UsageError("give --site or --json, not both")
    if project and all_projects:
        raise UsageError("give --project or --all-projects, not both")
    settings = Settings.from_environment()
    filters = {"project": project, "suite": suite, "phone": phone, "case": case, "metric": metric}
    filters["search"] = " ".join(words or ()) or None
    nothing = "No series matches." if any(filters.values()) else _NO_HISTORY
    with connect(settings) as client:
        if as_json:
            _print_list(_read(client, **filters, days=days))
        elif site:
            charts = sorted({trend.chart for trend in _read(client, **filters, days=1)})
            if not charts:
                raise UsageError(f"no site was written. {nothing}")
            each = (list(_read(client, phone=phone, chart=chart, days=days)) for chart in charts)
            _write_site(site, each, settings.public_url or settings.url)
        else:
            here = None if project or all_projects else _here(client)
            found = _read(client, **filters | {"project": project or here}, days=days or _TERMINAL_DAYS)
            if first := next(found, None):
                _print_sparklines(itertools.chain([first], found), full, is_searching=bool(words or metric))
            elif here and client.pages("/trends", 1, filters | {"days": 1}):
                tell(f"Only other projects than {here} have such history; --all-projects shows it.")
            else:
                tell(nothing)


def _here(client: Client) -> str | None:
    try:
        return project_here(client)
    except UsageError as error:
        tell(f"warning: all projects are shown, since this one's name is not known: {error}")
        return None


def _read(client: Client, **query: str | int | None) -> Iterator[TrendView]:
    """Yields the matching trends, fetching a page at a time because all of history may not fit in memory."""

    after = None
    while True:
        answer = client.call("GET", "/trends", query={**query, "limit": _PAGE, "after": after})
        page = Page[TrendView].model_validate_json(answer)
        yield from page.items
        if (after := page.next) is None:
            return


def _print_list(found: Iterable[TrendView]) -> None:
    opening = "[\n"
    for trend in found:
        write(opening + textwrap.indent(json_text(trend).rstrip(), "  "))
        opening = ",\n"
    write("\n]\n" if opening == ",\n" else "[]\n")


def _print_sparklines(found: Iterable[TrendView], full: bool, is_searching: bool) -> None:
    blocks = BLOCKS if sys.stdout.encoding.lower().startswith("utf") else "_.-=*#"
    show(lambda console: print_trends(console, found, blocks, full, is_searching))


def _write_site(folder: Path, charts: Iterable[list[TrendView]], farm_url: str | None) -> None:
    farm_url = farm_url and without_login(farm_url)  # a proxy's password is not for the site's readers
    try:
        count = write_site(folder, charts, farm_url)
    except OSError as error:
        raise UsageError(f"cannot write the site in {folder}: {error.strerror}") from error
    tell(f"Wrote {plural(count, 'chart')}.")
    write(f"{folder.absolute() / 'index.html'}\n")
