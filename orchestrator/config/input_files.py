"""Finds the entries of `models` that a cell uses besides those of its runtime's own options."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import JsonValue

from workers.common.placeholders import placeholders
from workers.common.secret_masking import texts_in
from workers.device.flashing import BESIDE
from workers.protocol import Cell, Params
from workers.runtimes import Runtime

# Besides a runtime's shell commands, these options get files' paths.
TAKE_PATHS = ("args", "env")
_BRACED = re.compile(r"(?<!\$)\{([^{}]+)\}")


def listed_models(params: Params) -> Params:
    """Gives each name of a list under `model` a key of its own: `model`, `model+2` and so on."""
    names = params.get("model")
    if not isinstance(names, list):
        return {}
    return {f"model{BESIDE}{place}" if place > 1 else "model": name for place, name in enumerate(names, 1)}


def entry_in(value: JsonValue) -> str | None:
    """The name in a value that is only "{name}"."""
    match = _BRACED.fullmatch(value) if isinstance(value, str) else None
    return match[1] if match else None


def aliases(written: Params, models: Collection[str], runtime: Runtime[Any]) -> dict[str, str]:
    """The user's own keys that stand for a file, as `lora` does in `matrix: {lora: ["{small}", "{large}"]}`."""
    own = {key: entry_in(value) for key, value in written.items() if key not in runtime.options.model_fields}
    return {key: name for key, name in own.items() if name and name in models and (name == key or name not in written)}


def _braced(value: JsonValue) -> list[str]:
    return [name for text in texts_in(value) for name in _BRACED.findall(text)]


def _where_paths_go(params: Params, runtime: Runtime[Any]) -> list[str]:
    return [
        key for key in params if key in (*runtime.shell_options, *TAKE_PATHS) and key in runtime.options.model_fields
    ]


def mentioned_models(params: Params, models: Collection[str], runtime: Runtime[Any]) -> Iterator[tuple[str, str, str]]:
    """Yields each option that asks for a file, the word in its braces, and the entry that the word stands for."""
    standing_for = aliases(params, models, runtime)
    for option in _where_paths_go(params, runtime):
        for word in _braced(params[option]):
            if word in standing_for or (word in models and word not in params):
                yield option, word, standing_for.get(word, word)


def unset_files(params: Params, models: Collection[str], runtime: Runtime[Any]) -> Iterator[tuple[str, str]]:
    """Yields each option that has a placeholder such as {model}, which nothing gives a file."""
    for option in _where_paths_go(params, runtime):
        for word in _braced(params[option]):
            if word in runtime.file_options and params.get(word) is None and word not in models:
                yield option, word


def doubts(written: Params, cell: Cell, models: Collection[str], runtime: Runtime[Any]) -> Iterator[str]:
    """Describes each {name} that looks as if it were meant for a file, but gives none. Any may be meant as text."""
    params, pushed = cell.params, set(cell.models(runtime.file_options).values())
    with_paths = _where_paths_go(params, runtime)
    asked = {word for key in with_paths for text in texts_in(written[key]) for word in placeholders(text)}
    for word in sorted(asked - cell.inputs.keys() - runtime.file_options):
        value = params.get(word)
        if word in params and word in models and word not in pushed:
            yield f"{{{word}}} is the suite's own value, so model {word} is not pushed; rename one of the two"
        elif isinstance(value, str) and value in models and value not in pushed:
            yield f"{{{word}}} is only the text '{value}'; to push that model and get its path, write \"{{{value}}}\""
        elif word not in params and (close := difflib.get_close_matches(word.lower(), models, 1, 0.8)):
            yield f"{{{word}}} names no model, so it stays as it is; did you mean {{{close[0]}}}?"
    in_commands = {word for key in runtime.shell_options for word in _braced(params.get(key))}
    for key, value in params.items():
        is_used = key in runtime.options.model_fields or key in in_commands
        if is_used and key not in (*with_paths, *cell.inputs, "metrics", "output"):
            for word in (word for word in _braced(value) if word in models):
                yield f"{{{word}}} in `{key}` stays as it is: only `run`, `args`, `env` and `extras` get a model's path"
