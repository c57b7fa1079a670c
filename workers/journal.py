"""The logs of the coordinator and of workers: one JSON object a line, or plain lines on a terminal."""

import json
import logging
from datetime import UTC, datetime
from typing import TextIO

from workers.redaction import mask
from workers.text import printable

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}
_CHATTY = ("httpx", "httpcore", "alembic", "celery.app.trace", "celery.worker.strategy", "uvicorn.error")


class _Formatter(logging.Formatter):
    """What a call gives as `extra` becomes fields."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD and value is not None}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        fields = {name: mask(value) if isinstance(value, str) else value for name, value in fields.items()}
        message = mask(record.getMessage())
        if self._as_json:
            head = {"time": time.isoformat(timespec="milliseconds"), "level": level, "logger": record.name}
            return json.dumps(head | {"message": message} | fields, default=str)
        details = "".join(f" {name}={value}" for name, value in fields.items())
        return printable(f"{time.astimezone():%T} {level:7} {message}{details}")


def log_to(stream: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_Formatter(as_json=not stream.isatty()))
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
    return handler
