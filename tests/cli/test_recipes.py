"""CMake recipes, added files and missing tools."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile

import pytest

from orchestrator.config.sources import BuildConfig, ModelSource
from orchestrator.submit.archives import read_member
from tests.support.helpers import require
from tests.support.projects import Project, query
from workers.build import llama_cpp
from workers.build.builder import cache_key, run_recipe
from workers.build.toolchain import find_toolchain
from workers.build.tools import missing_tools
from workers.build.tree import scan
from workers.common.blobs import hash_file
from workers.common.errors import CodeError, UsageError
from workers.protocol import BuildOrder, CMakeRecipe, Recipe, Tree

pytestmark = pytest.mark.slow

ANDROID = "android-arm64-v8a"
SOURCES = {
    "native/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.15)
        project(mine C)
        if(NEEDS)
          find_package(${NEEDS} CONFIG REQUIRED)
        endif()
        add_library(mine SHARED mine.c)
        set_target_properties(mine PROPERTIES VERSION 1.2 SOVERSION 1)
        target_compile_definitions(mine PRIVATE FOR="${ANDROID_ABI} ${ANDROID_PLATFORM}")
        add_library(driver SHARED IMPORTED)
        set_target_properties(driver PROPERTIES IMPORTED_LOCATION ${CMAKE_SOURCE_DIR}/libdriver.so)
        add_executable(main main.c)
        target_link_libraries(main mine)
        add_executable(other main.c mine.c)
    """,
    "native/mine.c": '#include <stdio.h>\nvoid show(void) { printf("%d %s %s", SIZE, FOR, __FILE__); }',
    "native/libdriver.so": "a stub to link with, which would hide the phone's own",
    "native/main.c": "void show(void); int main(void) { show(); }",
}


@pytest.fixture
def cmake(project, tmp_path_factory):
    require(shutil.which("cmake"), "CMake")
    commit = project.commit(SOURCES)

    def build(target="host", **more):
        settings = {"source": "native", "targets": [["llama-cli", "main"]], "cflags": "-DSIZE=7", "ccache": False}
        recipe = Recipe(
            repo=str(project.path), commit=commit, timeout_s=120, cmake=CMakeRecipe(kind="cmake", **settings | more)
        )
        scratch = tmp_path_factory.mktemp("build")
        places = {"scratch": scratch, "mirrors": scratch / "mirrors", "log": scratch / "log"}
        order = BuildOrder(recipe=recipe, target=target)
        out = run_recipe(order, find_toolchain(target), cancel=threading.Event(), progress=print, **places)
        shutil.rmtree(scratch / "cmake")
        return out

    return build


def test_a_cmake_build_stands_alone_and_is_the_same_each_time(cmake):
    first, second = cmake(), cmake()
    assert sorted(path.name for path in first.iterdir()) == ["libmine.so", "libmine.so.1", "libmine.so.1.2", "main"]
    assert subprocess.check_output(first / "main", text=True, timeout=10) == "7   ./source/native/mine.c"
    assert scan(first, hash_file) == scan(second, hash_file)


def test_an_android_build_uses_the_ndks_toolchain_file(cmake, monkeypatch, tmp_path):
    (tmp_path / "ndk/build/cmake").mkdir(parents=True)
    (tmp_path / "ndk/build/cmake/android.toolchain.cmake").write_text(f"set(CMAKE_C_COMPILER {shutil.which('cc')})")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    assert subprocess.check_output(cmake(ANDROID) / "main", text=True, timeout=10).startswith("7 arm64-v8a android-28")


def test_the_vulkan_backend_finds_the_spirv_headers_where_the_ndk_would_not_look(cmake, monkeypatch, tmp_path):
    compiler = f"set(CMAKE_C_COMPILER {shutil.which('cc')})\n"
    only_the_sysroot = f"set(CMAKE_FIND_ROOT_PATH {tmp_path}/ndk/sysroot)\nset(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)"
    files = {
        "ndk/build/cmake/android.toolchain.cmake": compiler + only_the_sysroot,
        "sdk/include/spirv/unified1/spirv.hpp": "",
    }
    Project(tmp_path).write(files)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path / "sdk"))
    assert (cmake(ANDROID, backends=["vulkan"], defines={"NEEDS": "SPIRV-Headers"}) / "main").exists()


def test_a_target_that_cmake_lacks_is_named(cmake):
    with pytest.raises(CodeError, match="no target called mains; did you mean 'main'"):
        cmake(targets=[["mains"]])


