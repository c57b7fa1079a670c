"""Plain HTTP clients for a test's coordinator."""

import html
import re
from contextlib import contextmanager

import httpx

from tests.support.coordinator import OWNER


@contextmanager
def calling(url, token=OWNER):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30) as http:
        yield http


def new_token(coordinator, role, name=None):
    return coordinator.call("POST", "/tokens", {"name": name or role, "role": role})["token"]


@contextmanager
def browser(url, token=None):
    headers = {"Accept": "text/html", "Origin": url}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30, follow_redirects=True) as http:
        if token:
            http.post("/sign-in", data={"token": token}).raise_for_status()
        yield http


def text_of(answer):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text.partition("<main")[2])).split())
