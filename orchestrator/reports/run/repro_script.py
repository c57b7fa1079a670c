"""Generates a shell script of plain adb commands that repeats one launch of a stored case."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from shlex import join, quote

from workers.common.blobs import BlobStore
from workers.common.secret_masking import SecretMasker
from workers.common.text import printable
from workers.device.adb_device import ROOT
from workers.device.carried_driver import carries_driver, with_driver
from workers.device.flashing import BESIDE, model_folder, model_path, stored_path
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import as_user
from workers.device.run_as import INSIDE
from workers.device.vulkan_use import TELLING_LOADER
from workers.instruments.counters import counting
from workers.measure.launch.setup import library_paths, with_paths
from workers.protocol import Cell, File, LaunchRecord, Tree
from workers.runtimes import DatasetProgram, DatasetServer
from workers.runtimes.built_in.command import CommandOptions
from workers.runtimes.built_in.pytest_suite import PYTEST, PytestOptions
from workers.runtimes.registry import load_runtime
from workers.runtimes.serving import PORT_VARIABLE, ServerRuntime

# The script's folder on the phone. The next flash removes it.
_PLACE = f"{ROOT}/repro"
_PORT = 28080
_FORKS_TESTS = (
    "These tests come from a fork, and would run on this computer with your files and tokens."
    " Read the pull request first, then delete this line from the script."
)


@dataclass(frozen=True)
class Repro:
    """The inputs of a repro script: one stored launch, and the build and files that it used.

    `apks` are paths in the build's tree, and `mask` is the CPU affinity mask of the launch. The script includes the
    config's secrets only if `with_secrets` is set. `prompt` is the one item to ask, if the cell has a dataset.
    `case`, `phone` and `is_a_forks` are for a pytest suite.
    """

    title: str
    runtime: str
    cell: Cell
    tree: Tree
    files: dict[str, File]
    launch: LaunchRecord
    mask: str | None
    apks: Sequence[str]
    package: str | None
    counted: bool
    with_secrets: bool
    prompt: str
    case: str = ""
    phone: Mapping[str, object] = field(default_factory=dict)
    is_a_forks: bool = False


def script(repro: Repro, blobs: BlobStore) -> str:
    lines = [
        "#!/bin/sh",
        f"# {' '.join(printable(repro.title).split())}",
        "# With several phones attached, set ANDROID_SERIAL.",
        "set -e",
        *[f"echo {quote(_FORKS_TESTS)} >&2; exit 1"] * (repro.is_a_forks and repro.runtime == PYTEST),
        *_pushes(repro, blobs),
        *(_tests(repro, blobs) if repro.runtime == PYTEST else _launch(repro)),
    ]
    text = "".join(f"{line}\n" for line in lines)
    if repro.with_secrets or "[redacted" not in (masked := SecretMasker.of_params([repro.cell.params]).text(text)):
        return text
    return f"{masked}# Secrets are left out, since this token may only read. Fill them in, or use a `submit` token.\n"


def _shell(command: str) -> str:
    return f"adb shell -n {quote(command)}"  # without -n, adb would read the rest of a script piped to sh


def _model_place(option: str, file: File) -> str:
    return f"{_PLACE}/{option.partition(BESIDE)[0]}/{file.path}"


def _pushes(repro: Repro, blobs: BlobStore) -> Iterator[str]:
    def push(file: File, path: str) -> str:
        return f"adb push {join([str(blobs.path(file.sha256)), path])}"

    build, tree = f"{_PLACE}/build", repro.tree
    folders = {"", *tree.folders, *map(posixpath.dirname, tree.links)}
    yield _shell(
        f"rm -rf {_PLACE}; mkdir -p {join([f'{_PLACE}/scratch', *(f'{build}/{one}' for one in sorted(folders))])}"
    )
    for file in tree.files:
        yield push(file, f"{build}/{file.path}")
        if file.mode & 0o100:
            yield _shell(f"chmod {file.mode:o} {quote(f'{build}/{file.path}')}")
    yield from (_shell(f"ln -s -- {join([target, f'{build}/{path}'])}") for path, target in tree.links.items())
    yield from (push(file, _model_place(option, file)) for option, file in repro.files.items())
    for path in repro.apks:
        yield f"# If a later version is in the way: adb uninstall {repro.package}"
        yield _shell(f"pm install -r -t -d {quote(f'{build}/{path}')}")


def _tests(repro: Repro, blobs: BlobStore) -> Iterator[str]:
    """Copies the build to a new folder on this host, and runs the case's test there."""
    options, tree = PytestOptions.model_validate(repro.cell.options), repro.tree
    yield 'cd "$(mktemp -d)"'
    folders = {*tree.folders, *map(posixpath.dirname, [*tree.links, *(file.path for file in tree.files)])} - {""}
    yield from [f"mkdir -p -- {join(sorted(folders))}"] * bool(folders)
    for file in tree.files:
        yield f"install -m {file.mode:o} {join([str(blobs.path(file.sha256)), f'./{file.path}'])}"
    yield from (f"ln -s -- {join([target, path])}" for path, target in tree.links.items())
    about = {key: value for key, value in repro.phone.items() if key not in ("id", "serial")}
    yield f'[ "${{PHONERACK_PHONE-}}" ] || export PHONERACK_PHONE={quote(json.dumps(about))}'
    env = options.env | {"PHONERACK_BUILD": f"{_PLACE}/build"}
    if model := repro.files.get("model"):
        env["PHONERACK_MODEL"] = _model_place("model", model)
    # A name that was shortened, numbered or masked is no node id.
    is_node_id = repro.case != PYTEST and not re.search(r"…| #\d+$|\[redacted", repro.case)
    chosen = [repro.case] if is_node_id else options.tests or []
    words = [
        *(f"{name}={value}" for name, value in env.items()),
        *["pytest", "-p", "phonerack", "--rootdir=.", *options.args, *chosen],
    ]
    yield from [f"# The worker ran it with {' '.join(printable(options.interpreter).split())}."] * bool(options.python)
    yield f"env {join(words)}"


