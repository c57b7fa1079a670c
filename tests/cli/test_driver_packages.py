"""A build's `driver`, in each form that people have it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.config.project import load_project
from orchestrator.submit.inputs import Inputs
from orchestrator.submit.pull_request_config import limit_build
from tests.support.adbd import BUNDLED_ADB
from tests.support.artifacts import ARM_GCC
from tests.support.drivers import META, carried, compiled, lavapipe, library, source, write, zipped
from tests.support.helpers import require
from tests.support.projects import Project
from tests.support.submitting import prepare
from workers.common.errors import UsageError
from workers.device.carried_driver import ALIAS, DESCRIPTION, MANIFEST
from workers.device.library_alias import NAME_ROOM

HAL, ICD, PLAIN = "int HMI = 42;", "void vk_icdGetInstanceProcAddr(void) {}", "extern int HMI; int *other = &HMI;"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def described(files):
    return json.loads(files[DESCRIPTION])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["zip", "folder in a zip", "folder"])
def test_an_adrenotools_package_is_carried_unchanged_with_its_libraries(project, form, encoding):
    meta = json.dumps(META, indent=2).replace("\n", "\r\n").encode(encoding)
    members = {"meta.json": meta, "vulkan.test.so": library(HAL), "notgsl.so": library(PLAIN), "README.txt": b""}
    inside = {f"t/{name}": data for name, data in members.items()}
    driver, files = {
        "zip": ("t.adpkg.zip", {"t.adpkg.zip": zipped(members)}),
        "folder in a zip": ("T.ZIP", {"T.ZIP": zipped(inside | {"__MACOSX/t/._meta.json": b"\0"})}),
        "folder": ("t", inside),
    }[form]
    found = carried(project, driver, files)
    assert found.keys() == {DESCRIPTION, ALIAS, "vulkan-driver/libvulkan.test.so", "vulkan-driver/notgsl.so"}
    assert found["vulkan-driver/libvulkan.test.so"] == library(HAL)
    assert described(found)["title"].startswith("Test driver 7.1 (")
    assert (described(found)["loader"], described(found)["least_api"]) == ("android", 28)


def test_a_magisk_module_gives_only_its_driver(project):
    members = {f"system/vendor/lib64/hw/{name}.so": library(HAL) for name in ("gralloc.x", "vulkan.adreno")}
    found = carried(project, "m.zip", {"m.zip": zipped(members | {"module.prop": b"", "customize.sh": b"reboot"})})
    assert described(found)["library"] == "libvulkan.adreno.so"
    assert not any(b"reboot" in data for data in found.values())


@pytest.mark.parametrize("driver", ["mesa/share/icd.json", "mesa", "mesa/lib/libvulkan_x.so"])
def test_mesa_is_given_a_manifest_that_points_into_the_build(project, driver):
    manifest = {"ICD": {"library_path": "../lib/libvulkan_x.so", "api_version": "1.3.0"}}
    found = carried(project, driver, {"mesa/share/icd.json": manifest, "mesa/lib/libvulkan_x.so": library(ICD)})
    assert found.keys() == {DESCRIPTION, MANIFEST, "vulkan-driver/libvulkan_x.so"}
    assert json.loads(found[MANIFEST])["ICD"] == {"library_path": "./libvulkan_x.so", "api_version": "1.3.0"}


@pytest.mark.parametrize(
    ("driver", "content", "cause"),
    [
        ("d.zip", lambda: b"<html>", "d.zip is not a zip archive"),
        ("d.zip", lambda: zipped({"é/a.so": b""}).replace("é".encode(), b"\xff\xff"), "d.zip is not a zip archive"),
        ("d.zip", lambda: zipped({"é/a.so": b""}).replace("é".encode(), b"\xff\xff", 1), "cannot read .*a.so"),
        ("d.zip", lambda: zipped({"a.txt": b""}), "d.zip has no shared library"),
        ("d.zip", lambda: zipped({"meta.json": META}), "d.zip has no vulkan.test.so"),
        ("d.zip", lambda: zipped({"meta.json": b"{"}), "meta.json is not valid JSON"),
        ("d.zip", lambda: zipped({f"{n}.so": b"" for n in range(201)}), "over 200 libraries"),
        ("d.zip", lambda: zipped({f"vulkan.{n}.so": library(HAL) for n in "ab"}), "several drivers"),
        ("d.so", lambda: library(PLAIN), "d.so is no Vulkan driver: it exports neither HMI nor"),
        ("d.so", lambda: library(HAL)[:2000], "d.so is no Vulkan driver: .*(truncated|cut)"),
        ("d.so", lambda: b"version https://git-lfs", "Git LFS"),
        ("d.json", lambda: META, "is no ICD manifest"),
        ("d.json", lambda: {"ICD": {"library_path": "libx.so"}}, "does not show where libx.so is"),
        ("d.json", lambda: {"ICD": {"library_path": "./gone.so"}}, "there is no file .*gone.so"),
        ({"path": "d.so", "sha256": "a" * 64}, lambda: library(HAL), "has sha256"),
    ],
    ids=range(15),
)
def test_what_is_no_driver_is_refused_at_its_line(project, driver, content, cause):
    with pytest.raises(UsageError, match=f"phonerack.yml:3: builds.tool.driver: .*{cause}"):
        carried(project, driver, {driver if isinstance(driver, str) else driver["path"]: content()})


def test_an_app_cannot_be_given_a_driver(project):
    config = "builds: {b: {dir: bin, driver: d.so}}\nsuites: {s: {build: b, runtime: android-app, with: {until: x}}}"
    project.write({"phonerack.yml": config, "bin/app.apk": "", "d.so": ""})
    with pytest.raises(UsageError, match="suite s starts an app"):
        prepare(project)


def test_a_fork_cannot_name_a_driver_on_the_farms_disk(project):
    write(project, "/drivers/turnip.zip")
    loaded = load_project(project.path / "phonerack.yml")
    inputs, builds = Inputs(loaded, None, {}, None, None, None, None), loaded.config.builds
    assert limit_build(inputs, "tool", [builds["tool"]], trusted=False).config.builds["tool"].driver
    with pytest.raises(UsageError, match="a fork may name only"):
        limit_build(inputs, "tool", [builds["stock"]], trusted=False)


def test_a_driver_for_each_release_is_compared(project):
    write(project, "{rev}.so", {"v1.so": library(HAL), "v2.so": library(ICD)})
    config = project.path / "phonerack.yml"
    config.write_text(config.read_text().replace("[stock, tool]", "tool").replace("compare: {build: stock}", ""))
    sides = prepare(project, "v2", "v1").builds["tool"].sides
    assert [sides[side].files[1].path for side in ("base", "head")] == ["vulkan-driver/v1.so", "vulkan-driver/v2.so"]


def test_the_alias_of_an_arm_driver_answers_to_the_stock_name(project, tmp_path):
    require(shutil.which("qemu-aarch64"), "qemu-user")
    found = carried(project, "vulkan.adreno.so", {"vulkan.adreno.so": library(HAL, compiler=ARM_GCC)})
    code = '#include <dlfcn.h>\nint main() { return *(int *)dlsym(dlopen("vulkan.sdm845.so", RTLD_NOW), "HMI"); }'
    (tmp_path / "program").write_bytes(compiled(code, compiler=ARM_GCC))
    (tmp_path / "program").chmod(0o755)
    (tmp_path / "alias.so").write_bytes(found[ALIAS] + b"vulkan.sdm845.so" + bytes(NAME_ROOM))
    (tmp_path / "libvulkan.adreno.so").write_bytes(found["vulkan-driver/libvulkan.adreno.so"])
    env = "-E", "LD_PRELOAD=./alias.so", "-E", "LD_LIBRARY_PATH=."
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", *env, "./program"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == 42


@pytest.mark.slow
def test_stock_is_compared_with_a_carried_driver_and_repro_loads_it_too(project, attach_phone):
    attach_phone()
    write(project, str(lavapipe()), {"bin/program": compiled(source("make_device"), "-ldl")})
    stock, own = project.run()["jobs"][0]["cases"]
    assert "the phone's libvulkan_lvp.so on llvmpipe" in stock["checks"][0]["message"]
    [change] = own["drivers"]
    assert (change["base"][:11], change["head"][:18]) == ("the phone's", "libvulkan_lvp.so (")
    assert change["head"] in " ".join(project.phonerack("report", "--format", "text").stdout.split())
    script = project.phonerack("repro", "last", "build=tool").stdout
    env = os.environ | {"PATH": f"{Path(BUNDLED_ADB).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh"], input=script, env=env, capture_output=True, text=True, timeout=60)
    assert "GOPS=100" in done.stdout
    assert "repro/build/vulkan-driver/" in done.stderr.partition("with driver:")[2]
