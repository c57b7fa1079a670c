"""Vulkan drivers and programs for tests: real lavapipe, and the C files in vulkan/."""

import io
import json
import shutil
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from tests.support.helpers import require
from tests.support.submitting import blobs, prepare

CONFIG = """
builds:
  stock: {dir: bin}
  tool: {dir: bin, driver: DRIVER}
suites:
  main:
    build: [stock, tool]
    compare: {build: stock}
    runtime: command
    with: {run: ./program, metrics: {gops: {regex: 'GOPS=(\\S+)', better: higher}}}
measure: {max_pairs: 8, launches: 1}
"""
META = {"name": "Test driver", "driverVersion": "7.1", "minApi": 28, "libraryName": "vulkan.test.so"}


def lavapipe():
    found = next(Path("/usr/lib").glob("*/libvulkan_lvp.so"), None)
    require(found, "Mesa's lavapipe")
    return found


def source(name):
    return (Path(__file__).parent / "vulkan" / f"{name}.c").read_text()


@cache
def compiled(code, *flags, compiler="gcc"):
    require(shutil.which(compiler), compiler)
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, "-x", "c", "-", "-o", f"{folder}/out", *flags]
        subprocess.run(command, input=code, text=True, check=True, timeout=60)
        return Path(folder, "out").read_bytes()


def library(code, *flags, **how):
    return compiled(code, "-shared", "-fPIC", *flags, **how)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, json.dumps(data) if isinstance(data, dict) else data)
    return content.getvalue()


def write(project, driver, files=None):
    project.write({"phonerack.yml": CONFIG.replace("DRIVER", json.dumps(driver))})
    for name, data in {"bin/program": b"", **(files or {})}.items():
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_bytes(json.dumps(data).encode() if isinstance(data, dict) else data)


def carried(project, driver, files=None):
    """The files that a `driver` adds to a build, by path."""
    write(project, driver, files)
    found = prepare(project).builds["tool"].sides["head"].files
    return {file.path: blobs().path(file.sha256).read_bytes() for file in found if file.path != "program"}
