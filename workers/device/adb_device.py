"""Runs commands and transfers files on one phone, each under a total deadline.

adbutils opens the connections. Its own `shell` and `push` have only an idle timeout, and mistake a dropped link for the
end of the output, so this module reads and writes the shell v2 and sync frames itself.
"""

import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from workers.common.deadline import POLL_S, Deadline
from workers.common.errors import Cancelled, CodeError, DeadlineExceeded, LabError
from workers.common.text import decode, last_lines
from workers.device.adb_server import LINK_ERRORS, AdbServer, frame_request

ROOT = "/data/local/tmp/phonerack"
COMMAND_LIMIT = 60_000  # adb states a request's length in four hex digits
OUTPUT_LIMIT = 32 << 20
NO_SPACE = "No space left on device"  # as the C library words ENOSPC

_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)
# The shell keeps a here-document in a temporary file while it reads it.
_SHELL = f"shell,v2,raw:export TMPDIR={ROOT}; "
_END_OF_STDIN = struct.pack("<BI", _CLOSE_STDIN, 0)
_STDIN_FRAME = 4000  # older adbd reads frames of at most 4 KiB
_SYNC_FRAME = 64 << 10
_FRAMES_PER_WRITE = 16
_STALL_S = 60.0
_FENCED_OFF = "phonerack: fenced off"
_SLOWEST_BYTES_PER_S = 200_000


def removing(file: str) -> str:
    """Returns a command that deletes a file even if another shell races to. toybox's `rm -f` fails if it loses."""
    return f"{{ rm -f {file} || [ ! -e {file} ]; }}"


class OutputFlood(CodeError):
    """A command printed more than the output limit."""

    def __init__(self) -> None:
        super().__init__(f"printed more than {OUTPUT_LIMIT >> 20} MiB")


class LinkLost(LabError):
    """adb's connection to the phone broke."""


class CommandFailed(LabError):
    """One of Phonerack's own commands failed on the phone."""

    def __init__(self, what: str, status: int | None, output: str) -> None:
        super().__init__(f"{what} failed with status {status}: {output}")
        self.is_out_of_space = NO_SPACE in output


class StorageFull(LabError):
    """The phone's storage is full or read-only."""

    def __init__(self, adb_serial: str) -> None:
        super().__init__(f"the storage of {adb_serial} is full or read-only")


class LockLost(LabError):
    """This process's lock on the phone was lost."""

    def __init__(self, adb_serial: str) -> None:
        super().__init__(f"the lock on {adb_serial} was lost")


@dataclass
class Transcript:
    """A command's output and exit code. It is filled as output arrives, so it survives a timeout."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    exit_code: int | None = None


class LiveInput:
    """The stdin of a command that runs on another thread. What is written before it starts is kept for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._unsent = b""

    def say(self, line: str) -> None:
        self._send(_stdin_frame(f"{line}\n".encode()))

    def close(self) -> None:
        self._send(_END_OF_STDIN)

    def attach(self, connection: socket.socket) -> None:
        self._socket = connection
        self._send(b"")

    def _send(self, frame: bytes) -> None:
        with self._lock, suppress(OSError):  # the command's own thread reports a broken link
            self._unsent += frame
            if self._socket:
                unsent, self._unsent = self._unsent, b""
                self._socket.sendall(unsent)


