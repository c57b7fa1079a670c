"""The runtime for llama.cpp's `llama-server`."""

import json
import textwrap
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from pydantic import Field

from workers.runtimes import (
    PORT_VARIABLE,
    BrokenOff,
    Case,
    CodeError,
    Connect,
    LabError,
    Log,
    Output,
    Place,
    Reading,
    ServerRuntime,
    Usage,
    evidence_in,
)
from workers.runtimes.built_in.llama_completion import CASE, CompletionOptions
from workers.runtimes.built_in.llama_options import NO_FITTING, load_logging

_POLL_S = 0.2
_MOST_REPLY = 32 << 20


class ServerOptions(CompletionOptions):
    resident: bool = Field(True, description="In a comparison, both sides stay loaded and take turns.")


class LlamaServer(ServerRuntime[CompletionOptions]):
    """Requests one streamed completion from `llama-server`, which also gives the time to the first token."""

    options = ServerOptions
    programs = ("llama-server", "server")

    def cases(self, options: CompletionOptions) -> list[Case]:
        return [Case(CASE, {"ttft_ms": "lower", "decode_tps": "higher"}, params={"resident": None})]

    def backend(self, options: CompletionOptions) -> str | None:
        return options.backend

    def command(self, options: CompletionOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        command = options.command(program, place, usage, "-c", options.context, "-np", 1, *load_logging(usage))
        return f"{NO_FITTING}{command} --host 127.0.0.1 --port ${PORT_VARIABLE}"

    def curl_arguments(self, options: CompletionOptions, address: str) -> list[str]:
        return [f"{address}/completion", "--data", _question(options)]

    def ask(self, options: CompletionOptions, connect: Connect) -> str:
        while not _is_ready(connect):
            time.sleep(_POLL_S)
        try:
            with _request(connect, "POST", "/completion", _question(options)) as (response, sent):
                if response.status != HTTPStatus.OK:
                    raise CodeError(f"answered {response.status}: {_excerpt(response.read(2000))}")
                return json.dumps(_gather(response, sent))
        except (OSError, HTTPException) as error:
            raise BrokenOff(f"broke off its answer: {error}") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise CodeError(f"answered what cannot be read: {error}") from error

    def read(self, options: CompletionOptions, output: Output) -> Reading:
        reply = json.loads(output.stdout or "{}")
        names = {"ttft_ms": "ttft_ms", "prompt_per_second": "prefill_tps", "predicted_per_second": "decode_tps"}
        metrics = {name: float(reply[key]) for key, name in names.items() if isinstance(reply.get(key), int | float)}
        text = reply.get("text", "").encode(errors="backslashreplace").decode()
        return Reading({CASE: metrics}, text, generated=True, **evidence_in(Log.of(output.stderr)))


def _excerpt(body: bytes) -> str:
    return textwrap.shorten(body.decode(errors="replace"), 300)


def _question(options: CompletionOptions) -> str:
    """The JSON body of the completion request."""
    settings = {"n_predict": options.tokens, "seed": options.seed, "temperature": 0, "cache_prompt": False}
    return json.dumps({"prompt": options.prompt, **settings, "stream": True})


@contextmanager
def _request(connect: Connect, method: str, path: str, body: str = "") -> Iterator[tuple[HTTPResponse, float]]:
    """Send a request, and yield the response and the time of sending.

    That time is taken after the adb stream opens, so that connecting does not count as the server's latency.
    """
    with connect() as stream, closing(HTTPConnection("127.0.0.1")) as http:
        http.sock, sent = stream.dup(), time.monotonic()
        http.request(method, path, body or None, {"Content-Type": "application/json"})
        with http.getresponse() as response:
            yield response, sent


def _is_ready(connect: Connect) -> bool:
    with suppress(LabError, OSError, HTTPException), _request(connect, "GET", "/health") as (response, _):
        return response.status != HTTPStatus.SERVICE_UNAVAILABLE
    return False


def _gather(response: HTTPResponse, sent: float) -> dict[str, Any]:
    """Read the server-sent events of a completion, and return its timings and text."""
    pieces: list[str] = []
    reply: dict[str, Any] = {}
    left = _MOST_REPLY
    while line := response.readline(left):
        if (left := left - len(line)) <= 0:
            raise CodeError(f"answered more than {_MOST_REPLY >> 20} MiB")
        if not line.endswith(b"\n"):
            break
        kind, _, data = line.partition(b":")
        event = json.loads(data.decode(errors="replace")) if kind in (b"data", b"error") else {}
        if kind == b"error" or "error" in event:
            raise CodeError(f"answered with an error: {_excerpt(data)}")
        if event.get("content") or event.get("tokens"):
            reply.setdefault("ttft_ms", 1000 * (time.monotonic() - sent))
            pieces.append(event.get("content") or "")
        if event.get("stop"):
            return {**event.get("timings", {}), **reply, "text": "".join(pieces)}
    raise BrokenOff("broke off its answer")
