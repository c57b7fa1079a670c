"""What one request adds to the server's peak memory, for every route that takes a body. Linux only.

Each body goes to a new server. One that is refused for its density is sent again with more and more spaces after it,
until it is let in, since the costliest request is one that is just within the limits.
"""

import argparse
import hmac
import itertools
import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.bodies import FREE, bodies, largest_config, largest_reports
from benchmarks.targets import conclude
from orchestrator.store.tables import now
from orchestrator.store.trigger_tables import RegisteredProject
from orchestrator.web.body_limits import MOST_JSON_BYTES
from orchestrator.web.pages.layout import MOST_FORM_BYTES
from orchestrator.web.projects import MOST_DELIVERY_BYTES
from tests.support.coordinator import OWNER, TWO_CELLS, open_coordinator
from tests.support.projects import Project

_SECRET = "a-secret-for-the-webhook"
_LARGEST = (5, 1000)
_JSON = {"Content-Type": "application/json"}
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.coordinator"])


def _serve(folder: str, config: str, pipe) -> None:
    """A coordinator with a project, and a run whose job is claimed."""
    os.environ["PHONERACK_HOME"] = f"{folder}/home"
    (project := Project(Path(folder, "project"))).commit({"tool.sh": "true"})
    with open_coordinator(project) as coordinator:
        coordinator.submit()
        coordinator.take()
        for suites in _LARGEST:  # the build of these submissions holds their config
            coordinator.service.blobs.add([largest_config(suites).encode()])
        with coordinator.database.writing() as session:
            secrets = coordinator.database.vault.encrypt(
                {"forge_token": "t", "webhook_secret": _SECRET, "digest_url": None}
            )
            settings = {"repo": "http://127.0.0.1/acme/tool", "forge": "github"}  # which is never called
            session.add(
                RegisteredProject(
                    name="p", settings=settings, secrets=secrets, registered_at=now(), scheduled_since=now()
                )
            )
        pipe.send((coordinator.url, coordinator.submission(config).model_dump(mode="json") | {"key": None}))
        pipe.recv()


class Server:
    def __init__(self, pid: int, http: httpx.Client, submission: dict) -> None:
        self._process, self.http, self.submission = Path(f"/proc/{pid}"), http, submission
        (self._process / "clear_refs").write_text("5")  # the peak starts afresh
        self._before = self._peak()

    def _peak(self) -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (self._process / "status").read_text())[0])

    def cost(self, path: str, body: bytes, headers: dict) -> tuple[float, int, int, int]:
        """The share of its allowance that it took, the rise in bytes, its size and the answer's status."""
        status = self.http.post(path, content=body, headers=headers).status_code
        rise = self._peak() - self._before
        return rise / (20 * len(body) + 50e6), rise, len(body), status


@contextmanager
def new_server(config: str = TWO_CELLS) -> Iterator[Server]:
    ours, theirs = _context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        (process := _context.Process(target=_serve, args=(folder, config, theirs))).start()
        try:
            if not ours.poll(120):
                raise TimeoutError("the server did not start")
            url, submission = ours.recv()
            headers = {"Authorization": f"Bearer {OWNER}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=600) as http:
                yield Server(process.pid, http, submission)
        finally:
            process.kill()
            process.join()


def _signed(body: bytes) -> dict:
    return {
        "X-Hub-Signature-256": f"sha256={hmac.new(_SECRET.encode(), body, 'sha256').hexdigest()}",
        "X-GitHub-Event": "pull_request",
    }


def requests(size: int) -> Iterator[tuple[str, str, bytes, dict]]:
    with new_server() as server:
        paths = server.http.get("/api/v1/openapi.json").json()["paths"]
    taking = [path for path, methods in paths.items() if "requestBody" in methods.get("post", {})]
    routes = [re.sub(r"\{\w+\}", "1", path.removeprefix("/api/v1")) for path in taking]
    for body in bodies(server.submission, sorted({*routes, "/points"})):
        yield f"/api/v1{body.route}", body.name, body.text(size), _JSON
    most = MOST_DELIVERY_BYTES - 100
    deliveries = {
        name: FREE[name](most * 9 // 10).encode() for name in ("nested lists", "small objects", "keys", "strings")
    }
    deliveries |= {"percent signs": b"payload=" + b"%" * most, "fields": b"payload=1" + b"&a=1" * (most // 4)}
    for name, delivery in deliveries.items():
        yield "/api/v1/projects/p/webhook", name, delivery, _signed(delivery)
    for path in ("/sign-in", "/alerts/1"):
        yield path, "percent signs", b"token=".ljust(MOST_FORM_BYTES, b"%"), {}


def real_requests() -> Iterator[tuple[str, str, bytes, dict]]:
    """None of these may be refused."""
    for suites in _LARGEST:
        with new_server(largest_config(suites)) as server:
            body = json.dumps(server.submission, separators=(",", ":")).encode()
        for route in ("/runs", "/plans"):
            yield f"/api/v1{route}", f"real: 20,000 cases in {suites:,} suites", body, _JSON
    for route, name, message in largest_reports():
        yield f"/api/v1{route}", f"real: {name}", message.model_dump_json().encode(), _JSON


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=float, default=4, help="the size of a body, before any spaces")
    parser.add_argument("--only", default="", help="a regex, for the route and the body's name")
    options, worst, wrong_answers = parser.parse_args(), [], 0
    print("allowance  rise MB  size MB  status")
    for path, name, body, headers in itertools.chain(real_requests(), requests(int(options.mb * 1e6))):
        if not re.search(options.only, label := f"{path.removeprefix('/api/v1')} {name}"):
            continue
        is_real = name.startswith("real:")
        with new_server() as server:
            costs = [server.cost(path, body, headers)]
            while headers == _JSON and not is_real and costs[-1][-1] == 413 and 1.2 * costs[-1][2] < MOST_JSON_BYTES:
                costs.append(server.cost(path, body.ljust(int(1.2 * costs[-1][2])), headers))
        share, rise, size, status = max(costs)
        print(f"{share:9.0%} {rise / 1e6:8.0f} {size / 1e6:8.1f} {status:7}  {label}", flush=True)
        worst.append((share, label))
        wrong_answers += costs[-1][-1] >= (400 if is_real else 500)
    share, label = max(worst)
    target = f"{len(worst)} bodies took at most {share:.0%} of 20 times their size plus 50 MB ({label})"
    conclude(
        [(target, share <= 1), (f"{wrong_answers} met a server error, or were real and refused", not wrong_answers)]
    )


if __name__ == "__main__":
    main()
