"""Reads a YAML file into plain data with line numbers, so that every error can point at a line."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from workers.common.errors import UsageError
from workers.common.text import decode_saved, shorten, spell

_MOST_BYTES = 256 << 10
_MOST_VALUES = 50_000
_MOST_CHARACTERS = 2_000_000
_MOST_DEPTH = 20

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "list_type": "a list",
    "string_type": "text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


@dataclass
class Document:
    """A parsed YAML file, with the line number of each key and value."""

    path: Path
    text: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def error_at(self, line: int, message: str) -> UsageError:
        return UsageError(f"{self.path}:{line}: {message}")

    def error(self, location: Location, message: str) -> UsageError:
        """Returns an error that points at the line of `location`, or of its nearest parent that is in the file."""
        wanted, location = location, ()
        for part in wanted:
            if (*location, part) in self.lines:
                location = (*location, part)
            elif part != 0:  # a list of one can be written as its item
                break
        keys = ".".join(part for part in location if isinstance(part, str))
        return self.error_at(self.lines.get(location, 1), f"{keys}: {message}" if keys else message)

    def validate(self, model: type[Model], data: object, locate: Callable[[Location], Location] = tuple) -> Model:
        """Validates `data` as `model`, and raises an error with a line number if it is invalid.

        `locate` turns a location in `data` into a location in this file.
        """
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            unknown = (first["ctx"]["key"],) if first["type"] == "unknown_key" else ()
            raise self.error(locate((*first["loc"], *unknown)), _explain(first)) from None


def _explain(error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    if kind == "missing":
        return f"the key '{error['loc'][-1]}' is missing"
    if kind in _EXPECTED:
        shapes = {type(None): "nothing", list: "a list", dict: "keys and values"}
        found = shapes.get(type(value)) or f"'{shorten(spell(value), 60)}'"
        advice = "; put it in quotes" if kind == "string_type" and isinstance(value, bool | dict) else ""
        return f"expected {_EXPECTED[kind]}, found {found}{advice}"
    if kind in ("too_short", "string_too_short"):
        return "must not be empty"
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")


def read_document(file: Path, shown: Path | None = None) -> Document:
    path = shown or file
    document = Document(path, _read_text(file, path))
    try:
        root = _compose(document.text)
    except MarkedYAMLError as error:
        raise _syntax_error(document, error) from None
    except ReaderError as error:
        line = document.text.count("\n", 0, error.position) + 1
        raise document.error_at(line, f"the control character U+{error.character:04X} is not allowed") from None
    except (ValueError, AssertionError, OverflowError) as error:
        raise UsageError(f"{path}: not valid YAML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested more than {_MOST_DEPTH} levels deep") from None
    if root is None:
        raise document.error_at(1, "the file is empty; it needs 'builds' and 'suites'")
    document.data = _Converter(document).convert(root, ())
    return document


def _compose(text: str) -> Node | None:
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError:
        # YAML allows tabs between values and at the end of a line, but the library does not.
        spaced = re.sub(
            r"(?<=[:,-])[ \t]+|(?<![ \t])[ \t]+(?=$|#)", lambda m: m[0].replace("\t", " "), text, flags=re.M
        )
        root = YAML(typ="safe", pure=True).compose(spaced)
    return root


def _read_text(file: Path, path: Path) -> str:
    try:
        with file.open("rb") as opened:
            raw = opened.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > _MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {_MOST_BYTES >> 10} KiB")
    try:
        return re.sub(r"\r+\n|\r", "\n", decode_saved(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: the file is not UTF-8; save it as UTF-8") from None


def _syntax_error(document: Document, error: MarkedYAMLError) -> UsageError:
    mark = error.problem_mark or error.context_mark
    problem = ", ".join(filter(None, (error.context, error.problem)))
    line = document.text.split("\n")[mark.line]
    if "'\\t'" in problem or re.match(r" *\t", line):
        problem = "a tab is not allowed here; use spaces"
    elif odd := re.search(r"(?m)(^ *|:)[\xa0\u3000]|^ *\w+\uff1a", document.text):
        number = document.text.count("\n", 0, odd.end()) + 1
        return document.error_at(number, f"not valid YAML: type a plain space or colon for U+{ord(odd[0][-1]):04X}")
    elif line.startswith("```"):
        problem = "remove the ``` lines, which are Markdown"
    elif "alias" in problem:
        problem += "; put quotes around a value that starts with *"
    elif "got '{'" in problem or re.search(r":\s+\{\w+\}\S", line):
        problem += "; put quotes around a value that has {braces}"
    elif error.context_mark and error.context_mark.line != mark.line:
        problem += f" (it starts on line {error.context_mark.line + 1})"
    return document.error_at(mark.line + 1, f"not valid YAML: {problem}")


class _Converter:
    """Converts YAML nodes to plain data, recording line numbers and enforcing the size limits."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._count = 0
        self._characters = 0

    def _error(self, node: Node, message: str) -> UsageError:
        return self._document.error_at(node.start_mark.line + 1, message)

    def convert(self, node: Node, at: Location, depth: int = 0) -> Any:
        self._count += 1
        if self._count > _MOST_VALUES:
            raise self._error(node, f"more than {_MOST_VALUES:,} values, counting aliases each time they are used")
        if depth > _MOST_DEPTH:
            raise self._error(node, f"nested more than {_MOST_DEPTH} levels deep, or an alias contains itself")
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", str(node.tag)):
            raise self._error(
                node, f"the tag {node.tag} is not supported; put quotes around a value that starts with !"
            )
        self._document.lines.setdefault(at, node.start_mark.line + 1)
        if isinstance(node, MappingNode):
            return self._mapping(node, at, depth + 1)
        if isinstance(node, SequenceNode):
            return [self.convert(item, (*at, index), depth + 1) for index, item in enumerate(node.value)]
        self._count_text(node)
        if re.search(r"[\0\ud800-\udfff]", node.value):
            raise self._error(node, "NUL and surrogate characters are not allowed")
        return _scalar(str(node.tag).rpartition(":")[2], node.value)

    def _count_text(self, node: Node) -> None:
        self._characters += len(node.value)
        if self._characters > _MOST_CHARACTERS:
            raise self._error(
                node, f"more than {_MOST_CHARACTERS:,} characters, counting aliases each time they are used"
            )

    def _mapping(self, node: MappingNode, at: Location, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].value == "<<"):
            if not isinstance(key, ScalarNode):
                raise self._error(key, "a key must be plain text; put quotes around a value that has {braces}")
            self._count_text(key)
            if key.value == "<<":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise self._error(key, "<< can merge only keys and values")
                    inherited = self.convert(source, at, depth) | inherited
            elif key.value in own:
                first = self._document.lines[*at, key.value]
                raise self._error(key, f"the key '{key.value}' is given twice; the first is on line {first}")
            else:
                self._document.lines.setdefault((*at, key.value), key.start_mark.line + 1)
                own[key.value] = self.convert(value, (*at, key.value), depth)
        return inherited | own


def _scalar(kind: str, text: str) -> object:
    """Converts a scalar, keeping as text any number that would not print back as it was written.

    Values such as `0123` and `1e5` may be a serial or a commit.
    """
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"0|-?[1-9]\d{0,14}", text):
        return int(text)
    if kind == "float" and re.fullmatch(r"-?\d+\.\d+", text) and str(float(text)) == text:
        return float(text)
    return text
