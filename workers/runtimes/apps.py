"""The base class for runtimes whose program is an Android app."""

import re
from collections.abc import Mapping
from shlex import join, quote
from typing import Self

from pydantic import Field, model_validator

from workers.artifacts.apk import Apk
from workers.common.errors import CodeError
from workers.common.patterns import find_all
from workers.common.placeholders import fill
from workers.common.text import spell, suggest
from workers.protocol.expectations import BuildPath, OneOrMore, Pattern, Text
from workers.runtimes.interface import Output, Package, Place, Runtime, ToolError
from workers.runtimes.own_metrics import OwnMetrics

_CRASHES = ("FATAL EXCEPTION", "Fatal signal ")
_EXTRA_FLAGS: dict[type, str] = {bool: "--ez", int: "--ei", float: "--ef", str: "--es"}


class AppOptions(OwnMetrics):
    apk: OneOrMore[BuildPath] | None = Field(None, description="Paths in the build. Default: its one app.")
    package: Package | None = Field(None, description="The app's package name.")
    activity: Text | None = Field(None, description="Default: the APK's launcher.")
    instrumentation: Text | None = Field(None, description="A runner's class, to start instead of an activity.")
    extras: dict[Text, bool | int | float | str] = Field(
        default_factory=dict, description="Intent extras, or the instrumentation's arguments."
    )
    until: Pattern | None = Field(None, description="A regular expression for the log line that ends a launch.")
    replace_installed: bool = Field(
        False, description="Let the APK stand in for the phone's own copy of the app, and run on its data."
    )

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.instrumentation and (self.activity or self.until):
            raise ValueError("an instrumentation ends by itself, so it takes neither activity nor until")
        if not (self.instrumentation or self.until):
            raise ValueError("needs 'until', a regex for the log line that ends a launch, or 'instrumentation'")
        if self.cores or self.run_as or self.env:
            raise ValueError("cores, env and run_as do not reach an app")
        return self


class AppRuntime(Runtime[AppOptions]):
    """Starts an activity and follows its logcat, or runs an instrumentation."""

    options = AppOptions
    reads_logcat = True
    shell_options = frozenset({"extras"})

    def resolve(self, options: AppOptions, apks: Mapping[str, Apk]) -> AppOptions:
        """Complete the options from the build's APKs.

        In the result, `apk` lists the APKs to install, in order. The package and the activity or instrumentation have
        their full names.
        """
        for path in options.apk or ():
            if path not in apks:
                raise CodeError(f"the build has no {path}; {suggest(path, apks)}")
        named = {path: apk for path, apk in apks.items() if path in (options.apk or apks)}
        apps = {path: apk for path, apk in named.items() if apk.instruments in (None, apk.package)}
        chosen = [path for path, apk in apps.items() if options.package in (None, apk.package)]
        if len(chosen) > 1 or (not chosen and (apps or not options.package)):
            found = ", ".join(f"{apk.package} ({path})" for path, apk in apps.items()) or "no APK"
            raise CodeError(f"the build must have one APK of {options.package or 'an app'}, and has {found}")
        app = apps[chosen[0]] if chosen else None
        package = str(app.package if app else options.package)
        if options.instrumentation:
            tests = [path for path, apk in named.items() if apk.instruments == package]
            owner = named[tests[0]].package if tests else package
            start = {"instrumentation": _component(str(owner), options.instrumentation)}
            chosen = list(dict.fromkeys([*chosen, *tests[:1]]))
        elif activity := options.activity or (app and app.launcher):
            start = {"activity": _component(package, activity)}
        else:
            raise CodeError(f"{package} has no launcher activity that is known; name one with 'activity'")
        return options.model_copy(update={"apk": chosen, "package": package, **start})

    def command(self, options: AppOptions, place: Place) -> str:
        values = {**place.values, **place.paths}
        words = []
        for key, written in options.extras.items():
            value = _filled(written, values)
            words += ["-e" if options.instrumentation else _extra_flag(value), key, spell(value)]
        if options.instrumentation:
            return f"am instrument -w {join([*words, options.instrumentation])}"
        # Filter logcat by process id, to exclude other apps with similar names and tags.
        running = f"pidof -s {quote(str(options.package))}"
        # If the app has already exited, this sed script finds its process id in logcat.
        start_line = rf"/$PHONERACK_LAUNCH/,\$ s|.*Start proc \([0-9]*\):{options.package}/.*|\1|p"
        # Skip older lines: process ids are reused, and logcat keeps old crashes for days.
        follow = 'logcat -v threadtime -T "$since.000" --pid="$pid"'
        return (
            f"since=$(date +%s); am start -S -W -n {join([str(options.activity), *words])} >&2; pid=$({running}) ||"
            f' pid=$(logcat -d | sed -n "{start_line}" | head -n 1); [ -n "$pid" ] || exit 1;'
            f' {follow} & while [ "$({running})" = "$pid" ]; do sleep 0.5; done; sleep 0.5'
        )

    def is_over(self, options: AppOptions, lines: str) -> bool:
        """Whether these log lines end the launch: they match `until` or show a crash.

        The process's exit is not enough, because a crashed app may stay alive behind a dialog.
        """
        return options.until is not None and (_crashed(lines) or bool(find_all(options.until, lines)))

    def check_ending(self, options: AppOptions, output: Output) -> None:
        """Raises `ToolError` unless the app's tests passed, or its activity logged the line that ends a launch."""
        if options.instrumentation:
            _check_tests(output.stdout + output.stderr)
        elif _crashed(output.stdout):
            raise ToolError("crash", "crashed")
        elif not self.is_over(options, output.stdout):
            raise ToolError("killed", f"ended before it logged /{options.until}/")


def _filled(written: object, values: Mapping[str, object]) -> object:
    """Fill the placeholders in an extra's value.

    A value that is only a `{name}` keeps that name's type, because Android does not read a number from a string.
    """
    if not isinstance(written, str):
        return written
    alone = re.fullmatch(r"\{([\w-]+)\}", written)
    return values[alone[1]] if alone and alone[1] in values else fill(written, values)


def _extra_flag(value: object) -> str:
    is_long = type(value) is int and not -(2**31) <= value < 2**31
    return "--el" if is_long else _EXTRA_FLAGS.get(type(value), "--es")


def _component(package: str, name: str) -> str:
    return name if "/" in name else f"{package}/{name if '.' in name else '.' + name}"


def _crashed(log: str) -> bool:
    return any(re.search(rf" [EF] (?:AndroidRuntime|libc) *: {sign}", log) for sign in _CRASHES)


def _check_tests(text: str) -> None:
    """Raise `ToolError` unless tests ran and passed. `am instrument` exits 0 even if they fail or crash."""
    if "shortMsg=Process crashed" in text:
        raise ToolError("crash", "crashed")
    if failure := re.search(
        r"^(?:Tests run: \d+, +Failures: [1-9]\d*|INSTRUMENTATION_(?:FAILED|ABORTED).*)", text, re.M
    ):
        raise ToolError("test_failed", f"reported: {failure[0].strip()}")
    if not re.search(r"^(?:OK \([1-9]\d* tests?\)|INSTRUMENTATION_CODE: -1)", text, re.M) or "OK (0 tests)" in text:
        raise ToolError("test_failed", "ran no test")
