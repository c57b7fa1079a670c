"""What each of Phonerack's programs does first."""

import atexit
import gc


def collect_less_often() -> None:
    """Libraries make hundreds of thousands of objects that last, and collecting among them slows start and exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
