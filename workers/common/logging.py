"""Sets up logging for the coordinator and workers: JSON lines, or plain text on a terminal."""

import logging
from datetime import UTC, datetime
from typing import Any, TextIO

from pythonjsonlogger.json import JsonFormatter

from workers.common.secret_masking import mask
from workers.common.text import printable

_CHATTY = ("httpx", "httpcore", "alembic", "celery.app.trace", "celery.worker.strategy", "uvicorn.error")
_NAMES = {"levelname": "level", "name": "logger", "exc_info": "traceback"}


class _JsonFormatter(JsonFormatter):
    """Writes a record as a JSON object, with secrets masked. What a call gives as `extra` becomes fields."""

    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        fields = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **log_data}
        fields |= {"level": fields["level"].lower(), "color_message": None, "data": None}
        return {name: mask(one) if isinstance(one, str) else one for name, one in fields.items() if one is not None}


class _TerminalFormatter(_JsonFormatter):
    def serialize_log_record(self, log_data: dict[str, Any]) -> str:
        time, level, _, message = map(log_data.pop, ("time", "level", "logger", "message"))
        details = "".join(f" {name}={value}" for name, value in log_data.items())
        return printable(f"{datetime.fromisoformat(time).astimezone():%T} {level:7} {message}{details}")


def log_to(stream: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    formatter = _TerminalFormatter if stream.isatty() else _JsonFormatter
    handler.setFormatter(formatter(["levelname", "name", "message"], rename_fields=_NAMES))
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
    return handler
