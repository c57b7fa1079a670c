"""A carried Vulkan driver passes only on evidence that it was used.

The Khronos loader and lavapipe are real. Android's loader and its kind of driver are stand-ins around lavapipe.
"""

import json

import pytest

from tests.support import adbd
from tests.support.artifacts import ARM_GCC
from tests.support.cells import GOPS, codes, said
from tests.support.drivers import META, carried, compiled, lavapipe, library, source, zipped
from tests.support.helpers import require
from tests.support.projects import Project
from workers.device.adb_device import AdbDevice
from workers.device.carried_driver import DESCRIPTION
from workers.device.vulkan_use import from_mapped, from_the_loader, without_loader_lines

ICD = "void vk_icdGetInstanceProcAddr(void) {}"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def program():
    return {"program": compiled(source("make_device"), "-ldl")}


@pytest.fixture
def mesa(project, program):
    return program | carried(project, str(lavapipe()))


@pytest.fixture
def android(project, program, run_cell):
    run_cell.shell("setprop ro.hardware.vulkan adreno")
    driver = library(source("android_driver"), "-ldl")
    package = zipped({"meta.json": META, "vulkan.test.so": driver, "libsoftware.so": lavapipe().read_bytes()})
    system = {"libvulkan.so.1": library(source("android_loader"), "-ldl"), "dev/kgsl-3d0": b"x"}
    return program | system | {"hw/vulkan.adreno.so": driver} | carried(project, "t.zip", {"t.zip": package})


def launch(run_cell, files, command="./program", base=None, **more):
    return run_cell.tool("command", f"run: {json.dumps(command)}, {GOPS}", files, base, **more)


def of_driver(case):
    return [code for code in codes(case) if " driver " in code]


@pytest.mark.parametrize(
    ("command", "status", "code", "words"),
    [
        ("./program 2>&1", "passed", "notice driver driver_ran", "ran with libvulkan_lvp.so ("),
        ("unset VK_DRIVER_FILES; ./program", "failed", "failed driver driver_not_loaded", "took the phone's libvulkan"),
        ("ONLY_LOOK=1 ./program", "inconclusive", "unknown driver driver_not_loaded", "created no Vulkan device"),
        ("./program 600 2>/dev/null", "inconclusive", "unknown driver no_evidence", "nothing shows"),
    ],
    ids=["used", "stock", "only loaded", "silenced"],
)
def test_the_khronos_loader_tells_which_driver_made_the_device(run_cell, mesa, command, status, code, words):
    case = launch(run_cell, mesa, command)
    assert (case.status, of_driver(case)) == (status, [code])
    assert words in said(case)
    assert case.produced["head"].text.strip() in ("GOPS=100", "GOPS=50")


def test_a_driver_that_does_not_load_fails_although_the_program_goes_on(run_cell, mesa):
    case = launch(run_cell, mesa | {"vulkan-driver/libvulkan_lvp.so": b"damaged"})
    assert (case.status, of_driver(case)) == ("failed", ["failed driver driver_not_loaded"])
    assert "vulkan-driver/" in next(check.detail for check in case.checks if check.name == "driver")


@pytest.mark.slow
def test_a_base_whose_driver_did_not_load_is_nothing_to_beat(run_cell, mesa):
    case = launch(
        run_cell,
        mesa,
        base=mesa | {"vulkan-driver/libvulkan_lvp.so": b"damaged"},
        settings="informing: [peak_memory_mb], max_pairs: 8",
    )
    assert [(check.status, check.side) for check in case.checks if check.name == "driver"] == [
        ("notice", None),
        ("unknown", "base"),
    ]
    assert case.status == "inconclusive"


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("./program 1500", "notice driver driver_ran", "ran with Test driver 7.1 ("),
        ("STOCK=hw/vulkan.adreno.so ./program 1500", "failed driver driver_not_loaded", "vulkan.adreno.so"),
        ("ONLY_LOOK=1 ./program 500", "unknown driver no_evidence", "nothing shows"),
    ],
    ids=["used", "stock too", "only loaded"],
)
def test_androids_loader_is_given_the_driver_under_the_stock_name(run_cell, android, command, code, words):
    case = launch(run_cell, android, command)
    assert of_driver(case) == [code]
    assert words in said(case)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "how", "phone", "cause"),
    [
        ("int HMI;", {"compiler": ARM_GCC}, "true", "it is for aarch64"),
        ("int HMI;", {}, "true", "it is for Android's loader"),
        ("int HMI;", {}, "setprop ro.build.version.sdk 27", "it needs Android's API 28"),
        (ICD, {}, "mkdir /system/lib64; : >/system/lib64/libvulkan.so", "Android's loader reads no ICD manifest"),
    ],
    ids=["ABI", "no loader", "API", "manifest"],
)
def test_a_driver_that_the_phone_cannot_load_gives_no_verdict_and_is_not_pushed(
    run_cell, project, code, how, phone, cause
):
    run_cell.shell(phone)
    package = zipped({"meta.json": META, "vulkan.test.so": library(code, "-nostdlib", **how)})
    case = launch(run_cell, carried(project, "t.zip", {"t.zip": package}), "true")
    assert (case.status, run_cell.pushed_bytes) == ("inconclusive", 0)
    assert cause in case.reason