class _Stream:
    def __init__(self, connection: socket.socket, check: Callable[[], None]) -> None:
        connection.settimeout(POLL_S)
        self._socket = connection
        self._check = check

    def feed(self, stdin: bytes | LiveInput) -> None:
        if isinstance(stdin, LiveInput):
            stdin.attach(self._socket)
        else:
            frames = [_stdin_frame(stdin[at : at + _STDIN_FRAME]) for at in range(0, len(stdin), _STDIN_FRAME)]
            self.write(b"".join(frames) + _END_OF_STDIN)

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            self._check()
            try:
                rest = rest[self._socket.send(rest) :]
            except TimeoutError:
                continue

    def read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            self._check()
            try:
                chunk = self._socket.recv(min(count - len(data), 1 << 20))
            except TimeoutError:
                continue
            if not chunk:
                raise EOFError("the connection dropped")
            data += chunk
        return bytes(data)

    def has_input(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def request(self, service: str) -> None:
        self.write(frame_request(service))
        if self.read(4) != b"OKAY":
            raise EOFError(decode(self.read(int(self.read(4), 16))))


class ShellSession:
    """A line-based exchange with a running shell command. Each read or write has its own deadline."""

    def __init__(self, stream: _Stream, deadline: Deadline, blame: Callable[[], AbstractContextManager[None]]) -> None:
        self._stream = stream
        self._deadline = deadline
        self._blame = blame

    def say(self, line: str) -> None:
        self._deadline.restart()
        with self._blame():
            self._stream.write(_stdin_frame(f"{line}\n".encode()))

    def has_news(self) -> bool:
        """Whether the command has printed something or ended, or its link has dropped."""
        return self._stream.has_input()

    def hear(self) -> str:
        """Reads the next line of stdout, or the partial line if the command ends first."""
        self._deadline.restart()
        heard, kind = b"", _STDOUT
        with self._blame():
            while kind != _EXIT and not heard.endswith(b"\n"):
                kind, length = struct.unpack("<BI", self._stream.read(5))
                data = self._stream.read(length)
                heard += data if kind == _STDOUT else b""
        return decode(heard).strip()


def _stdin_frame(data: bytes) -> bytes:
    return struct.pack("<BI", _STDIN, len(data)) + data


class AdbDevice:
    """A client for one phone on an adb server.

    `fence` is a fencing token for the phone's lock: while it names a file on the phone, a shell command starts only if
    that file exists.
    """

    def __init__(
        self, server: AdbServer, adb_serial: str, cancel: threading.Event | None = None, fence: str | None = None
    ) -> None:
        self.server = server
        self.adb_serial = adb_serial
        self.cancel = cancel
        self.fence = fence

    def fenced(self, command: str) -> str:
        return f"[ -e {self.fence} ] || {{ echo {_FENCED_OFF} >&2; exit 1; }}; {command}" if self.fence else command

    def uncancellable(self) -> "AdbDevice":
        """Returns a client for the same phone that ignores cancellation, for clean-up."""
        return AdbDevice(self.server, self.adb_serial, fence=self.fence)

    def deadline(self, seconds: float, what: str) -> Deadline:
        return Deadline(seconds, f"{what} on {self.adb_serial}", self.cancel)

    def pause(self, seconds: float) -> None:
        if (self.cancel or threading.Event()).wait(max(0, seconds)):
            raise Cancelled

    @contextmanager
    def _blaming_the_link(self, what: str) -> Iterator[None]:
        try:
            yield
        except LINK_ERRORS as error:
            cause = str(error).partition("\n")[0] or "the connection dropped"
            raise LinkLost(f"lost {self.adb_serial} while {what}: {cause}") from error

    @contextmanager
    def _open(self, service: str, check: Callable[[], None], what: str) -> Iterator[_Stream]:
        with self._blaming_the_link(what), self.server.request(f"host:transport:{self.adb_serial}") as connection:
            stream = _Stream(connection.conn, check)
            stream.request(service)
            yield stream

    def shell(
        self, command: str, check: Callable[[], None], *, stdin: bytes | LiveInput = b"", into: Transcript | None = None
    ) -> Transcript:
        """Runs a command until it exits. `check` is called repeatedly, and raises to abort."""
        if "\0" in command or len(command.encode(errors="surrogateescape")) > COMMAND_LIMIT:
            raise CodeError(f"a command must have no NUL and at most {COMMAND_LIMIT} bytes")
        transcript = into or Transcript()
        with self._open(f"{_SHELL}{self.fenced(command)}", check, "running a command") as stream:
            stream.feed(stdin)
            while transcript.exit_code is None:
                kind, length = struct.unpack("<BI", stream.read(5))
                if len(transcript.stdout) + len(transcript.stderr) + length > OUTPUT_LIMIT:
                    raise OutputFlood
                data = stream.read(length)
                if kind == _STDOUT:
                    transcript.stdout += data
                elif kind == _STDERR:
                    transcript.stderr += data
                elif kind == _EXIT:
                    transcript.exit_code = data[0]
        if self.fence and transcript.stderr == f"{_FENCED_OFF}\n".encode():
            raise LockLost(self.adb_serial)
        return transcript

    def ask(self, command: str, what: str, seconds: float = 30, stdin: bytes = b"") -> str:
        """Runs one of Phonerack's own commands and returns its stdout. A failure counts as the phone's fault."""
        result = self.shell(command, self.deadline(seconds, what).check, stdin=stdin)
        if result.exit_code != 0:
            cause = last_lines(decode(bytes(result.stderr or result.stdout)), 3)
            raise CommandFailed(f"{what} on {self.adb_serial}", result.exit_code, cause)
        return decode(bytes(result.stdout))

    def script(self, script: str, what: str, seconds: float = 60) -> str:
        """Like `ask`, for a script of any length, run in Phonerack's folder."""
        # The braces make the shell read all of it first, so no command in it can eat the rest.
        body = f"{{\n{script}\n}} </dev/null\n".encode(errors="surrogateescape")
        return self.ask(f"mkdir -p {ROOT} && cd {ROOT} && exec sh", what, seconds, body)

    def sections(self, commands: dict[str, str], what: str, seconds: float = 30) -> dict[str, str]:
        """Runs several commands in one round trip, and returns each one's stdout by name. Ignores their failures."""
        mark = "\n--phonerack--\n"
        script = "".join(f"({command}) 2>/dev/null; printf '{mark}'; " for command in commands.values())
        return dict(zip(commands, self.ask(script, what, seconds).split(mark), strict=False))

    @contextmanager
    def _lasting(self, service: str, check: Callable[[], None], what: str) -> Iterator[socket.socket]:
        """Like `_open`, but errors raised inside the block are not turned into LinkLost."""
        with ExitStack() as stack:
            with self._blaming_the_link(what):
                connection = stack.enter_context(self.server.request(f"host:transport:{self.adb_serial}"))
                _Stream(connection.conn, check).request(service)
            yield connection.conn

    @contextmanager
    def dialogue(self, command: str, what: str, seconds: float = 30) -> Iterator[ShellSession]:
        """Starts a command and yields a session with it.

        The command's stdin closes when the block ends, or sooner if the link or this process dies.
        """
        deadline = self.deadline(seconds, what)
        with self._lasting(f"{_SHELL}trap '' HUP PIPE; {command}", deadline.check, what) as connection:
            yield ShellSession(_Stream(connection, deadline.check), deadline, lambda: self._blaming_the_link(what))

    @contextmanager
    def when_dropped(self, command: str) -> Iterator[None]:
        """Makes the phone run `command` when the block ends, or sooner if the link or this process dies."""
        with self.dialogue(f"echo; read -r _; ({self.fenced(command)}) >/dev/null 2>&1", "arming a clean-up") as guard:
            guard.hear()
            yield

    def connect(self, port: int) -> AbstractContextManager[socket.socket]:
        """Connects to a port on the phone's loopback, like `adb forward` but without opening a port on the host."""
        return self.service(f"tcp:{port}", f"connecting to port {port}")

    @contextmanager
    def service(self, name: str, what: str = "opening a service") -> Iterator[socket.socket]:
        """Opens one of adbd's services, and yields its bare stream, which has no timeout."""
        with self._lasting(name, self.deadline(15, what).check, what) as connection:
            connection.settimeout(None)
            yield connection

    @contextmanager
    def pinging(self, check: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Yields a function that makes one round trip to adbd, which starts no process for it."""
        with self._open("sync:", check, "being pinged") as stream:

            def ping() -> None:
                stream.write(b"STAT" + struct.pack("<I", 1) + b"/")
                stream.read(16)

            yield ping

    def reboot(self) -> None:
        """Reboots the phone through adbd, which works in recovery mode too. The link may drop only much later."""
        with (
            self._open("reboot:", self.deadline(15, "rebooting").check, "rebooting") as stream,
            suppress(EOFError, DeadlineExceeded),
        ):
            stream.read(1)

    def push(self, source: Path, path: str, progress: Callable[[int], None] = lambda _: None) -> None:
        """Stream a file of any size. `progress` is given the length of each piece that was sent."""
        what = f"pushing {path}"
        total = self.deadline(_STALL_S + source.stat().st_size / _SLOWEST_BYTES_PER_S, what)
        stall = self.deadline(_STALL_S, f"part of {what}")
        with self._open("sync:", stall.check, what) as stream:
            header = f"{path},{0o100644}".encode()
            stream.write(b"SEND" + struct.pack("<I", len(header)) + header)
            for frames, content in _data_frames(source):
                if stream.has_input():  # a reply before DONE can only be an error
                    break
                stream.write(frames)
                progress(content)
                stall.restart()
                total.check()
            else:
                stream.write(b"DONE" + struct.pack("<I", int(time.time())))
            answer, length = struct.unpack("<4sI", stream.read(8))
            if answer != b"OKAY":
                raise LabError(f"{self.adb_serial} refused {path}: {decode(stream.read(length))}")


def _data_frames(source: Path) -> Iterator[tuple[memoryview, int]]:
    """Batches of DATA frames, with the bytes of content in each. The file is read straight into one buffer."""
    buffer = memoryview(bytearray(_FRAMES_PER_WRITE * (8 + _SYNC_FRAME)))
    with source.open("rb", buffering=0) as file:
        while True:
            end = content = 0
            for _ in range(_FRAMES_PER_WRITE):
                if not (length := file.readinto(buffer[end + 8 : end + 8 + _SYNC_FRAME])):
                    break
                struct.pack_into("<4sI", buffer, end, b"DATA", length)
                end, content = end + 8 + length, content + length
            if not end:
                return
            yield buffer[:end], content
