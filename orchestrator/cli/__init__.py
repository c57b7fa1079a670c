"""The `phonerack` command. `main` turns every error into a message and an exit status."""

import io
import sys
import traceback

from orchestrator.cli.support import interrupts
from orchestrator.config.home import leave_homes
from workers.common.errors import Cancelled, PhonerackError, UsageError
from workers.common.text import printable

_USAGE, _INCONCLUSIVE = 2, 3


def main() -> None:
    interrupts.install()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from orchestrator.cli.app import app

        app(prog_name="phonerack")
    except (interrupts.Interrupted, Cancelled):
        _leave("cancelled", _INCONCLUSIVE)
    except (PhonerackError, OSError) as error:
        _leave(str(error), _USAGE if isinstance(error, UsageError) else _INCONCLUSIVE)
    except Exception:
        # Python exits with 1 on an uncaught exception, which would read as a failed run.
        traceback.print_exc()
        _leave("this is a fault in Phonerack; please report it", _INCONCLUSIVE)
    finally:
        leave_homes()


def _leave(message: str, status: int) -> None:
    print(f"phonerack: {printable(message)}", file=sys.stderr)
    sys.exit(status)
