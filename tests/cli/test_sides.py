"""Each side has the models and builds that its own commit's config names."""

import hashlib

import pytest

from orchestrator.planning.plan import CandidatePhone
from tests.support.submitting import models_of, prepare, text_of
from workers.common.errors import UsageError
from workers.protocol import PhoneFacts

CONFIG = """
models:
  m: {path: v1.bin}
builds:
  tool: {run: cp tool.sh $OUT}
suites:
  main:
    build: tool
    runtime: command
    with:
      model: m
      run: sh tool.sh {model}
      metrics: {gops: {regex: 'GOPS=([\\d.]+)', better: higher}}
"""
V2 = CONFIG.replace("v1.bin", "v2.bin")
BOTH = CONFIG.replace("builds:", "  other: {path: v2.bin}\nbuilds:")
FILLED = CONFIG.replace("v1.bin", "'{version}.bin'").replace("      run: sh", "      version: v1\n      run: sh")
SWEPT = CONFIG.replace("v1.bin", "'{version}.bin'") + "    matrix: {version: [v1, v3]}\n"


@pytest.fixture
def project(project):
    project.commit({".gitignore": "*.bin", "v1.bin": "100", "v2.bin": "77", "v3.bin": "5"})
    return project


def between(project, old, new, **request):
    for config in (old, new):
        project.commit({"phonerack.yml": config})
    return prepare(project, base="HEAD~1", **request)


@pytest.mark.slow
def test_a_worse_model_fails_and_bisection_finds_its_commit(project):
    prebuilt = {"run: cp tool.sh $OUT": "dir: ../bin"}.popitem()
    project.write({"../bin/tool.sh": 'echo "GOPS=$(cat "$1")"'})
    good, _, bad = (project.commit({"phonerack.yml": one.replace(*prebuilt)}) for one in (CONFIG, CONFIG, V2))
    done = project.phonerack("bisect", good, "--virtual", 1)
    assert (done.returncode, done.stdout[:12]) == (0, bad[:12]), done.stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CONFIG, V2),
        (BOTH, BOTH.replace("model: m", "model: other")),
        (CONFIG, V2.replace(" m:", " n:").replace("model: m", "model: n")),
        (CONFIG, V2.replace(" m:", " n:").replace("model: m", "model: n").replace("main:", "renamed:")),
        (FILLED, FILLED.replace("version: v1", "version: v2")),
        (FILLED, V2),
        (SWEPT, SWEPT.replace("[v1,", "[v2,")),
        (CONFIG.replace("    runtime:", "    expect: {nonsense: 1}\n    later: 1\n    runtime:"), V2),
    ],
    ids=["path", "option", "renamed", "all renamed", "value", "no value", "matrix", "invalid elsewhere"],
)
def test_the_base_has_its_own_model(project, old, new):
    submission = between(project, old, new)
    assert models_of(submission, *submission.suites) == ["100", "77"]


def test_what_the_base_lacks_is_the_heads(project):
    swept = between(project, SWEPT, SWEPT.replace("v3]", "v3, v2]"))
    assert [models_of(swept, cell=cell) for cell in range(3)] == [["100", "100"], ["5", "5"], ["77", "77"]]
    project.git("rm", "--quiet", "phonerack.yml")
    project.commit({})
    project.commit({"phonerack.yml": V2})
    assert models_of(prepare(project, base="HEAD~1")) == ["77", "77"]


def test_each_soc_has_each_sides_model(project):
    def phones():
        return [CandidatePhone(PhoneFacts(id=soc, soc=soc), soc) for soc in ("a1", "b2")]

    old = CONFIG.replace("{path: v1.bin}", "{by_soc: {a1: v1.bin, b2: v3.bin}}")
    [cell] = between(project, old, V2, phones=phones).suites["main"].cells
    assert [text_of(cell.on(soc).files[side]["model"]) for soc in ("a1", "b2") for side in ("base", "head")] == [
        *("100", "77"),
        *("5", "77"),
    ]


