"""Ctrl-C, SIGTERM and a closed terminal all cancel, once. Clean-up is never interrupted."""

import signal


class Interrupted(BaseException):
    """Not KeyboardInterrupt, which typer would answer with an exit status of its own."""


class _State:
    arrived = False
    deferred = False


def _handle(*_: object) -> None:
    first, _State.arrived = not _State.arrived, True
    if first and not _State.deferred:
        raise Interrupted


def install() -> None:
    signal.signal(signal.SIGINT, _handle)
    signal.signal(signal.SIGTERM, _handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _handle)


def defer() -> None:
    """From now on an interrupt raises nothing: the caller polls `arrived`."""
    _State.deferred = True


def arrived() -> bool:
    return _State.arrived
