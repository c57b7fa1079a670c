"""The time of `--help`; the time and memory of `inspect` on 3 GB files, and of `explain` on logs of 25 and 100 MB."""

import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.targets import conclude
from tests.support import artifacts, output

SIZE = 3_016_294_400
ROUNDS = 3


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command."""
    # A child starts with its parent's peak, so a small process stands between this one and the command.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-ISc", between, sys.executable, "-m", "orchestrator", *map(str, arguments)]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.monotonic()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800, check=True)
    if done.stderr:
        sys.exit(done.stderr)
    return time.monotonic() - started, int(done.stdout) / 1000


def large_files(folder: Path) -> Iterator[Path]:
    """Sparse, so they cost no disk. The GGUF has a vocabulary as large as any in use, with its merges."""
    contents = {
        "gguf": artifacts.gguf_model(tokens=800_000),
        "litertlm": artifacts.litertlm_model(aux=True),
        "tflite": artifacts.tflite_model(),
        "elf": artifacts.program("int main(void) {}", "-static", compiler=artifacts.ARM_GCC),
    }
    for name, content in contents.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.truncate(SIZE)
        yield folder / name
    (folder / "apk").write_bytes(artifacts.apk(members={"lib/arm64-v8a/libbig.so": random.randbytes(50_000_000)}))
    zipfile.ZIP64_LIMIT = 2**32 - 1  # as Android's tools have it
    with zipfile.ZipFile(folder / "apk", "a") as archive:
        archive.write(folder / "tflite", "assets/model.tflite")
    yield folder / "apk"


LOGS = {
    "logcat": "01-02 03:04:05.678  1234  1250 I SurfaceFlinger: frame 1234 of layer {name} took 16.6 ms\n" * 500
    + output.timings(),
    "nothing but findings": output.load(9, 2, OpenCL=1) + output.LATENCY + output.replacing(1, 2, "X"),
    "one line of near misses": 'ggml-hex: failed Qnn library version CANNOT LINK {"avg_ts" | tg1 | 9 Killed x ',
    "operator times": "Vulkan Timings:\n"
    + "MUL_MAT_VEC q4_0 m=64 n=1 k=128: 4 x 250 us = 1000 us (0.5 GFLOPS/s)\n" * 20
    + "ggml-hex: HTP0 profile-op ADD|a x b -> c|8:8|f32 x f32|1:2|hvx|usec 7 cycles 9 start 1 mhz 1.0\n" * 20,
    "near misses of operators": "= Run Order " + "=" * 20_000 + " profile-op ADD" * 2000 + " ggml_opencl: x" * 200,
}


def main() -> None:
    seconds, _ = sorted(measure("--help") for _ in range(ROUNDS))[ROUNDS // 2]
    results = [(f"--help: {seconds:.2f} s", seconds < 0.4)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in large_files(folder):
            seconds, megabytes = sorted(measure("inspect", path, "--json") for _ in range(ROUNDS))[ROUNDS // 2]
            results.append(
                (f"inspect {path.name}: {seconds:.2f} s, {megabytes:.0f} MB", seconds < 1 and megabytes < 150)
            )
        for kind, text in LOGS.items():
            found = []
            for size in (25_000_000, 100_000_000):
                (folder / "log").write_text(text * (size // len(text)))
                found.append(measure("explain", folder / "log", "--json"))
            (small_s, small_mb), (seconds, megabytes) = found
            slower, larger = seconds / small_s, megabytes / small_mb
            figures = f"{seconds:.1f} s and {megabytes:.0f} MB; {slower:.1f} and {larger:.2f} times 25 MB's"
            results.append((f"explain 100 MB, {kind}: {figures}", slower < 5 and larger < 1.2))
    conclude(results)


if __name__ == "__main__":
    main()
