"""Webhook deliveries."""

import hmac
import json
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode, urlsplit

from tests.support.github.shapes import ENTERPRISE_VERSION, REPOSITORY_ID

HOOK_ID = 480_112_233
ONLY_FOR_APPS = ("merge_group", "check_run", "check_suite")


def signature(secret, body, algorithm="sha256"):
    return f"{algorithm}={hmac.new(secret.encode(), body, algorithm).hexdigest()}"


@dataclass(eq=False)
class Delivery:
    id: str
    event: str
    action: str | None
    payload: dict = field(repr=False)
    body: bytes = field(repr=False)
    headers: dict = field(repr=False)
    status: int | None = None  # of the answer to the latest attempt


@dataclass
class Hook:
    url: str
    secret: str | None
    form: bool
    enterprise: bool
    of_app: bool

    def prepare(self, event, payload):
        text = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
        body = (urlencode({"payload": text}) if self.form else text).encode()
        guid = str(uuid.uuid4())
        headers = {
            "Accept": "*/*",
            "Content-Type": "application/x-www-form-urlencoded" if self.form else "application/json",
            "User-Agent": "GitHub-Hookshot/5e1f0c7",
            "X-GitHub-Delivery": guid,
            "X-GitHub-Event": event,
            "X-GitHub-Hook-ID": str(HOOK_ID),
            "X-GitHub-Hook-Installation-Target-ID": str(REPOSITORY_ID),
            "X-GitHub-Hook-Installation-Target-Type": "repository",
        }
        if self.secret:
            headers["X-Hub-Signature"] = signature(self.secret, body, "sha1")
            headers["X-Hub-Signature-256"] = signature(self.secret, body)
        if self.enterprise:
            headers["X-GitHub-Enterprise-Host"] = "127.0.0.1"
            headers["X-GitHub-Enterprise-Version"] = ENTERPRISE_VERSION
        return Delivery(guid, event, payload.get("action"), payload, body, headers)

    def send(self, delivery):
        """One attempt, in real time, and with no redirect followed."""
        url = urlsplit(self.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        try:
            with closing(HTTPConnection(url.netloc, timeout=30 if self.enterprise else 10)) as connection:
                connection.request("POST", target, delivery.body, delivery.headers)
                with connection.getresponse() as answer:
                    answer.read()
                    delivery.status = answer.status
        except (OSError, HTTPException):
            delivery.status = None
        return delivery.status
