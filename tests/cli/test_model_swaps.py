"""`--model` and `--base-model` compare two files as two commits are compared."""

import json

import pytest

from orchestrator.planning.plan import CandidatePhone
from tests.cli import test_sides
from tests.support.projects import Project, query
from tests.support.submitting import models_of, prepare, text_of
from workers.common.errors import UsageError
from workers.protocol import PhoneFacts

CONFIG = test_sides.CONFIG.replace("{path: v1.bin}", "{path: own.bin}\n  spare: {path: own.bin}")
PREBUILT = CONFIG.replace("run: cp tool.sh $OUT", "dir: bin")
SWEPT = CONFIG.replace("m: {path: own.bin}", "m: {path: '{quant}.bin'}") + "    matrix: {quant: [own, new]}\n"
TWO_SUITES = PREBUILT + "  plain: {build: tool, runtime: command, with: {run: 'true'}}\n"
TOOL = 'echo "GOPS=$(cat "$1")"'
FILES = {"own.bin": "90", "old.bin": "100", "new.bin": "77", "copy.bin": "77", "tool.sh": TOOL, "bin/tool.sh": TOOL}


@pytest.fixture
def project(project, monkeypatch):
    project.commit({".gitignore": "*.bin\nbin/", "phonerack.yml": CONFIG, **FILES})
    monkeypatch.chdir(project.path)
    return project


def swap(project, head="", base="", revisions=(), **request):
    return prepare(project, *revisions, models={"head": head.split(), "base": base.split()}, **request)


@pytest.mark.slow
def test_a_worse_model_fails_with_no_repository_and_a_rerun_needs_no_file(tmp_path):
    project = Project(tmp_path / "plain")
    project.write({"phonerack.yml": PREBUILT, **FILES})
    flags = "--model", "m=new.bin", "--base-model", "m=old.bin", "--virtual", 1
    assert "HEAD with m=new.bin against HEAD with m=old.bin" in project.phonerack("plan", *flags).stdout
    result = project.run(*flags, "--history", expect=1)
    assert result["reason"].startswith("gops is 23.0% worse than the base")
    assert "enters no trend" in result["warnings"][0]
    (project.path / "new.bin").unlink()
    again = json.loads(project.phonerack("rerun", "--virtual", 1, "--json").stdout)
    assert (again["status"], again["head"], again["base"]) == ("failed", result["head"], result["base"])
    assert query("select count(*) from points") == [(0,)]


@pytest.mark.parametrize(
    ("head", "base", "revisions", "models", "names"),
    [
        ("m=new.bin", "m=old.bin", (), ["100", "77"], ["HEAD with m=old.bin", "HEAD with m=new.bin"]),
        ("", "m=old.bin", (), ["100", "90"], ["HEAD with m=old.bin", "HEAD"]),
        ("m=new.bin", "", (), ["77"], ["HEAD with m=new.bin"]),
        ("m=new.bin", "", (None, "HEAD"), ["90", "77"], ["HEAD", "HEAD with m=new.bin"]),
    ],
    ids=["both", "base", "head", "head against the config"],
)
def test_each_flag_swaps_its_own_side_and_no_trend_gets_the_run(project, head, base, revisions, models, names):
    assert prepare(project).history
    submission = swap(project, head, base, revisions)
    assert models_of(submission) == models
    assert [one.name for one in (submission.base, submission.head) if one] == names
    assert (submission.history, submission.changed_sources, submission.warnings) == (False, None, [])


def test_both_sides_have_the_uncommitted_work(project):
    project.write({"tool.sh": "edited"})
    sides = swap(project, base="m=old.bin").builds["tool"].sides
    assert sides["base"] == sides["head"]
    assert sides["head"].commit != project.git("rev-parse", "HEAD")


def test_a_change_of_code_and_model_together_is_pointed_out(project):
    project.commit({"tool.sh": "edited"})
    [warning] = swap(project, "m=new.bin", revisions=(None, "HEAD~1")).warnings
    assert "may come from either" in warning
    [warning] = swap(project, "m=new.bin", "m=copy.bin", (None, "HEAD~1")).warnings
    assert "the same content on both sides" in warning


