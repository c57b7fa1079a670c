"""HTTP: connections, and which requests go to git and which to the API."""

import base64
import re
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

from tests.support.github.api import APP_PATH, Call, Exchange
from tests.support.github.shapes import BOT

GIT_PATH = re.compile(r"/([^/]+/[^/]+?)(?:\.git)?/(info/refs|git-upload-pack|git-receive-pack)")
HTML, TEXT = {"content-type": "text/html; charset=utf-8"}, {"content-type": "text/plain; charset=utf-8"}
UNAVAILABLE = 503, HTML, b"<!DOCTYPE html>\n<html><body><h1>No server is available.</h1></body></html>\n"
NO_PAGE = 404, HTML, b"<!DOCTYPE html>\n<html><body><h1>Page not found</h1></body></html>\n"


class Server(ThreadingTCPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.site, self.closing = None, False
        self.under_way, self.counting = 0, threading.Lock()
        self._connections, self._errors = set(), []

    @contextmanager
    def serving(self, site):
        self.site = site
        thread = threading.Thread(target=self.serve_forever, args=(0.02,), name="github")
        thread.start()
        try:
            yield
        finally:
            self.closing = True
            self.shutdown()
            thread.join()
            for connection in self._connections.copy():  # which clients may have left open
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self.server_close()  # joins the connections' threads
        if self._errors:
            raise ExceptionGroup("the stand-in for GitHub failed", self._errors)

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(error := sys.exception(), ConnectionError):
            self._errors.append(error)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server.site
        path, _, query = self.path.partition("?")
        body, prefix = self._read_body(), site.api_url.removeprefix(site.url)
        if match := GIT_PATH.fullmatch(path):
            answer = self._git(site, match[1].lower(), match[2], query, body)
        elif path.startswith(f"{prefix}/"):
            answer = self._api(site, path.removeprefix(prefix), query, body)
        else:
            answer = UNAVAILABLE if site.down else NO_PAGE
        if answer is None:
            self.close_connection = True
        else:
            self._reply(*answer)

    do_HEAD = do_POST = do_PATCH = do_PUT = do_DELETE = do_GET

    def version_string(self):
        return "github.com"

    def date_time_string(self, timestamp=None):
        return formatdate(self.server.site.clock(), usegmt=True)

    def log_message(self, *_):
        pass

    def _api(self, site, path, query, body):
        server = self.server
        with server.counting:
            query = dict(parse_qsl(query, keep_blank_values=True))
            call = Call(site.clock(), self.command, path, query, self.headers, body, server.under_way)
            server.under_way += 1
        try:
            time.sleep(site.latency)
            with site.acting(background=True):
                # Assumed: what an App asks for with its JWT is outside its installations' limits.
                is_limited = not APP_PATH.fullmatch(path)
                if is_limited:
                    site.limits.watch(call)
                answer = UNAVAILABLE if site.down else Exchange(site, call).answer()
                call.status = answer[0]
                if is_limited and call.status != 307:  # a redirected write and its repetition are one write
                    site.limits.pace(call)
                site.requests.append(call)
        finally:
            with server.counting:  # before the reply, or the next request of a serial client could overlap this one
                server.under_way -= 1
        return None if call.lost else answer

    def _git(self, site, name, path, query, body):
        with self.server.counting:
            site.git_requests += 1
        while not site.git_gate.wait(0.02):
            if self.server.closing:
                return None
        if site.down:
            return UNAVAILABLE
        readers = [
            token
            for token in list(site.app.grants)
            if (grant := site.app.grant_of(token)) and grant.allows("contents", "read")
        ]
        if not any(map(self._has_token, (site.token, *readers))):
            return 401, TEXT | {"www-authenticate": 'Basic realm="GitHub"'}, b"Invalid username or token.\n"
        if name not in {site.full_name.lower(), *site.former_names} or not site.role(BOT):
            return 404, TEXT, b"Repository not found.\n"
        if "git-receive-pack" in path + query:
            return 403, TEXT, b"Write access to repository not granted.\n"
        return site.git.serve(self.command, path, query, self.headers, body)

    def _has_token(self, token):
        """As the password of any user, or as the user. Assumed: git, unlike the API, takes no bearer token."""
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        try:
            user, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
        except ValueError:
            return False
        as_password, as_user = user and password == token, user == token and password in ("", "x-oauth-basic")
        return scheme.lower() == "basic" and (as_password or as_user)

    def _read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0] or b"0", 16):
            chunks.append(self._read(size + 2)[:-2])
        self._read(2)
        return b"".join(chunks)

    def _read(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionResetError("the client left in the middle of a request")
        return data

    def _reply(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if status != 304:
            self.send_header("content-length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
