"""The list of commands. A command's module is imported only when it runs, so that `phonerack --help` is quick."""

import ast
import keyword
from importlib import import_module
from importlib.resources import files
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from workers.common.loading import loading

_COMMANDS_BY_TOPIC = {
    "First steps": "demo compare init doctor plan run",
    "After a run": "report pick runs dashboard logs repro rerun cancel accept baseline",
    "Phones": "devices lease virtual noise",
    "History": "trends alerts bisect import imports export suite",
    "Files": "explain inspect schema",
    "A farm": "serve worker project token db",
}
COMMANDS = " ".join(_COMMANDS_BY_TOPIC.values()).split()
_PACKAGE = "orchestrator.cli.commands"


def _module_name(command: str) -> str:
    return f"{command}_" if keyword.iskeyword(command) else command


def _summary(command: str) -> str:
    """The first line of a command's help, read without importing its module."""
    source = files(_PACKAGE).joinpath(f"{_module_name(command)}.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


def load_command(name: str) -> Any:
    """Imports a command's module, and returns the command with all its options."""
    module = import_module(f"{_PACKAGE}.{_module_name(name)}")
    defined, parent = getattr(module, _module_name(name)), typer.Typer(rich_markup_mode=None)
    if isinstance(defined, typer.Typer):
        parent.add_typer(defined, name=name, help=module.__doc__)
    else:
        parent.command(name, help=module.__doc__, cls=getattr(module, "Parser", None))(defined)
    return typer.main.get_group(parent).commands[name]


class _LazyGroup(TyperGroup):
    """A command group that holds placeholders, and imports only the command that the user names."""

    def __init__(self, **options: Any) -> None:
        options["commands"] = {name: TyperCommand(name) for name in COMMANDS}
        super().__init__(**options)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        if name is None:
            return None, None, rest
        with loading():
            from orchestrator.cli.support.settings_file import apply_settings_file
            from orchestrator.config.settings import configured_adb_port

            # Both come before the import, because adbutils reads its port from the environment when it is imported.
            apply_settings_file()
            if name != "doctor":  # doctor reports a wrong port as one of its checks
                configured_adb_port()
            return name, load_command(name), rest

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for topic, names in _COMMANDS_BY_TOPIC.items():
            with formatter.section(topic):
                formatter.write_dl([(name.ljust(width), _summary(name)) for name in names.split()])


app = typer.Typer(
    help="Tells whether a change made on-device inference slower, wrong, hotter or less accelerated.",
    no_args_is_help=True,
    cls=_LazyGroup,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"phonerack {version('phonerack')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
