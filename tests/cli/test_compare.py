"""`phonerack compare` works out a config, and its verdicts suit what differs between the sides."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compare.work_out import Question, kind_of, work_out
from orchestrator.config.project import load_project
from orchestrator.init.known_tools import known_tools
from orchestrator.init.siblings import sibling_files, sibling_folders
from tests.support import artifacts
from tests.support import runtime_samples as samples
from tests.support.output import LLAMA_FLAGS, script, timings, to_stderr
from tests.support.projects import CONFIG, Project, failed_checks, query
from workers.common.errors import UsageError

LLAMA = ("llama-bench", "llama-completion", "llama-perplexity")
TEA, OTHER_WORDS = "boil fresh water and warm the pot first.", "start with leaves of a high quality."


@pytest.fixture
def here(tmp_path, monkeypatch):
    folder = Project(tmp_path / "it's mine")
    monkeypatch.chdir(folder.path)
    return folder


def put(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def llama(folder, programs=LLAMA, change=":"):
    """Scripts that take their figures from the end of the model's file. `change` is what this release alters."""
    read = f'eval "$(tail -n 1 "$model")"; {change}'
    bodies = {
        "llama-bench": "rows 80 $rate",
        "llama-completion": f'echo "$words"; {to_stderr(timings())}',
        "llama-perplexity": 'echo "[1]$ppl,[2]$ppl,"; echo "Final estimate: PPL = $ppl +/- 0.1" >&2',
    }
    put({f"{folder}/{name}": script(LLAMA_FLAGS, read, bodies[name]) for name in programs})


def model(rate=20, words=TEA, ppl=10, **header):
    return artifacts.gguf_model(**header) + f"\nrate={rate} words='{words}' ppl={ppl}".encode()


def worked_out(base, head, **flags):
    """The comparison, and its config as it would be saved."""
    question = Question(base, head, **flags)
    found = work_out(question, kind_of(question))
    (path := Path.cwd() / ".compare.yml").write_text(found.config_text(path.parent))
    return found, load_project(path).config


def compare(here, *arguments, expect):
    done = here.phonerack("compare", *arguments, "--virtual", 1, "--json")
    assert done.returncode == expect, done.stderr + done.stdout[:3000]
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_another_model_may_word_its_text_differently_but_not_be_worse(here):
    llama("bin")
    put({"a.gguf": model(), "b.gguf": model(25, OTHER_WORDS, 10.1), "c.gguf": model(15, "the " * 30, 11)})
    before = set(here.path.rglob("*"))
    result, _ = compare(here, "a.gguf", "b.gguf", expect=0)
    assert [job["suite"] for job in result["jobs"]] == ["speed", "text", "quality"]
    assert (result["base"]["name"], result["warnings"]) == ("bin with model=a.gguf", [])
    assert set(here.path.rglob("*")) == before
    result, told = compare(here, "a.gguf", "c.gguf", "--save", "saved/c.yml", expect=1)
    assert failed_checks(result) == {"speed", "output", "metric"}
    again = here.run(*shlex.split(told.splitlines()[-1])[2:], expect=1)
    assert failed_checks(again) == {"speed", "output", "metric"}
    assert query("select count(*) from points") == [(0,)]


@pytest.mark.slow
def test_another_release_must_give_the_same_text_and_the_run_says_what_it_could_not_check(here):
    llama("releases/b1", LLAMA[:2])
    llama("releases/b2", change=f"words='{TEA[:-1]} of all.'")
    put({"m.gguf": model()})
    result, _ = compare(here, "releases/b1", "releases/b2", "--markdown", "r.md", expect=1)
    assert (failed_checks(result), result["base"]["name"], result["head"]["name"]) == ({"output"}, "b1", "b2")
    assert result["warnings"] == ["not checked: quality; there is no llama-perplexity in releases/b1"]
    assert "not checked" in Path("r.md").read_text()
    assert query("select count(*) from points") == [(0,)]


