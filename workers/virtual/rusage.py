"""A script that provides `toybox time -v COMMAND` on a virtual phone. It imports little, as each launch runs it."""

import os
import sys

_SIGPIPE, _SIGXFSZ = 13, 25


def _main(command: list[str]) -> int:
    if not (child := os.fork()):
        import _signal  # type: ignore[import-not-found]  # `signal` takes longer to import than Python to start

        # Python changes these for itself, and the program must not inherit that.
        os.environ.pop("LC_CTYPE", None)
        for number in (_SIGPIPE, _SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execvp(command[0], command)
    _, status, usage = os.wait4(child, 0)
    os.write(2, b"Max RSS (KiB): %d\n" % (usage.ru_maxrss // (1024 if sys.platform == "darwin" else 1)))
    return abs(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
