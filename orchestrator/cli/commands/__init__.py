"""One module for each command, named after it.

A module's docstring is the command's help. The module defines a function with the module's own name, or a
`typer.Typer` with that name if the command has subcommands. `cli/app.py` lists the commands.
"""
