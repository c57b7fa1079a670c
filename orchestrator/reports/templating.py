"""Renders the Jinja templates, and loads the static files that pages use."""

import hashlib
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

from humanize import naturalsize
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.api_models.runs import phone_label
from orchestrator.reports import formatting
from orchestrator.reports.charts import line_chart, run_charts
from orchestrator.reports.run import rows, shapes
from orchestrator.resources import resource
from workers.common.text import number, plural, printable, shorten, spell

FLAME_SCRIPTS = ("d3/d3.min.js", "d3-flame-graph/d3-flamegraph.umd.min.js", "flame.js")


@cache
def assets() -> dict[str, bytes]:
    """Returns the contents of the static files, keyed by their paths under `static/`."""
    folder = resource("templates") / "static"
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@cache
def _asset_link(name: str) -> str:
    """Returns a static file's URL with a content hash in it, so that browsers can cache the file forever."""
    return f"static/{name}?v={hashlib.sha256(assets()[name]).hexdigest()[:10]}"


def _without_controls(value: object) -> object:
    """Makes control characters in a template value harmless.

    Macro output is a `str` subclass and is skipped, since its values have already been through here.
    """
    return printable(value) if type(value) is str else value


def _is(kind: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, kind)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(resource("templates")),
        autoescape=True,
        finalize=_without_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"run_rows": rows, "chart": line_chart, "run_charts": run_charts}
    environment.globals |= {"formatting": formatting, "asset": _asset_link, "phone_label": phone_label}
    environment.filters |= {"number": number, "plural": plural, "spell": spell, "shorten": shorten}
    environment.filters |= {"percent": formatting.percent, "commit": formatting.short_commit, "stamp": formatting.stamp}
    environment.globals["FLAME_SCRIPTS"] = FLAME_SCRIPTS
    environment.filters |= {"naturalsize": naturalsize, "shell_word": shlex.quote}
    environment.tests |= {"table": _is(shapes.Table), "findings": _is(shapes.Findings), "status": _is(shapes.Status)}
    environment.filters["ago"] = lambda moment: formatting.ago(moment, datetime.now(UTC))
    return environment


def render(template: str, /, **context: object) -> str:
    return _environment().get_template(template).render(context)