@pytest.mark.slow
@pytest.mark.parametrize("config", [{}, {"phonerack.yml": CONFIG.replace("tool.sh", "bench.sh")}], ids=["none", "own"])
def test_two_revisions_are_taken_exactly(here, config):
    here.commit({"bench.sh": "echo GOPS=50", **config})
    here.git("branch", "slow")
    here.commit({"bench.sh": "echo GOPS=100"})
    result, _ = compare(here, "main", "slow", expect=1)  # their merge base is `slow` itself
    assert (failed_checks(result), result["jobs"][0]["suite"]) == ({"speed"}, "main" if config else "speed")
    assert (here.git("status", "--short"), query("select count(*) from points")) == ("", [(0,)])


@pytest.mark.slow
def test_a_pass_names_what_was_not_checked_in_its_verdict(here):
    here.commit({"bench.sh": "echo done"})
    here.commit({"bench.sh": "sleep 0.1; echo done"})
    done = here.phonerack("compare", "HEAD~1", "HEAD", "--virtual", "1")
    assert done.returncode == 2 and "there is nothing to compare" in done.stderr
    here.commit({"bench.sh": "echo GOPS=100"})
    here.commit({"bench.sh": "true; echo GOPS=100"})
    result, _ = compare(here, "HEAD~1", "HEAD", expect=0)
    assert result["reason"].endswith("; not checked: output and quality")


def test_perplexity_is_not_compared_across_tokenizers(here):
    llama("bin")
    put({"a.gguf": model(), "b.gguf": model(tokens=51), "c.gguf": model(quant="Q8_0"), "own.txt": b"Words " * 400})
    found, config = worked_out("a.gguf", "b.gguf")
    assert (list(config.suites), "different tokenizers" in found.suites.unchecked["quality"]) == (
        ["speed", "text"],
        True,
    )
    found, config = worked_out("a.gguf", "c.gguf", text=Path("own.txt"), options={"threads": "6", "pp": "[8, 16]"})
    assert (config.models["corpus"].path, config.suites["speed"].with_["pp"]) == ("own.txt", [8, 16])
    assert [suite.with_["threads"] for suite in config.suites.values()] == [6, 6, 6]


def test_folders_far_apart_and_without_llama_bench(here):
    llama("old/build/bin", LLAMA[1:])
    llama("x/new/build/bin")
    put({"old/m.gguf": model()})
    found, config = worked_out("old", "x/new")
    assert (config.builds["programs"].dir, found.base.name, found.head.name) == ("{rev}/build/bin", "old", "x/new")
    assert [suite.runtime for suite in config.suites.values()] == list(LLAMA[1:])
    assert config.suites["speed"].expect == {"output": {"exact": True}}


def test_a_program_for_this_computer_gets_a_virtual_phone(here):
    put({"bin/llama-bench": artifacts.program(), "a.gguf": model(), "b.gguf": model(ppl=1)})
    found, config = worked_out("a.gguf", "b.gguf")
    assert (found.virtual, config.suites["speed"].with_["threads"]) == (1, 1)
    assert list(found.suites.unchecked) == ["output", "quality"]


@pytest.mark.parametrize("tool", known_tools(), ids=lambda tool: tool.runtime)
def test_each_runtime_that_init_knows_compares_models_and_releases(here, tool):
    contents = {
        "*.gguf": model,
        "*.tflite": artifacts.tflite_model,
        "*.litertlm": artifacts.litertlm_model,
        "*.onnx": lambda: (samples.onnx_model(Path(".net"), "Relu"), Path(".net").read_bytes())[1],
        "*.pte": samples.pte_model,
        "*.mnn": samples.mnn_model,
        "*.param": lambda: samples.NCNN_PARAM,
        "ggml-*.bin": samples.whisper_model,
        "*.serialized.bin": lambda: b"context",
    }
    put({f"{release}/{tool.programs[0]}": b"" for release in ("r1", "r2")})
    if mark := tool.suite.folder_with:
        a, b = "a", "b"
        put({f"{name}/{file}": b"{}" for name in "ab" for file in (mark, "weights")})
    else:
        pattern = (tool.needs | tool.extras)["model"].pattern
        a, b = (pattern.replace("*", name) for name in "ab")
        put(dict.fromkeys([a, b], contents[pattern]()) | {"tokenizer.json": b"{}", "speech.wav": b"RIFF"})
    options = {"shape": "8x8x3"} if tool.runtime == "ncnn" else {}
    models = worked_out(a, b, programs=Path("r1"), options=options)
    for found, config in models, worked_out("r1", "r2", model=Path(b), options=options):
        assert config.suites["speed"].runtime == tool.runtime
        assert found.base_models or found.base != found.head
        assert "quality" in found.suites.unchecked


