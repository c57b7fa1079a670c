"""Detects a variant that cannot run, from its files' headers and before anything is pushed.

The checks raise UnsupportedOnPhone where another phone might work, and Failure where the files are at fault. In doubt
they let the launch decide.
"""

import posixpath
import re
from collections.abc import Collection, Sequence
from shlex import quote
from typing import Any

from workers.artifacts.apk import Apk
from workers.artifacts.detect import MODEL_FORMATS
from workers.artifacts.elf import Elf
from workers.artifacts.litertlm import Litertlm
from workers.common.errors import CodeError, UnsupportedOnPhone
from workers.device.facts import MACHINES
from workers.measure.artifact_cache import files_called, program_of
from workers.measure.context import JobContext
from workers.measure.launch.failures import Failure, cannot_start
from workers.measure.variant import Variant
from workers.protocol import File, PhoneFacts
from workers.runtimes import Options, Place, Runtime, ToolError
from workers.runtimes.registry import load_runtime

_SOC = re.compile(r"(?<![a-z0-9])(?:sm|mt|qcs|sa)\d{4}(?!\d)", re.I)
_OTHER_MAKERS = re.compile(r"tensor|gs\d|zuma|exynos|s5e\d|kirin|ums\d", re.I)
# Android's folders, then those of the Linux hosts that stand in for phones.
_SYSTEM_FOLDERS = (
    "/system/lib* /system_ext/lib* /vendor/lib* /vendor/lib*/egl /odm/lib* /product/lib*"
    " /apex/*/lib* /apex/*/lib*/bionic /lib* /lib/* /usr/lib* /usr/lib/* /usr/local/lib*"
)
# Driver libraries, which only the phone can supply.
_DRIVERS = re.compile(r"lib(OpenCL|vulkan|[acms]dsprpc|neuralnetworks|neuron\w*|GLES\w*|EGL)\.so")


def check_variant(context: JobContext, variant: Variant, options: Options, apks: Sequence[Apk]) -> None:
    runtime, phone = load_runtime(context.order.runtime), context.order.phone
    wanted = (runtime.backend(options), variant.cell.expect.backend)
    for_npu = any(backend in ("npu", "hexagon") for backend in wanted)
    for option, file in variant.files.items():
        _check_model(context, file, for_npu, is_declared=option == "model" and option in runtime.model_formats)
    for apk in apks:
        _check_apk(apk, phone, for_npu or "qnn" in wanted)
    paths = {option: file.path for option, file in variant.files.items()}
    try:
        command = runtime.command(options, Place(variant.paths, paths, variant.cell.params))
    except CodeError as error:
        raise cannot_start(error) from error
    _check_inputs(context, variant, runtime, options)
    if program := program_of(command, variant.tree):
        opened = runtime.libraries(options)
        _check_program(context, variant, program, options, opened, sets_its_path="LD_LIBRARY_PATH" in command)


def _check_inputs(context: JobContext, variant: Variant, runtime: Runtime[Any], options: Options) -> None:
    """Runs the runtime's own checks."""
    inputs = context.contents.inputs(variant.files, variant.tree)
    try:
        for option, model_format in runtime.model_formats.items():
            if option in inputs.models and model_format.check:
                inputs.models[option].read(model_format.check)
        runtime.preflight(options, inputs)
    except ToolError as error:
        raise Failure(error.kind, str(error)) from error


def _check_model(context: JobContext, file: File, for_npu: bool, *, is_declared: bool) -> None:
    model, phone = context.contents.of(file), context.order.phone
    if model.truncated and model.format in (*MODEL_FORMATS, "unknown"):
        raise Failure("bad_model_file", f"cannot load {file.path}: {model.problems[0]}")
    if model.format not in MODEL_FORMATS and not is_declared:
        return
    if for_npu and isinstance(model, Litertlm) and model.has_aux is False:
        raise Failure("model_not_compiled_for_npu", f"cannot run {file.path} on the NPU: it has no TF_LITE_AUX section")
    # If a model's metadata names no SoC, its file name is the only clue.
    made_for = _SOC.findall(getattr(model, "soc", None) or (file.path if for_npu and model.format != "gguf" else ""))
    own = _SOC.search(phone.soc or "") or _OTHER_MAKERS.match(phone.soc or "")
    if made_for and own and own[0].upper() not in map(str.upper, made_for):
        raise UnsupportedOnPhone(f"{file.path} was compiled for {made_for[0].upper()}, and the phone is {phone.soc}")
    if phone.memory_mb and file.size > phone.memory_mb << 20:
        raise UnsupportedOnPhone(
            f"too little memory: {file.path} has {file.size >> 20:,} MiB, and the phone {phone.memory_mb:,} MiB"
        )


