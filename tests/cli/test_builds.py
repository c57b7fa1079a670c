import threading

import pytest

from tests.support.helpers import wait_for
from tests.support.projects import Project
from workers.build.builder import cache_key, run_recipe
from workers.build.git import Repository, open_repository
from workers.build.toolchain import find_toolchain
from workers.build.tree import scan
from workers.common.blobs import hash_file
from workers.common.errors import Cancelled, CodeError, UsageError
from workers.common.process import try_lock
from workers.protocol import BuildOrder, Recipe

pytestmark = pytest.mark.slow

ANDROID = "android-arm64-v8a"


def order(project, run, target="host", timeout_s=60):
    recipe = Recipe(repo=str(project.path), commit=project.git("rev-parse", "HEAD"), run=run, timeout_s=timeout_s)
    return BuildOrder(recipe=recipe, target=target, toolchain=find_toolchain(target).identity)


@pytest.fixture
def build(project, tmp_path_factory):
    def build(run, **more):
        scratch, wanted = tmp_path_factory.mktemp("build"), order(project, run, **more)
        places = {"scratch": scratch, "mirrors": scratch / "mirrors", "log": scratch / "log"}
        return run_recipe(wanted, find_toolchain(wanted.target), cancel=threading.Event(), progress=print, **places)

    return build


def fake_ndk(folder, version):
    compiler = folder / "toolchains/llvm/prebuilt/linux-x86_64/bin/aarch64-linux-android28-clang"
    compiler.parent.mkdir(parents=True, exist_ok=True)
    compiler.write_text(f"#!/bin/sh\necho clang {version}\n")
    compiler.chmod(0o755)


def test_a_build_sees_a_clean_checkout_and_none_of_the_farms_secrets(project, build, monkeypatch):
    monkeypatch.setenv("PHONERACK_TOKEN", "secret")
    project.write({"stray": "x", "tool.sh": "edited"})
    out = build('(ls; cat tool.sh; echo " $TARGET ${PHONERACK_TOKEN-none}"; git status --short) >"$OUT/seen"')
    assert (out / "seen").read_text() == "phonerack.yml\ntool.sh\necho GOPS=100 host none\n"


def test_submodules_are_at_their_pinned_commit_even_if_it_was_never_pushed(project, build, tmp_path):
    library = Project(tmp_path / "library")
    library.commit({"version": "published"})
    project.git("submodule", "add", library.path, "third party")
    inner = Project(project.path / "third party")
    inner.commit({"version": "pinned"})
    project.commit({})
    inner.commit({"version": "later"})
    assert (build('cp "third party/version" "$OUT"') / "version").read_text() == "pinned"


@pytest.mark.parametrize(
    ("run", "reason"), [("true", r"put nothing in \$OUT"), ('false\ntouch "$OUT/x"', "exited with status 1")]
)
def test_builds_that_fail(build, run, reason):
    with pytest.raises(CodeError, match=reason):
        build(run)


def test_a_build_past_its_deadline_is_ended_with_its_children(build, sleep):
    with pytest.raises(CodeError, match=r"did not finish within 0\.5 s"):
        build(f"{sleep} & {sleep}", timeout_s=0.5)
    wait_for(lambda: not sleep.alive(), 3)


def test_the_ndk_is_needed_only_by_a_build_that_calls_it(build, monkeypatch, tmp_path):
    assert (build('echo $TARGET >"$OUT/x"', target=ANDROID) / "x").read_text() == f"{ANDROID}\n"
    with pytest.raises(UsageError, match="needs the Android NDK"):
        build("$CC main.c", target=ANDROID)
    for version in ("9.1", "27.2"):
        fake_ndk(tmp_path / "sdk/ndk" / version, version)
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path / "sdk"))
    assert (build('$CC >"$OUT/x"', target=ANDROID) / "x").read_text() == "clang 27.2\n"


def test_the_ndks_cxx_library_goes_along_with_a_program_that_needs_it(build, monkeypatch, tmp_path):
    library = tmp_path / "toolchains/llvm/prebuilt/linux-x86_64/sysroot/usr/lib/aarch64-linux-android/libc++_shared.so"
    library.parent.mkdir(parents=True)
    library.write_text("library")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))
    for needed, shipped in (("libc++_shared.so", True), ("libm.so", False)):
        library = f"echo | /usr/bin/cc -shared -xc - -Wl,-soname,{needed} -o needed.so"
        out = build(f"{library} && /usr/bin/cc -shared -Wl,--no-as-needed ./needed.so -o $OUT/tool", target=ANDROID)
        assert (out / "lib/libc++_shared.so").exists() is shipped


def test_the_cache_key_changes_with_each_input_and_with_nothing_else(project, monkeypatch, tmp_path):
    def key(run="make", target=ANDROID, **more):
        return cache_key(order(project, run, target, **more))

    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))
    fake_ndk(tmp_path, 1)
    keys = [key(), key("make all"), key(target="host")]
    assert key(timeout_s=5) == keys[0]
    for change in (
        lambda: fake_ndk(tmp_path, 2),
        lambda: project.commit({}),
        lambda: monkeypatch.setenv("CFLAGS", "-g"),
    ):
        change()
        keys.append(key())
    assert len(set(keys)) == len(keys)


def test_links_inside_a_build_stay_links_and_others_become_files(tmp_path):
    (tmp_path / "outside").write_text("far")
    (tmp_path / "b/lib").mkdir(parents=True)
    (tmp_path / "b/lib/a.so.1").write_text("near")
    (tmp_path / "b/a.so").symlink_to(tmp_path / "b/lib/a.so.1")
    (tmp_path / "b/lib/far.so").symlink_to("../../outside")
    tree = scan(tmp_path / "b", hash_file)
    assert [(file.path, file.size) for file in tree.files] == [("lib/a.so.1", 4), ("lib/far.so", 3)]
    assert tree.links == {"a.so": "lib/a.so.1"}
    (tmp_path / "outside").unlink()
    with pytest.raises(CodeError, match=r"lib/far\.so is a symlink"):
        scan(tmp_path / "b", hash_file)


def test_the_wait_for_a_mirror_that_another_build_is_fetching_can_be_cancelled(project, tmp_path):
    mirror, cancel = open_repository(project.path.as_uri(), tmp_path / "mirrors"), threading.Event()
    cancel.set()
    with (mirror.path / "phonerack.lock").open("w") as lock:
        assert try_lock(lock)
        with pytest.raises(Cancelled):
            open_repository(project.path.as_uri(), tmp_path / "mirrors", cancel=cancel)


def test_a_commit_that_no_branch_of_a_shallow_clone_holds_can_be_checked_out(project, tmp_path):
    wanted = project.commit({"tool.sh": "wanted"})
    project.commit({"tool.sh": "later"})
    project.git("clone", "--depth=1", project.path.as_uri(), tmp_path / "shallow")
    Project(tmp_path / "shallow").git("fetch", "--depth=1", "origin", wanted)
    Repository(tmp_path / "shallow").checkout(wanted, tmp_path / "checkout")
    assert (tmp_path / "checkout/tool.sh").read_text() == "wanted"
