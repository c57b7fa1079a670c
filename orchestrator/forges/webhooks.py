"""Checks and parses the webhook deliveries of any forge."""

import hmac
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote_to_bytes

from orchestrator.forges.interface import BadSignature, Delivery
from orchestrator.forges.rest import UNEXPECTED
from workers.common.errors import UsageError

# Limits a payload's memory: each bracket may take 200 bytes once parsed. An event's longest texts hold far fewer.
_MOST_BRACKETS = 250_000


def check_hub_signature(secret: str | None, signature: str, body: bytes) -> None:
    """Raises BadSignature unless `signature` is the right value of an `X-Hub-Signature-256` header."""
    expected = secret and f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
    if not expected or not hmac.compare_digest(expected.encode(), signature.encode()):
        raise BadSignature


@contextmanager
def payload_of(event: str, body: bytes) -> Iterator[Any]:
    """Yields a delivery's parsed body. A fault in it, or a key that the block finds missing, raises UsageError."""
    try:
        yield _parse(unwrapped(body))
    except (*UNEXPECTED, OverflowError) as error:
        raise UsageError(f"this is not the payload of a {event} event") from error


def unwrapped(body: bytes) -> bytes:
    """Returns a delivery's JSON, which may be form-encoded. That is GitHub's default for a new webhook."""
    if not body.startswith(b"payload="):
        return body
    encoded = body.removeprefix(b"payload=").partition(b"&")[0].replace(b"+", b" ")
    # Decode in pieces that split no %-escape, because decoding takes 200 bytes of memory per escape.
    return b"".join(unquote_to_bytes(piece[0]) for piece in re.finditer(rb"(?s).{1,50000}[^%]*", encoded))


def _parse(body: bytes) -> Any:
    if body.count(b"[") + body.count(b"{") > _MOST_BRACKETS:
        raise ValueError("too many values")
    return json.loads(body)


def about_pull_request(number: Any) -> Delivery | None:
    """Returns the delivery for a pull request's number, or None if no pull request can have that number."""
    return Delivery(int(number)) if 0 < int(number) < 2**31 else None
