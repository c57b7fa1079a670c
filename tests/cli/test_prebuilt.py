"""Programs as their makers publish them."""

from workers.build.tree import scan
from workers.common.blobs import hash_file
from workers.runtimes import Place


def test_a_downloaded_program_can_be_run(tmp_path):
    for name, start in {"tool": b"\x7fELF", "run.sh": b"#!/bin/sh", "liba.so": b"\x7fELF", "model": b"GGUF"}.items():
        (tmp_path / name).write_bytes(start)
        (tmp_path / name).chmod(0o644)
    assert [file.path for file in scan(tmp_path, hash_file).files if file.mode == 0o755] == ["run.sh", "tool"]


def test_a_programs_name_may_have_its_platform():
    def found(*files):
        return Place(files, {}, {}).program("new_main", "main")

    assert found("main.android_x86_64", "main.android_arm64", "main.linux_x86_64") == "./main.android_arm64"
    assert found("bin/android_aarch64_main") == "./bin/android_aarch64_main"
    assert found("main.android_arm64", "main") == "./main"
