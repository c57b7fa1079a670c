"""What the benchmarks share."""

import sys
from collections.abc import Sequence

from tests.support import adbd


def require_adbd() -> None:
    if not adbd.available():
        sys.exit("This needs x86-64 Debian 12 with bubblewrap and iproute2, and tests/support/get-adbd.sh.")


def conclude(results: Sequence[tuple[str, bool]]) -> None:
    for text, met in results:
        print("met   " if met else "MISSED", text)
    sys.exit(not all(met for _, met in results))
