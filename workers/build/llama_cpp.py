"""The CMake options, targets and output files that are specific to llama.cpp."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from workers.protocol import CMakeRecipe

# Options to turn off, since a build must not need the network. CMake ignores any that a version lacks.
_OFF = ("LLAMA_CURL", "LLAMA_OPENSSL", "LLAMA_BUILD_UI", "LLAMA_BUILD_WEBUI", "LLAMA_USE_PREBUILT_UI", "GGML_CCACHE")


def defines(recipe: CMakeRecipe, target: str, env: Mapping[str, str] = os.environ) -> dict[str, str]:
    found = dict.fromkeys(_OFF, "OFF")
    found |= {f"GGML_{backend.upper()}": "ON" for backend in recipe.backends}
    if target != "host":
        found |= {"GGML_OPENMP": "OFF", "GGML_LLAMAFILE": "OFF"}
    if target != "host" or "-march=" in recipe.cflags or "-mcpu=" in recipe.cflags:
        found["GGML_NATIVE"] = "OFF"
    if "opencl" in recipe.backends and (root := env.get("OPENCL_SDK_ROOT")):
        found |= {"CMAKE_PREFIX_PATH": root, "CMAKE_FIND_ROOT_PATH": root}
    if "hexagon" in recipe.backends:
        found |= {name: value for name in ("HEXAGON_SDK_ROOT", "HEXAGON_TOOLS_ROOT") if (value := env.get(name))}
        found |= {"PREBUILT_LIB_DIR": "android_aarch64", "ANDROID_PLATFORM": "android-31"}
    return found


def extra_targets(targets: Iterable[str]) -> list[str]:
    """Lists the Hexagon DSP library targets, which are separate projects that no program depends on."""
    return [name for name in targets if name.startswith("htp-v")]


def side_products(tree: Path) -> Iterator[Path]:
    """Finds the Hexagon DSP libraries in the build tree."""
    return tree.glob("ggml/src/ggml-hexagon/libggml-htp-v*.so")
