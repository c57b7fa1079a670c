"""Prepares and starts one variant: in its build's folder, in an app's sandbox, as a server or as an app."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from shlex import quote
from typing import Any

from workers.artifacts.apk import Apk
from workers.common.errors import CodeError, LabError, UnsupportedOnPhone
from workers.common.placeholders import fill
from workers.common.text import decode
from workers.device.adb_device import ROOT, Transcript
from workers.device.carried_driver import with_driver
from workers.device.flashing import build_folder, model_path, stored_path
from workers.device.launch_spec import SCRATCH, LaunchSpec
from workers.device.launching import LaunchResult, as_user, launch
from workers.device.run_as import AppSandbox, home_of
from workers.instruments import Subject
from workers.measure.context import JobContext
from workers.measure.launch.cpu_pinning import pin
from workers.measure.launch.driver_watch import DriverWatch, compares_drivers
from workers.measure.launch.failures import cannot_start
from workers.measure.launch.instrumentation import InstrumentedLaunch
from workers.measure.launch.server_request import ServerRequest, free_port
from workers.measure.variant import Variant
from workers.runtimes import AppOptions, AppRuntime, Options, Place
from workers.runtimes.built_in.command import CommandOptions
from workers.runtimes.built_in.llama_server import ServerOptions
from workers.runtimes.registry import load_runtime
from workers.runtimes.serving import PORT_VARIABLE, ServerRuntime

_HELP_S = 30


def library_paths(folder: str) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": f"{folder}/lib:{folder}", "ADSP_LIBRARY_PATH": f"{folder}/lib;{folder}"}


def with_paths(options: Options, paths: Mapping[str, str]) -> Options:
    """Fills the paths of input files into `env`, and into `args` if the runtime has that option."""
    filled: dict[str, Any] = {"env": {name: fill(value, paths) for name, value in options.env.items()}}
    if paths and isinstance(args := getattr(options, "args", None), list):
        filled["args"] = [fill(word, paths) if isinstance(word, str) else word for word in args]
    return options.model_copy(update=filled)


class LaunchSetup:
    """The folder, options, cores and APKs with which one variant is launched.

    The constructor pushes nothing. It raises UnsupportedOnPhone or Failure if the variant cannot be started at all.
    """

    def __init__(self, context: JobContext, variant: Variant) -> None:
        self._context = context
        self._runtime = load_runtime(context.order.runtime)
        self.variant = variant
        options = self._runtime.options.model_validate(variant.cell.options)
        self.pinning, self.options = pin(context.phone, context.order.phone, options)
        self.apks: dict[str, Apk] = {}
        self.package: str | None = None
        self.folder, self._scratch, self._env = build_folder(variant.tree), SCRATCH, dict[str, str]()
        # Beside the models' links, so that it stays with this cell, and goes with it.
        self.handover = f"{ROOT}/models/handover"
        self.mask = self.pinning.mask
        if isinstance(self._runtime, AppRuntime) and isinstance(self.options, AppOptions):
            self._find_app(self._runtime, self.options)
        if self.options.run_as:
            home_of(context.phone, self.options.run_as)
        self.subject = Subject(variant.cell, self.options, self.package)
        self.instruments = context.instruments.choose(self.subject)
        self.driver_watch: DriverWatch | None = None
        if compares_drivers(context.order):
            self.driver_watch = DriverWatch(context, variant, self.options.run_as)
            self.instruments.instruments["vulkan driver"] = self.driver_watch

    def _find_app(self, runtime: AppRuntime, options: AppOptions) -> None:
        apks = self._context.contents.apks(self.variant.tree)
        for path, apk in apks.items():
            if not apk.package and path in (options.apk or apks):
                raise cannot_start(f"{path}: {apk.problems[0]}")
        try:
            self.options = resolved = runtime.resolve(options, apks)
        except CodeError as error:
            raise cannot_start(error) from error
        self.package, self.apks = resolved.package, {path: apks[path] for path in resolved.apk or ()}
        has_own = any(apk.package == self.package for apk in self.apks.values())
        if not has_own and not self._context.apps.installed(str(self.package)):
            raise UnsupportedOnPhone(f"{self.package} is not installed, and the build has no APK of it")

    def move_into(self, sandbox: AppSandbox) -> None:
        """Makes the launches use a copy of the build inside the `run_as` app. Call it after flashing."""
        variant = self.variant
        self.folder = sandbox.copy(build_folder(variant.tree), variant.tree.digest[:16])
        self._env, self._scratch = sandbox.env, f"{sandbox.folder}/scratch"
        self.handover = f"{sandbox.folder}/handover-{variant.cell.index}"

    @property
    def server(self) -> ServerRuntime[Any] | None:
        return self._runtime if isinstance(self._runtime, ServerRuntime) else None

    @property
    def is_resident(self) -> bool:
        """Whether the program can stay loaded, and do its work again when asked."""
        return isinstance(self.options, CommandOptions | ServerOptions) and self.options.resident

    @property
    def follows_logcat(self) -> bool:
        """Whether the launch's stdout is the app's logcat."""
        return isinstance(self.options, AppOptions) and self.options.until is not None

    def shell_in_folder(self, command: str) -> str:
        return as_user(self.options.run_as, f"cd {quote(self.folder)} && {command}")

    def install(self) -> bool:
        """Installs the variant's APKs. Returns whether any differed from what the phone had."""
        hashes, changed = {file.path: file.sha256 for file in self.variant.tree.files}, False
        for path, apk in self.apks.items():
            try:
                changed |= self._context.apps.install(str(apk.package), f"{self.folder}/{path}", hashes[path])
            except CodeError as error:
                raise cannot_start(error) from error
        return changed

    def _paths(self) -> dict[str, str]:
        # An app may read our files, but may not follow our symlinks.
        as_app = self.package or self.options.run_as
        return {
            key: stored_path(file) if as_app else model_path(self.variant.folder_of(key), file)
            for key, file in self.variant.files.items()
        }

    def _options_with_paths(self) -> Options:
        paths = self._paths()
        return with_paths(self.options, {key: paths[key] for key in self.variant.cell.inputs})

    def command(self, write: bool = False, read: bool = False, profiled: Sequence[str] = ()) -> str:
        variant = self.variant
        handover = {"write": self.handover if write else None, "read": self.handover if read else None}
        place = Place(
            variant.paths,
            self._paths(),
            variant.cell.params,
            **handover,
            scratch=self._scratch,
            profiled=profiled,
            _ask=self._help,
        )
        return self._runtime.command(self._options_with_paths(), place)

    def spec(self, command: str, second: bool = False) -> LaunchSpec:
        """The launch of a command. A `second` program leaves the temporary files of the first alone."""
        env = {} if self.package else self._env | library_paths(self.folder) | self._options_with_paths().env
        scratch = f"{self._scratch}/second" if second else self._scratch
        env |= {"TMPDIR": scratch} if second else {}
        timeout_s = self._context.order.measure.timeout_s
        command = with_driver(command, self.variant.tree, self.folder, scratch)
        return LaunchSpec(command, self.folder, timeout_s, env, self.mask, self.options.run_as, scratch)

    def _help(self, command: str) -> str:
        key, known = (self.variant.tree.digest, command), self._context.helps
        if key not in known:
            spec = self.spec(command)
            ended = launch(self._context.phone, replace(spec, timeout_s=min(_HELP_S, spec.timeout_s), cores=None))
            known[key] = f"{ended.stdout}\n{ended.stderr}"[:200_000]
        return known[key]

    def start(self, planned: InstrumentedLaunch) -> tuple[LaunchResult, Exception | None]:
        """Runs a launch. Returns how it ended and, for a server, any error from the request to it."""
        runtime, options, phone = self._runtime, self.options, self._context.phone
        if self.server:
            with ServerRequest(phone, self.server, options, free_port(phone)) as talk:
                planned.add_env(**{PORT_VARIABLE: str(talk.port)})
                ended = planned.run(talk.is_done)
            stopped = ended.stopped or talk.mishap(ended)
            return replace(ended, stdout=talk.reply, stderr=ended.stdout + ended.stderr, stopped=stopped), talk.error
        if isinstance(runtime, AppRuntime) and isinstance(options, AppOptions):
            try:
                return planned.run(_by_new_lines(partial(runtime.is_over, options))), None
            finally:
                with suppress(LabError):
                    self._context.phone.uncancellable().ask(
                        f"am force-stop {quote(str(self.package))}", "stopping the app"
                    )
        return planned.run(), None


def _by_new_lines(test: Callable[[str], bool]) -> Callable[[Transcript], bool]:
    seen = 0

    def is_done(transcript: Transcript) -> bool:
        nonlocal seen
        start, seen = seen, max(seen, transcript.stdout.rfind(b"\n", seen) + 1)
        return seen > start and test(decode(bytes(transcript.stdout[start:seen])))

    return is_done