def _relocated(repro: Repro, scratch: str) -> str:
    """Returns the stored command, with the worker's on-device folders replaced by the script's."""
    command, side, params = repro.launch.command, repro.launch.side, repro.cell.params
    if repro.with_secrets:
        command = SecretMasker.of_params([params]).restored(command, params)
    for option, file in repro.files.items():
        folder = posixpath.dirname(model_path(model_folder(side, option), file))
        command = re.sub(rf"{re.escape(folder)}(?![\w-])", posixpath.dirname(_model_place(option, file)), command)
        command = command.replace(stored_path(file), _model_place(option, file))
    return re.sub(rf"{re.escape(ROOT)}/models/scratch|/data/[\w./]+/phonerack/scratch", scratch, command)


def _launch(repro: Repro) -> Iterator[str]:
    runtime = load_runtime(repro.runtime)
    paths = {key: _model_place(key, repro.files[key]) for key in repro.cell.inputs}
    options = with_paths(runtime.options.model_validate(repro.cell.options), paths)
    folder, scratch, env = f"{_PLACE}/build", f"{_PLACE}/scratch", dict[str, str]()
    if package := options.run_as:
        home = f"/data/data/{package}"
        inside = f"{home}/{INSIDE}"
        unpack = f"rm -rf {inside}; mkdir -p {inside}/build {inside}/scratch && cd {inside}/build && tar -xof -"
        yield _shell(f"cd {folder} && tar -cf - . | {as_user(package, unpack)}")
        folder, scratch, env = f"{inside}/build", f"{inside}/scratch", {"PREFIX": f"{home}/files/usr"}
    env |= {} if repro.package else library_paths(folder) | options.env
    if isinstance(runtime, ServerRuntime | DatasetServer):
        env[PORT_VARIABLE], address = str(_PORT), f"http://127.0.0.1:{_PORT}"
        yield f"adb forward tcp:{_PORT} tcp:{_PORT}"
        if isinstance(runtime, DatasetServer):
            question = join(runtime.curl_arguments(options, repro.prompt, address))
        else:
            question = join(runtime.curl_arguments(options, address))
        yield f"# Once it is listening, in another terminal: curl {question}"
    if "/handover" in repro.launch.command and repro.launch.side == "head":
        yield "# It reads a file that the other side's launch leaves, which this script does not make."
    if repro.package:
        yield f"# Ctrl-C ends this; then: adb shell am force-stop {repro.package}"
    command = _relocated(repro, scratch)
    if isinstance(options, CommandOptions) and options.resident:  # one line starts one turn
        command = f"echo | sh -c {quote(command)}"
    if isinstance(runtime, DatasetProgram):
        command = f"printf %s {quote(runtime.entry(options, repro.prompt))} | sh -c {quote(command)}"
    if carries_driver(repro.tree):
        command, env = with_driver(command, repro.tree, folder, scratch), TELLING_LOADER | env
    spec = LaunchSpec(command, folder, 0, env, repro.mask, package, scratch, marker="no-mark")
    if options.counters and repro.counted:
        spec = counting(spec, options.counters, repro.package)
    path = f'export PATH="/data/data/{package}/files/usr/bin:$PATH"; ' if package else ""
    yield _shell(f"set -- {quote(spec.command)}; " + as_user(package, f"{path}{spec.script()}; exit $status"))
