"""The fixtures that tests ask for."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, SupportsFloat

import pytest

from pytest_phonerack.choice import PhoneChoice

if TYPE_CHECKING:
    from adbutils import AdbDevice

LEASE = "phonerack_lease"
NAMES = (LEASE, "phone", "phone_facts", "record_metric")
# Each is a name, a value, and the better direction if the test gave one.
METRICS = pytest.StashKey[list[tuple[str, float, str | None]]]()
_CHOICE = pytest.StashKey[PhoneChoice]()
_OF_PHONERACK = ("duration_s", "temperature_c", "error_rate")


def choice_of(config: pytest.Config) -> PhoneChoice:
    if _CHOICE not in config.stash:
        config.stash[_CHOICE] = PhoneChoice(config)
    return config.stash[_CHOICE]


@pytest.fixture(scope="session")
def phonerack_lease(request: pytest.FixtureRequest) -> Iterator[dict[str, Any]]:
    """Holds a phone, and aims `adb` at it. It is set up again when a test's marker needs another phone."""
    choice, definition = choice_of(request.config), request._fixturedef  # type: ignore[attr-defined]
    # This also tears down each fixture that depends on the phone, whatever its scope.
    choice.give_back = lambda: definition.finish(request)
    with choice.holding() as facts:
        yield facts


@pytest.fixture(scope="session")
def phone(phonerack_lease: dict[str, Any]) -> AdbDevice:
    """The phone, as an adbutils device."""
    import adbutils

    host, port = os.environ.get("ANDROID_ADB_SERVER_HOST"), int(os.environ.get("ANDROID_ADB_SERVER_PORT", 0))
    return adbutils.AdbClient(host or "", port).device(os.environ.get("ANDROID_SERIAL"))


@pytest.fixture(scope="session")
def phone_facts(phonerack_lease: dict[str, Any]) -> dict[str, Any]:
    """What Phonerack knows of the phone, such as its alias, soc, model, gpu, features and tags."""
    return phonerack_lease


@pytest.fixture
def record_metric(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Records a figure of this test: record_metric(name, value, better="higher" or "lower")."""

    def record(name: str, value: SupportsFloat, better: str | None = None) -> None:
        __tracebackhide__ = True
        if name in _OF_PHONERACK or not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise ValueError(f"{name!r} cannot name a metric: it is reserved, or is not one word")
        if not math.isfinite(number := float(value)):
            raise ValueError(f"{name} must be a finite number, not {number}")
        if better not in (None, "higher", "lower"):
            raise ValueError(f"better must be 'higher' or 'lower', not {better!r}")
        request.node.stash.setdefault(METRICS, []).append((name, number, better))
        request.node.user_properties.append((name, number))

    return record
