"""The plugin's hooks: its options, its marker, and the choice of a phone before each test."""

from __future__ import annotations

from types import ModuleType

import pytest

from pytest_phonerack import fixtures
from pytest_phonerack.selectors import KEYS, NEED_ALL, Terms

_MARKER = "phonerack"


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("phonerack", "leasing a phone from Phonerack")
    group.addoption(
        "--phonerack-phone",
        action="append",
        default=[],
        metavar="SELECTOR",
        help="Lease only a phone of this name, or with this KEY=VALUE. May be repeated.",
    )
    group.addoption("--phonerack-wait", metavar="TIME", help="The longest wait for a phone, such as 10m.")
    group.addoption("--phonerack-for", metavar="TIME", help="The longest that one lease lasts, such as 2h.")
    # A later plugin's fixture replaces an earlier one's, and a project may have a `phone` in a plugin of its own.
    offered = ModuleType("phonerack_fixtures")
    for name in fixtures.NAMES:
        if not any(hasattr(plugin, name) for plugin in pluginmanager.get_plugins()):
            setattr(offered, name, getattr(fixtures, name))
    pluginmanager.register(offered)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}({', '.join(KEYS)}): the test needs a phone, and one that matches")


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after pytest has skipped what it skips, and before it sets up the fixtures."""
    markers = list(item.iter_markers(_MARKER))
    names = getattr(item, "fixturenames", None)
    is_needed = bool(markers) or fixtures.LEASE in (names or ())
    fixtures.choice_of(item.config).prepare(_terms(markers), is_needed)
    if markers and names is not None and fixtures.LEASE not in names:
        item.fixturenames = [fixtures.LEASE, *names]  # type: ignore[attr-defined]


def _terms(markers: list[pytest.Mark]) -> Terms:
    """Joins a test's markers. Tags and features add up, and for any other key the closest marker counts."""
    terms: dict[str, list[str]] = {}
    for marker in reversed(markers):
        for key, given in [*(("", one) for one in marker.args), *marker.kwargs.items()]:
            if key not in KEYS:
                pytest.fail(f"the {_MARKER} marker takes only {', '.join(KEYS)}, not {key or given!r}", pytrace=False)
            values = list(given) if isinstance(given, list | tuple | set) else [given]
            if not values or not all(value and isinstance(value, str) for value in values):
                pytest.fail(f"{key} of the {_MARKER} marker needs text or a list of it, not {given!r}", pytrace=False)
            terms[key] = sorted({*values, *(terms.get(key, ()) if key in NEED_ALL else ())})
    return terms
