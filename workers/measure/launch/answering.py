"""One launch of a program that answers a dataset's prompts, with a time limit for each and a bounded log."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.common.errors import CodeError
from workers.common.text import decode
from workers.device.adb_device import ROOT, Transcript, removing
from workers.device.launching import LaunchResult, Remote
from workers.measure.context import JobContext
from workers.measure.launch.launcher import LaunchUnderWay
from workers.measure.launch.server_request import ServerRequest, free_port
from workers.runtimes import PORT_VARIABLE, Connect, DatasetProgram, DatasetServer, Options
from workers.runtimes.datasets import PROMPTS_VARIABLE
from workers.runtimes.registry import load_runtime

_PROMPTS = f"{ROOT}/models/prompts"
_LONGEST_ANSWER = 100_000
# What a log says until the first answer shows where the model runs, and its end why the program failed.
_LONGEST_START, _LOG_END = 2 << 20, 64 << 10
_LEFT_OUT = b"\n[lines were left out here]\n"
_MOST_READINGS = 1000


class AnsweringLaunch:
    """Runs the launch `made` on `count` prompts, and passes each answer to `keep`.

    Afterwards, `answered` counts the answers. If it `miscounted`, the program skipped a prompt or answered one twice.
    `ran_out_of_time` says that the budget ended the launch.
    """

    def __init__(
        self, context: JobContext, made: LaunchUnderWay, prompts: Iterable[str], count: int, keep: Callable[[str], None]
    ) -> None:
        self._context = context
        self._runtime = load_runtime(context.order.runtime)
        self._made = made
        self._prompts = prompts
        self._count = count
        self._keep = keep
        self._remote = Remote()
        self._starts: list[int] = []
        self._log = bytearray()
        self.answered = 0
        self.miscounted = False
        self.ran_out_of_time = False

    @property
    def answered_all(self) -> bool:
        return self.answered == self._count

    @property
    def in_step(self) -> bool:
        """Whether each answer is known to be its own prompt's. Of a program, only the count at its end shows that."""
        has_ended = self._made.ended.exit_code == 0 and not self.miscounted
        return has_ended or isinstance(self._runtime, DatasetServer)

    def so_far(self) -> LaunchResult:
        """The log of the launch, even if it was cut off."""
        if self._made.ended.marker:
            return self._made.ended
        printed, marker = self._remote.transcript, self._made.planned.marker
        if isinstance(self._runtime, DatasetServer):
            return LaunchResult("", decode(bytes(printed.stdout + printed.stderr)), None, None, 0, marker)
        return LaunchResult(decode(bytes(self._log)), decode(bytes(printed.stderr)), None, None, 0, marker)

    def run(self) -> None:
        self._remote.stdin.close()
        if isinstance(self._runtime, DatasetServer):
            self._run_server()
        else:
            assert isinstance(self._runtime, DatasetProgram)
            self._run_program(self._runtime)

    def _take(self, answer: str) -> None:
        if self.answered_all:
            self.miscounted = True
            raise CodeError(f"gave more answers than the {self._count:,} prompts")
        self._keep(decode(answer[:_LONGEST_ANSWER].encode(errors="backslashreplace")))
        self.answered += 1
        self._remote.turn = self.answered  # this restarts the time limit

    def _must_stop(self, *logs: bytearray) -> bool:
        """Keeps the logs and sensor readings small, and says whether the budget has run out."""
        if self.answered and not self._starts:  # with a margin, since stderr may lag behind the answer
            self._starts = [min(len(log) + _LOG_END, _LONGEST_START) for log in logs]
        for log, start in zip(logs, self._starts or [_LONGEST_START] * len(logs), strict=True):
            if len(log) > start + 2 * _LOG_END:
                log[start:-_LOG_END] = _LEFT_OUT
        if len(trace := self._made.recorder.trace) > _MOST_READINGS:
            pairs = zip(trace[1:_MOST_READINGS:2], trace[2:_MOST_READINGS:2], strict=False)
            trace[1 : _MOST_READINGS - 1] = [max(pair, key=lambda one: one.temperature_c or 0) for pair in pairs]
        self.ran_out_of_time |= not self._context.budget.left_s and self.answered < self._count
        return self.ran_out_of_time

    def ask(self, options: Options, connect: Connect) -> str:
        """The work of a `ServerRequest`'s thread."""
        assert isinstance(self._runtime, DatasetServer)
        for answer in self._runtime.answers(options, self._prompts, connect):
            self._take(answer)
        return ""

    def _run_server(self) -> None:
        made, phone = self._made, self._context.phone
        with ServerRequest(phone, self, made.setup.options, free_port(phone)) as talk:
            made.planned.add_env(**{PORT_VARIABLE: str(talk.port)})
            ended = made.planned.run(
                lambda printed: self._must_stop(printed.stdout, printed.stderr) or talk.is_done(printed), self._remote
            )
        stopped = ended.stopped or (None if self.ran_out_of_time else talk.mishap(ended))
        made.ended = replace(ended, stdout="", stderr=ended.stdout + ended.stderr, stopped=stopped)
        made.unanswered = None if self.ran_out_of_time else talk.error

    def _run_program(self, runtime: DatasetProgram[Any]) -> None:
        made, phone, options = self._made, self._context.phone, self._made.setup.options
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as file:
            file.writelines(runtime.entry(options, prompt) for prompt in self._prompts)
            file.flush()
            phone.push(Path(file.name), _PROMPTS)
        answer_in, log = runtime.answer_reader(options), self._log

        def take_lines(lines: bytearray) -> None:
            for line in lines.removesuffix(b"\n").split(b"\n") if lines and not made.unanswered else ():
                try:
                    if (answer := answer_in(text := decode(bytes(line.removesuffix(b"\r"))))) is not None:
                        self._take(answer)
                    elif runtime.is_log(options, text):
                        log.extend(line + b"\n")
                except CodeError as error:
                    made.unanswered = error
                    return

        def is_done(printed: Transcript) -> bool:
            end = printed.stdout.rfind(b"\n") + 1
            take_lines(printed.stdout[:end])
            del printed.stdout[:end]
            return self._must_stop(log, printed.stderr) or bool(made.unanswered)

        made.planned.add_env(**{PROMPTS_VARIABLE: _PROMPTS})
        ended = made.planned.run(is_done, self._remote)
        if ended.exit_code == 0:  # otherwise a last line without its end may be half an answer
            take_lines(self._remote.transcript.stdout)
            self.miscounted |= not self.answered_all
        made.ended = replace(ended, stdout=decode(bytes(log)))
        phone.ask(removing(_PROMPTS), "removing the prompts")
