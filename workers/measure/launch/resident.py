"""A program that stays loaded on the phone, and does its work once for each turn."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from workers.common.deadline import POLL_S
from workers.common.text import decode
from workers.device.adb_device import AdbDevice
from workers.device.launching import LaunchResult, Remote
from workers.measure.launch.instrumentation import InstrumentedLaunch
from workers.measure.launch.server_request import ServerRequest, free_port
from workers.measure.launch.setup import LaunchSetup
from workers.runtimes import Output
from workers.runtimes.serving import PORT_VARIABLE

_TIME_TO_EXIT_S = 1.0


class Resident:
    """One launch of a resident program. A turn is a request to a server, or else a line on stdin.

    `is_whole` says whether what a turn has printed so far is all of it. `turns` has each turn's output, and `working_s`
    the time that they took, loading included.
    """

    def __init__(
        self, phone: AdbDevice, setup: LaunchSetup, planned: InstrumentedLaunch, is_whole: Callable[[Output], bool]
    ) -> None:
        self._phone = phone
        self._setup = setup
        self._is_whole = is_whole
        self._port = free_port(phone) if setup.server else 0
        planned.add_env(**{PORT_VARIABLE: str(self._port)} if self._port else {})
        self._launch = planned.run
        self._remote, self._news = Remote(), threading.Event()
        self._request: ServerRequest | None = None
        self._read = 0, 0  # how much of stdout and stderr belongs to finished turns
        self._end_at, self._began = math.inf, time.monotonic()
        self.marker = planned.marker
        self.turns: list[Output] = []
        self.working_s = 0.0

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1)
        self._running = self._thread.submit(self._launch, remote=self._remote, is_done=self._is_done)
        self._running.add_done_callback(lambda _: self._news.set())
        return self

    def __exit__(self, *_: object) -> None:
        self._remote.abandoned = True
        self._thread.shutdown()

    def _is_done(self, _: object) -> bool:
        self._news.set()  # the launch asks whenever output has arrived
        return time.monotonic() >= self._end_at

    def _wait_for(self, has_happened: Callable[[], bool]) -> bool:
        """Waits until something has happened, or the program has ended. The launch's time limit bounds this."""
        while True:
            self._news.clear()
            has_ended = self._running.done()
            if has_happened() or has_ended:
                return has_happened()
            self._news.wait(POLL_S)

    def take_turn(self, last: bool = False) -> bool:
        """Has the program do its work once. False if it ended instead, or gave no answer."""
        started, self._remote.turn = time.monotonic(), len(self.turns)
        output = self._ask_the_server() if self._setup.server else self._prompt(last)
        self.working_s += time.monotonic() - started
        if output is not None:
            self._remote.turn = None
            self.turns.append(output)
        return output is not None

    def _ask_the_server(self) -> Output | None:
        assert self._setup.server
        with ServerRequest(self._phone, self._setup.server, self._setup.options, self._port, self._news) as request:
            self._request = request
            is_answered = self._wait_for(lambda: request.is_done(None))
        return Output(request.reply, "") if is_answered and not request.error else None

    def _prompt(self, last: bool) -> Output | None:
        transcript, output, ends = self._remote.transcript, Output("", ""), self._read

        def has_answered() -> bool:
            nonlocal output, ends
            # Only whole lines count, since a number may arrive in two pieces.
            now = transcript.stdout.rfind(b"\n") + 1, transcript.stderr.rfind(b"\n") + 1
            if now != ends:
                ends, (out, err) = now, self._read
                output = Output(
                    decode(bytes(transcript.stdout[out : now[0]])), decode(bytes(transcript.stderr[err : now[1]]))
                )
            return ends != self._read and self._is_whole(output)

        self._remote.stdin.say("")
        if last:  # so that a program which lacks a metric, or does not flush its output, ends instead of waiting
            self._remote.stdin.close()
        if not self._wait_for(has_answered):
            return None
        self._read = ends
        return output

    def end(self) -> tuple[LaunchResult, Exception | None]:
        """Ends the program. Returns how it ended and, for a server, any error from the last request."""
        self._remote.turn = len(self.turns) + 1
        self._remote.stdin.close()
        self._end_at = time.monotonic() + (0 if self._request else _TIME_TO_EXIT_S)
        ended = replace(self._running.result(), duration_s=self.working_s, began=self._began)
        if not (request := self._request):
            return ended, None
        replies = "\n".join(turn.stdout for turn in self.turns)
        stopped = ended.stopped or request.mishap(ended)
        return replace(ended, stdout=replies, stderr=ended.stdout + ended.stderr, stopped=stopped), request.error

    def as_one_turn(self, ended: LaunchResult) -> Output:
        """The output without that of the turns after the first, as a launch of one turn would have printed it."""
        if not self.turns:
            return Output(ended.stdout, ended.stderr)
        if self._request:
            return Output(self.turns[0].stdout, ended.stderr)
        out, err = sum(len(turn.stdout) for turn in self.turns), sum(len(turn.stderr) for turn in self.turns)
        return Output(self.turns[0].stdout + ended.stdout[out:], self.turns[0].stderr + ended.stderr[err:])
