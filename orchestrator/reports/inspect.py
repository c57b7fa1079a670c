"""Prints the output of `phonerack inspect`: the facts read from a model, program or APK."""

from collections.abc import Mapping
from typing import Any

from humanize import naturalsize
from rich.console import Console

from orchestrator.reports.terminal_tables import plain, table

_MOST_LINES = 200


def print_inspection(console: Console, found: Mapping[str, Any]) -> None:
    shown = {key: value for key, value in found.items() if key not in ("problems", "truncated")}
    rows = [(plain(key.replace("_", " "), "dim"), text) for key, value in shown.items() if (text := _text(key, value))]
    console.print(table(("", ""), rows))
    for problem in found["problems"]:
        console.print(plain(f"Problem: {problem}", "bold red"))


def _text(key: str, value: Any) -> str:
    if value is None or (key, value) == ("parts", 1):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return naturalsize(value) if key == "size" else f"{value:,}" if key == "parameters" else str(value)
    if key == "operators":
        return ", ".join(f"{one['name']} " + ("(custom)" if one["custom"] else f"v{one['version']}") for one in value)
    if key in ("sections", "subgraphs", "libraries", "metadata"):
        lines = [_line(key, one) for one in (value.items() if isinstance(value, dict) else value)]
        return "\n".join(lines[:_MOST_LINES] + ["--json lists more"] * (len(lines) > _MOST_LINES))
    if isinstance(value, dict):
        return ", ".join(f"{count} {name}" for name, count in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)


def _line(key: str, item: Any) -> str:
    if key == "sections":
        return ", ".join(
            filter(None, [item["model_type"], item["kind"], naturalsize(max(0, item["size"])), item["backend"]])
        )
    if key == "subgraphs":
        return f"{item['name'] or 'unnamed'}: {item['nodes']:,} node{'s' * (item['nodes'] != 1)}"
    return f"{item[1][:16]}  {item[0]}" if key == "libraries" else f"{item[0]}: {item[1]}"