def _check_apk(apk: Apk, phone: PhoneFacts, for_npu: bool) -> None:
    if apk.abis and phone.abi not in apk.abis and not any(MACHINES.get(abi) in phone.machines for abi in apk.abis):
        raise UnsupportedOnPhone(
            f"wrong ABI: {apk.package} has libraries for {', '.join(apk.abis)}, and the phone is {phone.abi}"
        )
    if for_npu and (stranded := apk.stranded_dsp_libraries):
        message = f"cannot load {stranded[0]} on the DSP: the APK's native libraries are not extracted at install"
        raise Failure("dsp_load_failed", message, advice="Set useLegacyPackaging or extractNativeLibs to true.")


def _check_program(
    context: JobContext,
    variant: Variant,
    program: File,
    options: Options,
    opened: Collection[str],
    *,
    sets_its_path: bool,
) -> None:
    """`opened` names the libraries that the program loads as it runs, which its headers do not list."""
    loaded, machines = list(context.contents.loaded_with(program, variant.tree)), context.order.phone.machines
    for file, elf in loaded:
        if elf.machine and machines and elf.machine not in machines:
            raise UnsupportedOnPhone(
                f"wrong ABI: {file.path} is for {elf.machine}, and the phone runs {', '.join(machines)}"
            )
    # An app's own libraries are hidden from the shell.
    if not (loaded or opened) or options.run_as or sets_its_path:
        return
    needs = {name: file.path for file, elf in loaded for name in elf.needed} | dict.fromkeys(opened, program.path)
    needs = {name: user for name, user in needs.items() if not files_called(name, variant.tree)}
    interpreter, folders = loaded[0][1].interpreter if loaded else None, _folders([elf for _, elf in loaded], options)
    absent = _absent(context, needs, folders, interpreter)
    if interpreter in absent:
        raise UnsupportedOnPhone(
            f"wrong ABI: {program.path} is for another system, whose loader {interpreter} the phone lacks"
        )
    if own := [name for name in absent if not _DRIVERS.match(name)]:
        raise Failure(
            "missing_library", f"needs {own[0]} (for {needs[own[0]]}), which is neither in the build nor on the phone"
        )
    if absent:
        raise UnsupportedOnPhone(f"lacks {absent[0]}")


def _folders(loaded: Sequence[Elf], options: Options) -> list[str]:
    own = [*options.env.get("LD_LIBRARY_PATH", "").split(":"), *(path for elf in loaded for path in elf.search_path)]
    return [folder for folder in own if posixpath.isabs(folder)]


def _absent(context: JobContext, names: Collection[str], folders: Sequence[str], interpreter: str | None) -> list[str]:
    places = " ".join([_SYSTEM_FOLDERS, *map(quote, folders)])
    plain = [name for name in names if "/" not in name]
    tests = [f"has {quote(name)} || echo {number}" for number, name in enumerate(plain)]
    tests += [f"[ -e {quote(interpreter)} ] || echo {len(plain)}"] if interpreter else []
    # If even the C library is not found, the phone keeps its libraries where we do not look.
    has = f'has() {{ for folder in {places}; do [ ! -e "$folder/$1" ] || return 0; done; return 1; }}'
    script = f"{has}; has libc.so || has libc.so.6 || exit 0; " + "; ".join([*tests, "true"])
    return [
        [*plain, str(interpreter)][int(number)] for number in context.phone.ask(script, "looking for libraries").split()
    ]
