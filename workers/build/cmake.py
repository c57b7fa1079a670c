"""Builds a CMake project for a target, and gathers its programs and libraries in one folder."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from workers.build import llama_cpp, spirv
from workers.build.toolchain import API_LEVEL, Toolchain
from workers.common.errors import CodeError, UsageError
from workers.common.text import suggest
from workers.protocol import CMakeRecipe

_PROGRAM, _LIBRARIES = "EXECUTABLE", ("SHARED_LIBRARY", "MODULE_LIBRARY")


def build_with_cmake(
    recipe: CMakeRecipe,
    toolchain: Toolchain,
    checkout: Path,
    out: Path,
    env: Mapping[str, str],
    run: Callable[[Sequence[str]], None],
) -> None:
    """Configures and builds the project, and copies its programs and libraries to `out`.

    `run` executes one command in `env`, and raises if it fails.
    """
    source, tree = checkout / recipe.source, checkout.parent / "cmake"
    if not (source / "CMakeLists.txt").is_file():
        raise CodeError(f"there is no {Path(recipe.source, 'CMakeLists.txt')} in the repository")
    # Asks CMake to describe its targets when it configures.
    (tree / ".cmake/api/v1/query").mkdir(parents=True)
    (tree / ".cmake/api/v1/query/codemodel-v2").touch()
    defines = _defines(recipe, toolchain, checkout.parent, env)
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    run(["cmake", "-S", str(source), "-B", str(tree), *generator, *(f"-D{k}={v}" for k, v in defines.items())])
    targets = {target["name"]: target for target in _targets(tree)}
    chosen = [_first_known(names, targets) for names in recipe.targets]
    chosen += llama_cpp.extra_targets(targets) if recipe.kind == "llama.cpp" else []
    jobs = env.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
    run(["cmake", "--build", str(tree), "--parallel", jobs, *(["--target", *chosen] if chosen else [])])
    for target in targets.values():
        if target["type"] in _LIBRARIES or (target["type"] == _PROGRAM and target["name"] in (chosen or targets)):
            for artifact in target.get("artifacts", []):
                _collect(tree / artifact["path"], out)
    for path in llama_cpp.side_products(tree) if recipe.kind == "llama.cpp" else ():
        shutil.copy(path, out)


def _defines(recipe: CMakeRecipe, toolchain: Toolchain, scratch: Path, env: Mapping[str, str]) -> dict[str, str]:
    origin = "@loader_path" if sys.platform == "darwin" and toolchain.target == "host" else "$ORIGIN"
    # The temporary folder must not show in the output, or unchanged libraries would differ between builds.
    flags = f"-ffile-prefix-map={shlex.quote(str(scratch))}=. {recipe.cflags}"
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": origin,
        "CMAKE_C_FLAGS": f"{env.get('CFLAGS', '')} {flags}".strip(),
        "CMAKE_CXX_FLAGS": f"{env.get('CXXFLAGS', '')} {flags}".strip(),
    }
    if toolchain.cmake_file:
        defines |= {
            "CMAKE_TOOLCHAIN_FILE": str(toolchain.cmake_file),
            "ANDROID_ABI": toolchain.target.removeprefix("android-"),
            "ANDROID_PLATFORM": f"android-{API_LEVEL}",
            "ANDROID_STL": "c++_shared",  # several libraries must share one copy
        }
    package = scratch / "spirv"
    needs_it = "vulkan" in recipe.backends and spirv.PACKAGE_DIR not in recipe.defines
    if needs_it and toolchain.ndk and spirv.make_package(package, toolchain.ndk, env):
        defines[spirv.PACKAGE_DIR] = str(package)
        # Some versions of ggml find the package and do not link to it.
        defines["CMAKE_CXX_FLAGS"] += f" -isystem {package}/include"
    if recipe.ccache and shutil.which("ccache"):
        defines |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache", "CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}
    if recipe.kind == "llama.cpp":
        defines |= llama_cpp.defines(recipe, toolchain.target, env)
    return defines | recipe.defines


def _targets(tree: Path) -> Iterator[dict[str, Any]]:
    reply = tree / ".cmake/api/v1/reply"
    if not any(reply.glob("codemodel-v2-*.json")):
        raise UsageError("the build needs CMake 3.15 or later")
    for path in sorted(reply.glob("target-*.json")):
        # Recent versions list imported targets too. Those are the host's, or stubs that would hide a phone's drivers.
        if not (target := json.loads(path.read_bytes())).get("imported"):
            yield target


def _first_known(names: Sequence[str], targets: dict[str, Any]) -> str:
    for name in names:
        if name in targets:
            return name
    raise CodeError(f"CMake has no target called {names[0]}; {suggest(names[0], targets)}")


def _collect(artifact: Path, out: Path) -> None:
    """Copies an artifact to `out` with its symlinks, since a library may be loaded by any versioned name."""
    if not artifact.is_file():  # not built, because no requested target needs it
        return
    real = artifact.resolve()
    if (out / real.name).exists():
        raise CodeError(f"two targets are called {real.name}; choose between them with 'targets'")
    shutil.copy(real, out)
    for sibling in real.parent.iterdir():
        if sibling.is_symlink() and sibling.resolve() == real:
            (out / sibling.name).symlink_to(real.name)
