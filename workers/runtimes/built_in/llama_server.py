"""The runtime for llama.cpp's `llama-server`."""

import json
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, Self

from pydantic import Field, model_validator

from workers.runtimes import (
    PORT_VARIABLE,
    BrokenOff,
    Case,
    CodeError,
    Connect,
    DatasetOptions,
    DatasetServer,
    LabError,
    Log,
    Output,
    Place,
    Reading,
    ServerRuntime,
    TakesDatasets,
    Text,
    Usage,
    evidence_in,
)
from workers.runtimes.built_in.llama_completion import CASE, CompletionOptions
from workers.runtimes.built_in.llama_options import NO_FITTING, LlamaOptions, load_logging

_PROGRAMS = ("llama-server", "server")
_POLL_S = 0.2
_MOST_REPLY = 32 << 20


class ServerOptions(CompletionOptions):
    resident: bool = Field(True, description="In a comparison, both sides stay loaded and take turns.")


class ServerDatasetOptions(LlamaOptions, DatasetOptions):
    tokens: int = Field(64, ge=1, description="The most to generate for one answer.")
    context: int = Field(2048, ge=1, description="The context's size, in tokens.")
    seed: int = Field(1, description="The seed for sampling.")
    chat: bool = Field(True, description="Use the model's chat template. Otherwise it continues the prompt.")
    system: Text | None = Field(None, description="The system message of a chat.")

    @model_validator(mode="after")
    def _system_needs_a_chat(self) -> Self:
        if self.system and not self.chat:
            raise ValueError("system is a message of a chat; without one, put it in quality.template")
        return self

    def request(self, prompt: str) -> tuple[str, str]:
        """The path and the body of the request for one prompt."""
        settings = _greedy(self.tokens, self.seed)
        if not self.chat:
            return "/completion", json.dumps({"prompt": prompt, **settings})
        messages = [
            *[{"role": "system", "content": self.system}] * bool(self.system),
            {"role": "user", "content": prompt},
        ]
        return "/v1/chat/completions", json.dumps({"messages": messages, "max_tokens": self.tokens, **settings})


class AnsweringServer(DatasetServer[ServerDatasetOptions]):
    """Asks `llama-server` each prompt of a dataset, with greedy sampling and nothing kept from the one before."""

    options = ServerDatasetOptions
    programs = _PROGRAMS

    def backend(self, options: ServerDatasetOptions) -> str | None:
        return options.backend

    def command(self, options: ServerDatasetOptions, place: Place) -> str:
        # Without this, recent versions keep every prompt's state, up to 8 GiB.
        no_cache = ["--cache-ram", 0] * Usage(place.help(place.program(*_PROGRAMS))).lists("--cache-ram")
        return _serving(options, place, "-c", options.context, *no_cache)

    def answers(self, options: ServerDatasetOptions, prompts: Iterable[str], connect: Connect) -> Iterator[str]:
        _wait_until_ready(connect)
        for prompt in prompts:
            with _answer_to(connect, *options.request(prompt)) as (reply, _):
                found = json.loads(reply.read(_MOST_REPLY).decode(errors="replace"))
                answer = (found["choices"][0]["message"] if options.chat else found).get("content") or ""
            yield str(answer)

    def curl_arguments(self, options: ServerDatasetOptions, prompt: str, address: str) -> list[str]:
        path, body = options.request(prompt)
        return [address + path, "--data", body]


class LlamaServer(ServerRuntime[CompletionOptions], TakesDatasets):
    """Requests one streamed completion from `llama-server`, which also gives the time to the first token."""

    options = ServerOptions
    programs = _PROGRAMS
    dataset_runtime = AnsweringServer

    def cases(self, options: CompletionOptions) -> list[Case]:
        return [Case(CASE, {"ttft_ms": "lower", "decode_tps": "higher"}, params={"resident": None})]

    def backend(self, options: CompletionOptions) -> str | None:
        return options.backend

    def command(self, options: CompletionOptions, place: Place) -> str:
        return _serving(options, place, "-c", options.context)

    def curl_arguments(self, options: CompletionOptions, address: str) -> list[str]:
        return [f"{address}/completion", "--data", _question(options)]

    def ask(self, options: CompletionOptions, connect: Connect) -> str:
        _wait_until_ready(connect)
        with _answer_to(connect, "/completion", _question(options)) as (response, sent):
            return json.dumps(_gather(response, sent))

    def read(self, options: CompletionOptions, output: Output) -> Reading:
        reply = json.loads(output.stdout or "{}")
        names = {"ttft_ms": "ttft_ms", "prompt_per_second": "prefill_tps", "predicted_per_second": "decode_tps"}
        metrics = {name: float(reply[key]) for key, name in names.items() if isinstance(reply.get(key), int | float)}
        text = reply.get("text", "").encode(errors="backslashreplace").decode()
        return Reading({CASE: metrics}, text, generated=True, **evidence_in(Log.of(output.stderr)))


def _serving(options: LlamaOptions, place: Place, *arguments: object) -> str:
    program = place.program(*_PROGRAMS)
    usage = Usage(place.help(program))
    command = options.command(program, place, usage, *arguments, "-np", 1, *load_logging(usage))
    return f"{NO_FITTING}{command} --host 127.0.0.1 --port ${PORT_VARIABLE}"


def _wait_until_ready(connect: Connect) -> None:
    while not _is_ready(connect):
        time.sleep(_POLL_S)


@contextmanager
def _answer_to(connect: Connect, path: str, body: str) -> Iterator[tuple[HTTPResponse, float]]:
    """Like `_request`, but blames the server for a refusal, and for a response that the block cannot read."""
    try:
        with _request(connect, "POST", path, body) as (response, sent):
            if response.status != HTTPStatus.OK:
                raise CodeError(f"answered {response.status}: {_excerpt(response.read(2000))}")
            yield response, sent
    except (OSError, HTTPException) as error:
        raise BrokenOff(f"broke off its answer: {error}") from error
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise CodeError(f"answered what cannot be read: {error}") from error


def _excerpt(body: bytes) -> str:
    return textwrap.shorten(body.decode(errors="replace"), 300)


def _question(options: CompletionOptions) -> str:
    """The JSON body of the completion request."""
    return json.dumps({"prompt": options.prompt, **_greedy(options.tokens, options.seed), "stream": True})


def _greedy(tokens: int, seed: int) -> dict[str, Any]:
    return {"n_predict": tokens, "seed": seed, "temperature": 0, "cache_prompt": False}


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