def test_a_named_head_has_its_commits_model_and_the_work_tree_the_disks(project):
    between(project, CONFIG, V2)
    project.write({"phonerack.yml": CONFIG.replace("v1.bin", "v3.bin"), "untracked.yml": V2})
    assert models_of(prepare(project, "HEAD", "HEAD~1")) == ["100", "77"]
    assert models_of(prepare(project, base="HEAD")) == ["77", "5"]
    assert models_of(prepare(project, "HEAD", "HEAD~1", config="untracked.yml")) == ["77", "77"]


def test_figures_are_not_filed_under_another_models_parameters(project):
    between(project, FILLED, FILLED.replace("version: v1", "version: v2"))
    assert (prepare(project, "HEAD").history, prepare(project, "HEAD~1").history) == (True, False)


def test_a_model_that_was_replaced_on_the_disk_is_found_by_its_hash_or_refused(project):
    old, new = (
        CONFIG.replace("v1.bin", f"v1.bin, sha256: '{hashlib.sha256(text).hexdigest()}'") for text in (b"100", b"77")
    )
    project.write({"v1.bin": "77"})
    with pytest.raises(UsageError, match=r"phonerack.yml of commit \w+:2: models.m: v1.bin has sha256"):
        between(project, old, new)
    project.write({"v1.bin": "100"})
    prepare(project, "HEAD~1")
    project.write({"v1.bin": "77"})
    assert models_of(prepare(project, base="HEAD~1")) == ["100", "77"]


@pytest.mark.parametrize("old", ["[", "just text", CONFIG.replace("path:", "pth:"), CONFIG.replace("l: m", "l: x")])
def test_a_base_whose_models_cannot_be_known_is_refused(project, old):
    with pytest.raises(UsageError, match=r"phonerack.yml of commit \w+:\d"):
        between(project, old, V2)


@pytest.mark.parametrize("name", ["tool", "renamed"])
def test_each_side_is_built_as_its_commit_says(project, name):
    new = CONFIG.replace("$OUT}", "$OUT -v, needs: i8mm}").replace("tool:", f"{name}:").replace(": tool", f": {name}")
    build = between(project, CONFIG, new).builds[name]
    assert [build.sides[side].run for side in ("base", "head")] == ["cp tool.sh $OUT", "cp tool.sh $OUT -v"]
    assert build.needs == ["i8mm"]


def test_a_prebuilt_folder_that_the_config_replaces_is_compared(project):
    project.write({"../b1/tool": "old", "../b2/tool": "new"})
    old, new = (CONFIG.replace("run: cp tool.sh $OUT", f"dir: ../{name}") for name in ("b1", "b2"))
    sides = between(project, old, new).builds["tool"].sides
    assert [text_of(sides[side].files[0]) for side in ("base", "head")] == ["old", "new"]


def test_models_named_after_releases_need_no_commit(project):
    config = CONFIG.replace("v1.bin", "'{rev}.bin'").replace("run: cp tool.sh $OUT", "dir: ../bin")
    project.write({"phonerack.yml": config, "../bin/tool": ""})
    assert models_of(prepare(project, "v2", "v1")) == ["100", "77"]


@pytest.mark.parametrize("how", ["committed", "not yet added"])
def test_a_config_that_was_renamed_is_followed(project, how):
    project.commit({"phonerack.yml": CONFIG})
    (project.path / "phonerack.yml").unlink()
    (project.commit if how == "committed" else project.write)({"ci.yml": V2})
    base = "HEAD~1" if how == "committed" else "HEAD"
    assert models_of(prepare(project, base=base, config="ci.yml")) == ["100", "77"]


def test_options_that_the_commits_set_differently_are_pointed_out(project):
    assert between(project, CONFIG, V2).warnings == []
    [warning] = between(project, CONFIG, CONFIG.replace("tool.sh {model}", "tool.sh {model} --slow")).warnings
    assert "set run of suite main differently" in warning
