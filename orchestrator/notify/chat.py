"""Sends a nightly digest to a webhook that takes Slack's format."""

import re
from http import HTTPStatus

import httpx

from orchestrator.forges.http import CallThrottle, call, retry_after
from orchestrator.reports.history.nightly_digest import Digest
from workers.common.errors import LabError
from workers.common.text import decode, printable, shorten

_MOST_CHAT = 3_900  # Slack splits a message at 4,000 characters


def _inert(text: str) -> str:
    """Escapes chat markup: Slack's <...>, and the @names, links and Markdown images that similar services read."""
    broken = re.sub(r"@|:(?=//)|\](?=[(\[:])|\bwww(?=\.)", "\\g<0>\u200b", text)
    return broken.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def send_to_chat(url: str, digest: Digest, gate: CallThrottle) -> None:
    message = {"text": digest.text(_MOST_CHAT, _inert), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    with gate.turn(writes=True):
        response = call("POST", httpx.URL(url), {"User-Agent": "Phonerack"}, message)
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise gate.pause(retry_after(response))
    if not response.is_success:
        said = shorten(" ".join(printable(decode(response.content[:400])).split()), 100)
        raise LabError(f"{httpx.URL(url).host} answered {response.status_code}: {said}")
