"""Reads a request's body within limits on its size and on the memory that it takes once parsed.

A size limit is not enough: `[{},{},...]` grows a hundredfold as models, and six hundredfold as validation errors. So
each body has a memory budget. Its text is charged before parsing, and each model, list and dict as it is created.
"""

import sys
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, from_json
from starlette.types import Message

from orchestrator.planning.submission import SuiteRequest
from workers.protocol import CasePlan

MOST_JSON_BYTES = 64 << 20
_BUDGET_BYTES, _BUDGET_PER_BYTE = 30_000_000, 18
# The memory that CPython needs for each kind of value, in bytes.
_OBJECT, _LIST, _VALUE, _STRING, _INSTANCE = 130, 90, 40, 100, 64
_DEFAULT, _DEFAULT_MODEL, _UNKNOWN_KEY = 100, 700, 3000
# Text is copied on its way to the database. One wide character widens a whole string, and DEL is stored as an escape.
_SHORT_TEXT, _TEXT_COPIES, _WIDE_TEXT_COPIES, _DEL = 32, 7, 13, 40
# Free-form JSON, such as `params`, is copied for each row that holds it.
_FREE_FORM_COPIES = 6
# The extra bytes that planning allocates for each instance of these models.
_PLANNED: dict[type[BaseModel], int] = {SuiteRequest: 8000, CasePlan: 1000}
_SLICE = 256 << 10
_QUICK_BYTES = 16 << 10  # a body this small parses faster than a switch to another thread
_NOT_SCHEMAS = ("metadata", "serialization", "default")


class _Budget:
    def __init__(self, body: bytes) -> None:
        self._left = _BUDGET_BYTES + (_BUDGET_PER_BYTE - 1) * len(body)

    def charge(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            limit = f"{_BUDGET_BYTES // 10**6} MB plus {_BUDGET_PER_BYTE} times its size"
            raise HTTPException(413, f"the body has too many values: once parsed, it may take at most {limit}")


_budget: ContextVar[_Budget] = ContextVar("budget")


def _charge_text(body: bytes, budget: _Budget) -> None:
    """Charges the budget for the estimated memory of the parsed JSON, without parsing it."""
    copies = _TEXT_COPIES if body.isascii() and b"\\u" not in body else _WIDE_TEXT_COPIES
    budget.charge(_DEL * body.count(b"\x7f"))
    # With these escapes gone, every quote opens or closes a string.
    plain, in_string = body.replace(b"\\\\", b"__").replace(b'\\"', b"__"), 0
    for start in range(0, len(plain), _SLICE):
        pieces = plain[start : start + _SLICE].split(b'"')
        syntax, strings = b"".join(pieces[in_string::2]), pieces[1 - in_string :: 2]
        in_string = (in_string + len(pieces) - 1) % 2
        budget.charge(_OBJECT * syntax.count(b"{") + _LIST * syntax.count(b"[") + _VALUE * syntax.count(b","))
        budget.charge(_STRING * len(set(strings)))  # the parser shares equal ones
        budget.charge(copies * sum(size for size in map(len, strings) if size > _SHORT_TEXT))


def _charge_container(copies: int, value: object) -> object:
    _budget.get().charge(copies * sys.getsizeof(value))
    return value


def _model_charger(model: type[BaseModel]) -> core_schema.NoInfoValidatorFunction:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    own = _INSTANCE + sys.getsizeof(dict.fromkeys(list(fields))) + sys.getsizeof(set(fields)) + _PLANNED.get(model, 0)
    defaults = {
        name: _DEFAULT_MODEL if isinstance(field.default, BaseModel) else _DEFAULT for name, field in fields.items()
    }
    # Each unknown key can become a validation error, unless the model ignores them.
    unknown = _UNKNOWN_KEY if model.model_config.get("extra", "ignore") != "ignore" else 0

    def charge(value: object) -> object:
        if isinstance(value, dict):
            absent = defaults.keys() - value
            extra = len(value) + len(absent) - len(defaults)
            _budget.get().charge(own + sum(map(defaults.__getitem__, absent)) + unknown * extra)
        return value

    return charge


def _charging(schema: Any, copies: int = 1) -> Any:
    """Copies a pydantic schema so that it charges the budget, and stops at a container's first invalid item."""
    if isinstance(schema, list | tuple):
        return type(schema)(_charging(part, copies) for part in schema)
    if not isinstance(schema, dict):
        return schema
    # A mapping of fields may have one that is called `type`.
    kind = schema.get("type") if isinstance(schema.get("type"), str) else None
    if kind == "tagged-union" and {"list", "dict"} <= schema["choices"].keys():  # pydantic's JsonValue
        copies = _FREE_FORM_COPIES
    copy: Any = {key: part if kind and key in _NOT_SCHEMAS else _charging(part, copies) for key, part in schema.items()}
    if kind in ("list", "dict", "set", "frozenset", "tuple"):
        ref = copy.pop("ref", None)
        return core_schema.no_info_before_validator_function(
            partial(_charge_container, copies), copy | {"fail_fast": True}, ref=ref
        )
    if kind == "model":
        ref = copy.pop("ref", None)
        return core_schema.no_info_before_validator_function(_model_charger(copy["cls"]), copy, ref=ref)
    return copy


@cache
def _validator(kind: Any) -> SchemaValidator:
    # Left to itself, pydantic would use each model's own validator in place of the copy.
    return SchemaValidator(_charging(TypeAdapter(kind).core_schema), _use_prebuilt=False)


def parse_body(body: bytes, kind: Any) -> Any:
    """Parses and validates a JSON body as the type `kind`, within the memory budget."""
    _budget.set(budget := _Budget(body))
    if len(body) > _QUICK_BYTES:
        _charge_text(body, budget)
    try:
        parsed = from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise RequestValidationError([{"loc": ("body",), "msg": f"not valid JSON: {error}"}]) from None
    try:
        return _validator(kind).validate_python(parsed)
    except ValidationError as invalid:
        first = invalid.errors(include_url=False, include_context=False, include_input=False)[0]
        raise RequestValidationError([{"loc": ("body", *first["loc"]), "msg": first["msg"]}]) from None


class LimitedRequest(Request):
    """A request that raises a 413 once its body exceeds `most_bytes`."""

    def __init__(self, request: Request, most_bytes: int) -> None:
        limit = f"{most_bytes >> 20:,} MiB" if most_bytes >> 20 else f"{most_bytes >> 10} KiB"
        too_large, received = HTTPException(413, f"the body is larger than the limit of {limit}"), 0
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise too_large

        async def receive() -> Message:
            nonlocal received
            message = await request.receive()
            if (received := received + len(message.get("body", b""))) > most_bytes:
                raise too_large
            return message

        super().__init__(request.scope, receive)

    async def body(self) -> bytes:
        """Reads the body into one buffer. Starlette keeps a list of chunks, which a sender can make one byte each."""
        if not hasattr(self, "_body"):
            whole = bytearray()
            async for piece in self.stream():
                whole += piece
            self._body = bytes(whole)
        return self._body

    async def parse(self, kind: Any) -> None:
        """Parses the body and caches the model, so that FastAPI does not parse it again."""
        if body := await self.body():
            is_quick = len(body) <= _QUICK_BYTES
            self._json = parse_body(body, kind) if is_quick else await run_in_threadpool(parse_body, body, kind)
