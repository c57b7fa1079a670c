"""Decides which phone a pytest process uses: the one that it was given, or one that it leases."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from pytest_phonerack.selectors import KEYS, NEED_ALL, Terms, as_words, satisfies

if TYPE_CHECKING:
    from pytest_phonerack.leasing import Lease


class PhoneChoice:
    """The phone of one process. It gives one back before it waits for another, so processes cannot deadlock.

    `give_back` ends the fixture that holds the phone, or forgets that the fixture failed.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given = os.environ.get("PHONERACK_PHONE")
        self._wanted: Terms = {}
        self._lease: Lease | None = None
        self._refusals: dict[str, BaseException] = {}  # so that each further test does not wait again
        self.give_back: Callable[[], None] = lambda: None

    def prepare(self, wanted: Terms, is_needed: bool) -> None:
        """Makes way for a test whose markers ask for `wanted`. Skips it if the given phone does not match."""
        self._wanted, lease = wanted, self._lease
        if self._given:
            if wanted and not satisfies(json.loads(self._given), wanted):
                pytest.skip(f"needs a phone with {_in_words(wanted)}")
        elif not lease or (is_needed and not (lease.has_time_left and satisfies(lease.facts, wanted))):
            give_back, self.give_back = self.give_back, lambda: None
            give_back()

    @contextmanager
    def holding(self) -> Iterator[dict[str, Any]]:
        if self._given:
            yield json.loads(self._given)
            return
        if (key := _in_words(self._wanted)) in self._refusals:
            raise self._refusals[key].with_traceback(None)
        try:
            self._lease = lease = self._take()
        except (pytest.fail.Exception, pytest.skip.Exception) as refusal:
            self._refusals[key] = refusal
            raise
        try:
            with lease.aiming_adb():
                yield lease.facts
        finally:
            self._lease = None
            lease.end()

    def _take(self) -> Lease:
        from pytest_phonerack.leasing import Lease, known_phones

        chosen, wanted = self._chosen(), self._wanted
        terms = {**wanted, **chosen}
        if wanted:
            phones = [facts for facts in known_phones() if satisfies(facts, chosen)]
            fitting = [facts["id"] for facts in phones if satisfies(facts, wanted)]
            # With no phone at all, the lease says what is wrong, and the test must not pass for skipped.
            if phones and not fitting:
                pytest.skip(f"no phone has {_in_words(wanted)}" + f" and {_in_words(chosen)}" * bool(chosen))
            if fitting and wanted.keys() & chosen.keys():  # one selector cannot say both
                terms = {"serial": fitting}
        options = [f"--phone={word}" for word in as_words(terms)]
        for name in ("wait", "for"):
            options += [f"--{name}={time}" for time in [self._config.getoption(f"phonerack_{name}")] if time]
        return Lease([*options, f"--reason=pytest in {self._config.rootpath.name}"], self._config)

    def _chosen(self) -> Terms:
        """The phones that the command line allows."""
        terms: dict[str, list[str]] = {}
        for word in self._config.getoption("phonerack_phone"):
            key, value = word.split("=", 1) if "=" in word else ("serial", word)
            if key not in KEYS:
                pytest.fail(f"--phonerack-phone takes the keys {', '.join(KEYS)}, not '{key}'", pytrace=False)
            terms.setdefault(key, []).append(value)
        return terms


def _in_words(terms: Terms) -> str:
    return ", ".join(f"{key} {(' and ' if key in NEED_ALL else ' or ').join(terms[key])}" for key in sorted(terms))
