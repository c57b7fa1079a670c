"""Where digests go: a real SMTP server, and a webhook that answers as Slack's does. Both are on loopback."""

import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from tests.support.ports import free_port


@contextmanager
def mail_server(**options):
    """While `refusal` is set, it is the answer to every message."""
    inbox = SimpleNamespace(messages=[], recipients=[], refusal=None, port=free_port())

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            if not inbox.refusal:
                inbox.recipients.append(envelope.rcpt_tos)
                inbox.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return inbox.refusal or "250 OK"

    controller = Controller(Handler(), hostname="127.0.0.1", port=inbox.port, ready_timeout=30, **options)
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


@contextmanager
def chat_server():
    """`refusals` are the statuses and headers of the next answers."""
    inbox = SimpleNamespace(messages=[], refusals=[], calls=0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message, inbox.calls = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), inbox.calls + 1
            status, headers = inbox.refusals.pop(0) if inbox.refusals else (200, {})
            if status == 200:
                inbox.messages.append(message)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        inbox.url = f"http://127.0.0.1:{server.server_port}/services/a-secret-path"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield inbox
        finally:
            server.shutdown()
            thread.join()