def test_llama_cpps_settings_follow_the_target_and_every_one_is_in_the_key():
    recipe = CMakeRecipe(kind="llama.cpp", backends=["opencl"])
    assert llama_cpp.defines(recipe, ANDROID).items() >= {"GGML_OPENCL": "ON", "GGML_OPENMP": "OFF"}.items()
    assert "GGML_NATIVE" not in llama_cpp.defines(recipe, "host")
    changes = [
        {},
        {"ccache": False},
        {"backends": []},
        {"cflags": "-O3"},
        {"defines": {"A": "1"}},
        {"targets": [["a"]]},
    ]
    recipes = [Recipe(repo="r", commit="c", timeout_s=1, cmake=recipe.model_copy(update=change)) for change in changes]
    keys = [cache_key(BuildOrder(recipe=one, target=ANDROID)) for one in recipes]
    assert (keys[0] == keys[1], len(set(keys))) == (True, 5)


def test_the_tools_that_a_recipe_needs():
    def missing(installed=(), **recipe):
        return " ".join(
            map(str, missing_tools(Recipe(repo="r", commit="c", timeout_s=1, **recipe), ANDROID, installed))
        )

    everything = missing(cmake=CMakeRecipe(kind="llama.cpp", backends=["hexagon", "vulkan"]))
    assert all(name in everything for name in ("Android NDK", "CMake", "HEXAGON_SDK_ROOT", "glslc"))
    assert "Android NDK" in missing(run="cd src && $CC a.c")
    assert (
        missing([f"CC {ANDROID}"], run="$CC a.c")
        == missing(run="cp a $OUT")
        == missing(run="$CC a.c || cp a $OUT")
        == ""
    )


def test_a_missing_tool_is_named_before_anything_starts(project):
    config = """
        builds:
          quick: {run: touch $OUT/x}
          npu: {recipe: llama.cpp, backends: hexagon}
        suites: {s: {build: [quick, npu], runtime: command, with: {run: "true"}}}
    """
    project.commit({"phonerack.yml": config})
    assert "set HEXAGON_SDK_ROOT" in project.run("--virtual", 1, expect=3)["reason"]
    assert query("select count(*) from attempts") == [(0,)]


def test_added_files_replace_the_builds_own_and_are_pinned(project):
    def configure(sha256):
        config = f"""
            builds:
              b:
                run: echo own >$OUT/a
                add: [{{path: more.zip, member: deep/b, to: a, sha256: '{sha256}'}}, {{path: tool.sh, to: lib/}}]
            suites: {{s: {{build: b, runtime: command, with: {{run: cat a lib/tool.sh}}}}}}
        """
        project.write({"phonerack.yml": config})

    with zipfile.ZipFile(project.path / "more.zip", "w") as archive:
        archive.writestr("deep/b", "added ")
    configure(hashlib.sha256(b"added ").hexdigest())
    assert project.run("--virtual", 1)["jobs"][0]["cases"][0]["output"] == "added echo GOPS=100"
    configure("0" * 64)
    done = project.phonerack("run", "--virtual", 1)
    assert (
        done.returncode,
        f"builds.b.add: more.zip has sha256 {hash_file(project.path / 'more.zip')}" in done.stderr,
    ) == (2, True)


def test_members_of_archives(tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        info = tarfile.TarInfo("./sdk/lib/libx.so")
        info.size = 4
        archive.addfile(info, io.BytesIO(b"code"))
    assert b"".join(read_member(tmp_path / "a.tgz", "sdk/lib/libx.so", "a.tgz")) == b"code"
    (tmp_path / "cut").write_bytes((tmp_path / "a.tgz").read_bytes()[:60])
    for name, cause in {"a.tgz": "has no libx.so; .*sdk/lib/libx.so", "cut": "cut short|cannot read"}.items():
        with pytest.raises(UsageError, match=cause):
            list(read_member(tmp_path / name, "libx.so", name))


def test_by_soc_takes_the_exact_entry_then_a_pattern_then_the_default():
    source = ModelSource.model_validate(
        json.loads('{"by_soc": {"default": "d", "sm8*": "p", "SM8750": {"path": "e"}}}')
    )
    assert [source.on(soc).path for soc in ("sm8750", "SM8650", "Tensor G3", "")] == ["e", "p", "d", "d"]


def test_an_added_file_cannot_take_a_folders_place_or_lie_under_a_file(files):
    tree = Tree(files=[files.file("lib/a.so", b"")])
    for path, cause in {"lib": "write lib/", "lib/a.so/b": "lib/a.so is a file"}.items():
        with pytest.raises(UsageError, match=cause):
            tree.with_files([files.file(path, b"")])


def test_a_number_among_the_defines_stays_a_number():
    assert BuildConfig(recipe="cmake", defines={"A": 1, "B": True}).defines == {"A": "1", "B": True}
