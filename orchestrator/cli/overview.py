"""The commands as `phonerack --help` lists them: by topic, first steps first."""

from typing import Any

from typer.core import TyperGroup

_TOPICS = {
    "First steps": "demo init doctor plan run",
    "After a run": "report runs dashboard logs repro rerun cancel accept baseline",
    "Phones": "devices virtual noise",
    "History": "trends alerts bisect import imports export",
    "Files": "explain inspect schema",
    "A farm": "serve worker project token db",
}
_WHOLE_SENTENCE = 200


class Overview(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        left = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, left))
        for topic, names in (_TOPICS | {"More": " ".join(left)}).items():
            own = {name: left.pop(name) for name in names.split() if name in left}
            if own:
                with formatter.section(topic):
                    formatter.write_dl(
                        [(name.ljust(width), one.get_short_help_str(_WHOLE_SENTENCE)) for name, one in own.items()]
                    )