def test_a_path_starts_from_the_current_folder_and_is_read_from_the_disk(project, monkeypatch):
    project.commit({"a/v1/w.txt": "1", "a/v2/w.txt": "2"})
    project.write({"a/v1/w.txt": "edited"})
    monkeypatch.chdir(project.path / "a")
    monkeypatch.setenv("HOME", str(project.path))
    submission = swap(project, "m=v2/w.txt", "m=~/a/v1/w.txt", ("HEAD",))
    assert models_of(submission) == ["edited", "2"]
    assert (submission.base.name, submission.head.name) == ("HEAD with m=v1/w.txt", "HEAD with m=v2/w.txt")


def test_a_path_may_follow_the_matrix_and_one_base_may_serve_every_cell(project):
    project.commit({"phonerack.yml": SWEPT, "next/own.bin": "1", "next/new.bin": "2"})
    submission = swap(project, "m=next/{quant}.bin", "m=old.bin")
    assert [models_of(submission, cell=cell) for cell in (0, 1)] == [["100", "1"], ["100", "2"]]
    with pytest.raises(UsageError, match=r"one file for each quant, so PATH needs \{quant\}"):
        swap(project, "m=new.bin")


def test_a_swap_serves_every_soc_and_is_not_held_to_the_configs_hash(project):
    def phones():
        return [CandidatePhone(PhoneFacts(id=soc, soc=soc), soc) for soc in ("a1", "b2")]

    project.commit({"phonerack.yml": CONFIG.replace("m: {path: own.bin}", "m: {by_soc: {a1: own.bin}}")})
    assert models_of(swap(project, "m=new.bin", "m=old.bin", phones=phones)) == ["100", "77"]
    [cell] = swap(project, base="m=old.bin", phones=phones).suites["main"].cells
    assert [text_of(cell.on("a1").files[side]["model"]) for side in ("base", "head")] == ["100", "90"]
    assert not cell.serves("b2")
    project.commit({"phonerack.yml": CONFIG.replace("m: {path: own.bin}", f"m: {{path: gone, sha256: {'a' * 64}}}")})
    assert models_of(swap(project, "m=new.bin", "m=old.bin")) == ["100", "77"]


def test_a_suite_without_the_model_is_pointed_out(project):
    project.commit({"phonerack.yml": TWO_SUITES})
    assert swap(project, base="m=old.bin").warnings == [
        "no swapped model is used by suite plain; --suite leaves it out"
    ]
    with pytest.raises(UsageError, match="no chosen suite uses it, only main"):
        swap(project, base="m=old.bin", suites=["plain"])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("new.bin", "--base-model takes NAME=PATH, .* the config has m, spare"),
        ("m=", "takes NAME=PATH"),
        ("sparse=new.bin", "no model is called 'sparse'; did you mean 'spare'"),
        ("spare=new.bin", "--base-model spare: no suite uses it"),
        ("m=new.bin m=old.bin", "given twice"),
        ("m=absent.bin", "there is no file /.*/absent.bin$"),
        ("m={size}.bin", r"nothing sets \{size\}"),
        ("m=bin", "bin is a folder"),
        ("m=https://localhost/m.bin", "must be a local file"),
        ("m=" + "x" * 300, "--base-model m: "),
    ],
    ids=range(10),
)
def test_a_wrong_swap_is_refused_with_its_cause(project, given, cause):
    with pytest.raises(UsageError, match=cause):
        swap(project, base=given)


def test_a_revision_names_a_model_with_no_repository(tmp_path):
    project = Project(tmp_path / "plain")
    project.write({"phonerack.yml": PREBUILT.replace("m: {path: own.bin}", "m: {path: '{rev}.bin'}"), **FILES})
    assert models_of(prepare(project, "new", "old")) == ["100", "77"]
    project.write({"phonerack.yml": PREBUILT.replace("spare: {path: own.bin}", "spare: {path: '{rev}.bin'}")})
    with pytest.raises(UsageError, match="cannot find revision 'new'"):
        prepare(project, "new")


def test_a_hash_cannot_pin_a_revision_that_varies(project):
    pinned = f"m: {{hf: a/b/c, revision: '{{rev}}', sha256: {'a' * 64}}}"
    project.write({"phonerack.yml": PREBUILT.replace("m: {path: own.bin}", pinned)})
    with pytest.raises(UsageError, match=r"sha256 pins one file, so \{rev\} cannot vary"):
        prepare(project, "v2", "v1")