@pytest.mark.parametrize(
    ("arguments", "flags", "cause"),
    [
        ("a.gguf r1", {}, "a.gguf is a model, but r1 is a folder"),
        ("a.gguf b.ggf", {}, "b.ggf is not on the disk"),
        ("a.gguf ./a.gguf", {}, "the same model"),
        ("v1 v2", {}, "not in a git repository"),
        ("a.gguf m.tflite", {}, "both sides need one runtime"),
        ("a.gguf cut.gguf", {}, "cut.gguf: "),
        ("a.gguf notes.txt", {}, "notes.txt is not a model"),
        ("a.gguf b.gguf", {}, "several folders could run the models: r1, r2"),
        ("a.gguf b.gguf", {"programs": Path("lite")}, "lite has no program that fits"),
        ("a.gguf b.gguf", {"model": Path("a.gguf")}, "A and B are the models"),
        ("r1 r2", {}, "several models fit: a.gguf, b.gguf"),
        ("r1 lite", {}, "both sides need the same program"),
        ("r1 r2", {"model": Path("m.tflite")}, "m.tflite is not a model that fits"),
        ("r1 r2", {"model": Path("gone.gguf")}, "cannot read"),
        ("r1 r2", {"model": Path("a.gguf"), "options": {"thread": "2"}}, "did you mean 'threads'"),
        ("r1 r2", {"model": Path("a.gguf"), "text": Path("notes.txt")}, "no llama-perplexity in r2"),
        ("a.gguf b.gguf", {"programs": Path("r1"), "text": Path("notes.txt")}, "notes.txt has 4 bytes"),
        ("a.gguf b.gguf", {"programs": Path("r1"), "text": Path("wide.txt")}, "wide.txt is not UTF-8"),
    ],
)
def test_arguments_that_do_not_fit_are_told_why(here, arguments, flags, cause):
    llama("r1")
    llama("r2", LLAMA[:1])
    put({"a.gguf": model(), "b.gguf": model(), "cut.gguf": model()[:300], "m.tflite": artifacts.tflite_model()})
    put({"notes.txt": b"text", "wide.txt": ("text " * 400).encode("utf-16"), "lite/benchmark_model": b""})
    with pytest.raises(UsageError, match=cause):
        worked_out(*arguments.split(), **flags)


def test_names_that_are_both_folders_and_branches_are_refused(here):
    here.commit({"main/a": "", "dev/a": ""})
    here.git("branch", "dev")
    with pytest.raises(UsageError, match="both on the disk and revisions"):
        kind_of(Question("main", "dev"))
    assert [kind_of(Question(*pair)) for pair in (("./main", "dev"), ("main", "HEAD"))] == ["folder", "revision"]


def test_saving_replaces_no_file(here):
    llama("bin")
    put({"a.gguf": model(), "b.gguf": model(), "mine.yml": b"mine"})
    with pytest.raises(UsageError, match=r"would replace mine\.yml"):
        worked_out("a.gguf", "b.gguf")[0].save(here.path / "mine.yml")
    assert (Path("mine.yml").read_text(), list(here.path.glob("*.txt"))) == ("mine", [])


@given(st.lists(st.lists(st.sampled_from(["a", "b", "a-b", "a.b"]), min_size=1, max_size=3), min_size=2, max_size=3))
def test_a_template_gives_back_each_path(parts):
    paths = [Path("/", *own) for own in parts]
    for found in sibling_folders(paths), sibling_files(paths):
        assert [found.template("x").replace("{x}", name) for name in found.names] == list(map(str, paths))
        assert all(found.names)
