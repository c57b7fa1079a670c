"""The whole command line, with every command loaded."""

import typer

from orchestrator.cli.app import COMMANDS, app, load_command


def whole_command_line():
    group = typer.main.get_command(app)
    group.commands = {name: load_command(name) for name in COMMANDS}
    return group
