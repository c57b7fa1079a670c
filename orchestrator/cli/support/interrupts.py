"""Signal handling: Ctrl-C, SIGTERM and SIGHUP all cancel the command.

Only the first signal raises, so clean-up is never interrupted.
"""

import os
import signal
import sys
import threading


class Interrupted(BaseException):
    """Raised in the main thread when a signal cancels the command.

    It is not a KeyboardInterrupt, because typer would catch that and choose its own exit status.
    """


class _State:
    arrived = False
    deferred = False


def _handle(*_: object) -> None:
    first, _State.arrived = not _State.arrived, True
    if first and not _State.deferred:
        raise Interrupted


def _raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Sends the interrupt again if Python dropped it in a finaliser, as can happen during an import."""
    if isinstance(unraisable.exc_value, Interrupted):
        _State.arrived = False
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)


def install() -> None:
    sys.unraisablehook = _raise_again
    signal.signal(signal.SIGINT, _handle)
    signal.signal(signal.SIGTERM, _handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _handle)


def defer() -> None:
    """Stops interrupts from raising. The caller must poll `arrived` instead."""
    _State.deferred = True


def resume() -> None:
    """Undoes `defer`, and raises for an interrupt that came meanwhile."""
    _State.deferred = False
    if _State.arrived:
        raise Interrupted


def arrived() -> bool:
    return _State.arrived
