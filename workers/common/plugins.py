"""Loads what other packages add through entry points, with errors that name the package."""

from importlib.metadata import EntryPoints, entry_points
from typing import Any

from workers.common.errors import UsageError
from workers.common.text import suggest


def plugin_names(kind: str) -> list[str]:
    """The names of the installed runtimes, instruments or scorers."""
    return sorted(entry_points(group=f"phonerack.{kind}s").names)


def load_plugin(installed: EntryPoints, name: str, base: type, instantiate: bool = False) -> Any:
    """Returns the subclass of `base` that is called `name`, or an instance of it."""
    noun = base.__name__.lower()
    if name not in installed.names:
        raise UsageError(f"no {noun} is called '{name}'; {suggest(name, installed.names)}")
    try:
        found = installed[name].load()() if instantiate else installed[name].load()
    except Exception as error:
        raise UsageError(f"{noun} '{name}' ({installed[name].value}) cannot be loaded: {error!r}") from error
    kind = type(found) if instantiate else found
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{noun} '{name}' ({installed[name].value}) is not a subclass of {base.__name__}")
    return found
