"""Fills work/ with llama.cpp and SmolLM2-135M. Steps that are done are not repeated.
Prints the name of the release, which is the revision to give to `phonerack run`.

llama.cpp comes from conda-forge, or from the install prefix in LLAMA_CPP_PREFIX.
With a build's number as its argument, such as 8646, it fetches only that release, to compare with.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from convert import convert
from huggingface_hub import snapshot_download

WORK = Path(__file__).resolve().parent / "work"
BUILD_NUMBER = 9222
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors", "special_tokens_map.json", "tokenizer*"]
PROGRAMS = ("llama-bench", "llama-completion", "llama-perplexity", "llama-server")
QUANTS = ("Q8_0", "Q4_0")
# Loaded at run time, so no list of dependencies names them.
PLUGINS = r"libggml.*|libmkl_(core|def|avx2|avx512|mc3|intel_lp64|intel_thread|gnu_thread)\..*|lib(i?omp5?)\..*"


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1800, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def llama_prefix() -> Path:
    if given := os.environ.get("LLAMA_CPP_PREFIX"):
        if missing := [name for name in (*PROGRAMS, "llama-quantize") if not Path(given, "bin", name).exists()]:
            sys.exit(f"LLAMA_CPP_PREFIX: {given}/bin has no {', '.join(missing)}")
        return Path(given).resolve()
    return install(BUILD_NUMBER, WORK / "conda")


def install(number: int, prefix: Path) -> Path:
    if not (prefix / "complete").exists():
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if not installer:
            sys.exit("Install micromamba, mamba or conda, or set LLAMA_CPP_PREFIX to a llama.cpp that you built.")
        package = f"llama.cpp={number}"
        print(f"Installing {package} from conda-forge (about 1 GB)", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        run(installer, "create", "--yes", "--prefix", prefix, "--override-channels", "-c", "conda-forge", package)
        (prefix / "complete").touch()
    return prefix


def collect_build(prefix: Path, target: Path) -> None:
    """Copies the programs and their libraries, which is all that goes to the phone."""
    partial = WORK / "llama.partial"
    shutil.rmtree(partial, ignore_errors=True)
    programs = [prefix / "bin" / name for name in PROGRAMS]
    libraries = {path for path in prefix.glob("lib/*") if re.fullmatch(PLUGINS, path.name)}
    if shutil.which("ldd"):
        needed = map(Path, re.findall(r"=> (/.+) \(0x", run("ldd", *programs)))
        libraries |= {path for path in needed if path.resolve().is_relative_to(prefix)}
    else:
        libraries |= set(prefix.glob("*/*.dylib"))
    for folder, paths in (("bin", programs), ("lib", libraries)):
        (partial / folder).mkdir(parents=True)
        for path in paths:
            real = partial / folder / path.resolve().name
            if not real.exists():
                shutil.copy(path, real)
            if path.name != real.name and not real.with_name(path.name).is_symlink():
                real.with_name(path.name).symlink_to(real.name)
    partial.rename(target)


def other_release(number: str) -> None:
    if not number.isdecimal():
        sys.exit(f"Expected a build's number, such as 8646, not '{number}'.")
    if not (target := WORK / f"b{number}").exists():
        collect_build(prefix := install(int(number), WORK / f"conda-{number}"), target)
        shutil.rmtree(prefix)
    print(target.name)


def main() -> None:
    WORK.mkdir(exist_ok=True)
    if sys.argv[1:]:
        other_release(sys.argv[1])
        return
    prefix = llama_prefix()
    release = "own" if os.environ.get("LLAMA_CPP_PREFIX") else f"b{BUILD_NUMBER}"
    # One's own may have been built again since.
    if release == "own" or not all((WORK / release / "bin" / name).exists() for name in PROGRAMS):
        shutil.rmtree(WORK / release, ignore_errors=True)
        collect_build(prefix, WORK / release)
    models = {quant: WORK / f"SmolLM2-135M-Instruct-{quant}.gguf" for quant in QUANTS}
    if missing := {quant: path for quant, path in models.items() if not path.exists()}:
        print(f"Fetching and converting {MODEL} (270 MB)", file=sys.stderr)
        full, partial = WORK / "f16.partial", WORK / "quantised.partial"
        convert(Path(snapshot_download(MODEL, allow_patterns=MODEL_FILES)), full)
        for quant, path in missing.items():
            run(prefix / "bin/llama-quantize", full, partial, quant)
            partial.rename(path)
        full.unlink()
    print(release)


if __name__ == "__main__":
    main()
