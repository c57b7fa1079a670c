"""Keeps phones' serial numbers out of text that others may read."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from workers.common.secret_masking import HIDDEN
from workers.protocol import PhoneFacts

_SHOWN, _SURELY_ONE = 4, 8


def tail_of(serial: str) -> str:
    """Shortens a serial to its last few characters, enough to tell a few phones apart."""
    return f"…{serial[-min(_SHOWN, len(serial) // 3) or len(serial) :]}"


def serial_hider(phones: Iterable[tuple[str | None, Iterable[str | None]]]) -> Callable[[str], str]:
    """Returns a function that replaces serials in a text with the phone's alias, or else a shortened serial.

    `phones` gives each phone's alias, if it has one, and its serials.
    """
    names: dict[str, str] = {}
    for alias, serials in phones:
        own = [serial for serial in serials if serial and _could_identify(serial)]
        for serial in own:
            name = alias if alias and not any(one in alias for one in own) else f"phone {tail_of(serial)}"
            # Cheap phones share serials.
            names[serial] = name if names.get(serial, name) == name else f"phone {tail_of(serial)}"
    forms = (
        re.escape(serial) if len(serial) >= _SURELY_ONE else rf"(?<![^\W_]){re.escape(serial)}(?![^\W_])"
        for serial in sorted(names, key=len, reverse=True)
    )
    pattern = re.compile("|".join(forms) or "(?!)")
    return cache(lambda text: pattern.sub(lambda match: names[match[0]], text))


def serials_of(facts: PhoneFacts | None, adb_serial: str | None) -> list[str | None]:
    """Lists a phone's identifiers to hide. A HOST:PORT address has no serial and helps find the phone, so it stays."""
    is_address = re.fullmatch(r".+:\d+", adb_serial or "")
    return [*((facts.id, facts.serial) if facts else ()), None if is_address else adb_serial]


def _could_identify(serial: str) -> bool:
    """Whether a serial is worth hiding. Some phones report a word such as "unknown", which messages use too."""
    is_a_word = len(serial) < _SURELY_ONE and serial.isalpha() and serial.islower()
    return len(serial) > _SHOWN and not is_a_word and serial != HIDDEN