@pytest.mark.slow
def test_on_android_a_manifest_needs_a_loader_in_the_build_and_a_driver_without_glibc(run_cell, mesa):
    run_cell.shell("mkdir /system/lib64; : >/system/lib64/libvulkan.so")
    mesa["lib/libvulkan.so"] = b""
    assert "built for Linux with glibc" in launch(run_cell, mesa).reason
    mesa[DESCRIPTION] = json.dumps(json.loads(mesa[DESCRIPTION]) | {"needs_glibc": False}).encode()
    assert launch(run_cell, mesa).status == "passed"


@pytest.mark.slow
def test_androids_shell_and_tools_can_make_the_alias_and_read_the_mapped_files(run_cell, android, tmp_path):
    require(adbd.available(), "bubblewrap, iproute2 and tests/support/get-adbd.sh")
    getprop = '[ "$1" != ro.board.platform ] || echo adreno; [ $# != 0 ] || cat /etc/props'
    with adbd.real_adbd(tmp_path / "adbd", scripts={"getprop": getprop}) as server:
        phone = AdbDevice(server, adbd.SERIAL)
        case = launch(run_cell, android, "./program 1500", phone=phone)
    assert of_driver(case) == ["notice driver driver_ran"], said(case)


def test_a_job_with_no_driver_is_left_alone(run_cell):
    case = run_cell('echo "GOPS=1 $VK_LOADER_DEBUG"', options=GOPS, launches=1)
    assert (case.produced["head"].text.strip(), of_driver(case)) == ("GOPS=1", [])


@pytest.mark.parametrize("prefix", ["DRIVER:      ", "[Vulkan Loader] DRIVER:   ", "DRIVER | LAYER:  "])
def test_the_loaders_lines_are_read_and_left_out_in_each_spelling(prefix):
    printed = f'before\n{prefix}Using "Some GPU" with driver: "/a/libvulkan_x.so"\nERROR: the program\'s own\n'
    assert from_the_loader(printed).used == {"/a/libvulkan_x.so": "Some GPU"}
    assert without_loader_lines(printed) == "before\nERROR: the program's own\n"
    assert from_the_loader("ERROR: Found no drivers\n") is None


@pytest.mark.parametrize(
    ("more", "is_used"),
    [
        (["/dev/kgsl-3d0", "/system/lib64/libvulkan.so", "/b/vulkan-driver/libvulkan_helper.so"], True),
        (["/system/lib64/libvulkan.so"], False),
        (["/dev/kgsl-3d0", "/vendor/lib64/libOpenCL.so"], False),
        (["/dev/mali0", "/vendor/lib64/egl/libGLES_mali.so"], False),
        (["/dev/kgsl-3d0", "/vendor/lib64/hw/vulkan.adreno.so"], False),
    ],
    ids=["GPU memory", "only mapped", "OpenCL's memory", "Mali's own", "two drivers"],
)
def test_a_mapped_driver_counts_as_used_only_if_nothing_else_explains_the_gpus_work(more, is_used):
    use = from_mapped([frozenset(["/b/vulkan-driver/x.so", *more])], "/vulkan-driver/x.so")
    assert list(use.used) == ["/b/vulkan-driver/x.so"] * is_used
