"""`phonerack init` writes a config that runs."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from orchestrator.config.project import load_project
from orchestrator.init.config_text import scalar, thread_counts
from orchestrator.init.create_config import start
from orchestrator.init.known_tools import known_tools
from orchestrator.init.printed_metrics import figure_in_program
from tests.support import artifacts, coordinator
from tests.support import runtime_samples as samples
from tests.support.projects import Project
from tests.support.submitting import prepare
from workers.common.errors import UsageError
from workers.protocol import Cluster, PhoneFacts

MAIN = '#include <stdio.h>\nint main(void) {\n  printf("GOPS=%.1f\\n", 2.5);\n}\n'
LLAMA = {"CMakeLists.txt": 'project("llama.cpp" C CXX)\nadd_executable(llama-cli a.cpp)', "include/llama.h": ""}


@pytest.fixture
def folder(tmp_path):
    return Project(tmp_path / "it's 中: #1")


def init(folder, phones=(), force=False):
    started = start(folder.path, force, phones, builds_here=False)
    return started, load_project(folder.path / "phonerack.yml").config


def built_and_run(config, checkout, out):
    """Its one suite, with no farm: what the program printed, as its metric reads it."""
    [build], [suite] = config.builds.values(), config.suites.values()
    out.mkdir()
    env = os.environ | {"CC": "cc", "CXX": "c++", "OUT": str(out)}
    subprocess.run(["sh", "-ec", build.run], cwd=checkout, env=env, check=True, timeout=60)
    return subprocess.check_output(["sh", "-c", suite.with_["run"]], cwd=out, text=True, timeout=60).strip()


def cores(*sizes, **more):
    clusters = [Cluster(cores=[0] * size, max_mhz=1000 + index) for index, size in enumerate(sizes)]
    return PhoneFacts(id="p", abi="arm64-v8a", clusters=clusters, **more)


def test_an_empty_folder_leads_to_a_verdict(folder):
    started = json.loads(folder.phonerack("init", "--json").stdout)
    assert (started["found"], started["before"], started["next"]) == ([], [], ["phonerack run --virtual 1"])
    with (folder.path / "phonerack.yml").open("a") as config:
        config.write("measure: {launches: 1, warmup: 0}\n")
    [case] = folder.run("--virtual", 1)["jobs"][0]["cases"]
    assert case["metrics"]["latency_ms"]["value"] > 0
    schema = (folder.path / "phonerack.yml").read_text().split("$schema=")[1].split("\n")[0]
    assert json.loads((folder.path / schema).read_text())["title"] == "phonerack.yml"


@pytest.mark.parametrize("name", ["phonerack.yml", "phonerack.yaml"])
def test_only_force_replaces_a_config_and_nothing_the_sample(folder, name):
    folder.write({name: "mine", "phonerack-sample/bench.sh": "mine"})
    done = folder.phonerack("init")
    assert (done.returncode, done.stderr) == (2, f"phonerack: {name} is already here; --force replaces it\n")
    assert (folder.path / name).read_text() == "mine"
    assert start(folder.path, True, [], False).written == [name, ".phonerack.schema.json"]
    assert load_project(folder.path / name).cells
    assert (folder.path / "phonerack-sample/bench.sh").read_text() == "mine"


@pytest.mark.parametrize(
    "files",
    [
        {
            "my src/-it's: #a.c": '#include "k.h"\n' + MAIN.replace("2.5", "k()"),
            "my src/inc/k.h": "double k(void);",
            "lib/k.c": "double k(void) { return 2.5; }",
            "tests/check.c": "int main(void) { return 1; }",
            "third_party/x/bench.c": "int main(void) { return 1; }",
        },
        {"a b/Makefile": "CC = false\nBIN := fast\n$(BIN): m.o\n\t$(CC) -o $@ $^\nclean:\n\tfalse", "a b/m.c": MAIN},
        {"Makefile": "all: kernel\n", "kernel.c": MAIN},
        {"-my bench.sh": 'n=$(cat "n 1")\necho "GOPS=$n"', "n 1": "2.5", "clean.sh": "echo time=1; git clean -f"},
    ],
    ids=["sources", "make", "make's own rules", "script"],
)
def test_what_it_writes_from_a_subfolder_builds_and_runs(folder, files, tmp_path):
    folder.commit({f"$in here/{name}": text for name, text in files.items()})
    started, config = init(Project(folder.path / "$in here"))
    assert started.next == ["phonerack run --virtual 1"]
    assert built_and_run(config, folder.path, tmp_path / "out") == "GOPS=2.5"
    assert [suite.with_["metrics"]["gops"]["better"] for suite in config.suites.values()] == ["higher"]


def test_it_says_how_to_get_a_commit(folder):
    folder.write({"a.c": MAIN, "big.gguf": ""})
    commit = ["git add . ':!*.gguf'", 'git commit -m "First commit"', "phonerack run --virtual 1"]
    assert init(folder)[0].next == ["git init", *commit]
    folder.git("init", "--quiet")
    assert init(folder, force=True)[0].next == commit
    folder.git("commit", "--allow-empty", "-m", "Empty")
    assert init(folder, [cores(8)], force=True)[0].next == ["phonerack run"]


def test_cmake_programs_come_with_the_options_that_they_need(folder):
    top = """
        project(demo)  # add_executable(bench_in_a_comment)
        option(WITH_BENCH "Build (all) benchmarks" OFF)
        add_executable(${PROJECT_NAME} main.c)
        if(WIN32)
          add_executable(win_bench main.c)
        endif()
        IF (WITH_BENCH)
          add_subdirectory("a b")
        ENDIF()
    """
    inner = "add_executable(g g.cc)\ntarget_link_libraries(g benchmark::benchmark_main)\n"
    folder.write(
        {"CMakeLists.txt": top, "a b/CMakeLists.txt": inner + "set_target_properties(g PROPERTIES OUTPUT_NAME 10)"}
    )
    started, config = init(folder)
    [build], [suite] = config.builds.values(), config.suites.values()
    assert (build.recipe, build.targets, build.defines) == ("cmake", ["g"], {"WITH_BENCH": True})
    assert (suite.runtime, suite.with_) == ("google-benchmark", {"program": "10"})
    assert started.notes == ["other programs are left out: demo, win_bench"]


def test_llama_cpp_gets_a_real_model_and_the_phones_threads_and_features(folder):
    folder.commit({f"vendor/llama.cpp/{name}": text for name, text in LLAMA.items()} | {".gitignore": "*.gguf"})
    assert init(folder)[0].before == ["put the gguf file at model.gguf, or correct its path in phonerack.yml"]
    (folder.path / "~模型 #1.gguf").write_bytes(artifacts.gguf_model())
    (folder.path / "cut.gguf").write_bytes(artifacts.gguf_model()[:300])
    started, config = init(folder, [cores(6, 2, features=["asimddp", "i8mm"]), cores(4, 4)], force=True)
    assert (started.before, started.next) == ([], ["phonerack run"])
    assert started.notes[0].startswith("cut.gguf is not used: ")
    assert config.models["gguf"].path == "./~模型 #1.gguf"
    assert {build.source for build in config.builds.values()} == {"vendor/llama.cpp"}
    tuned = config.builds["llama-tuned"]
    assert (tuned.cflags, tuned.needs) == ("-march=armv8.2-a+dotprod+i8mm", ["asimddp", "i8mm"])
    assert config.suites["llama"].matrix == {"threads": [4, 6]}


def test_a_clone_of_llama_cpp_inside_the_folder_is_the_repository(folder):
    Project(folder.path / "llama.cpp").commit(LLAMA)
    started, config = init(folder)
    assert (config.repo, config.builds["llama"].source, started.next) == (
        "llama.cpp",
        ".",
        ["phonerack run --virtual 1"],
    )


def test_an_android_program_needs_a_real_phone(folder):
    folder.write({"1.10/lib/libx.so": "", "1.10/bin/notes": "text"})
    linked = artifacts.program(
        "int main(void) {}", "-Wl,--dynamic-linker=/system/bin/linker64", compiler=artifacts.ARM_GCC
    )
    (folder.path / "1.10/bin/benchmark_model").write_bytes(linked)
    (folder.path / "m.tflite").write_bytes(artifacts.tflite_model())
    started, config = init(folder)
    [build], [suite] = config.builds.values(), config.suites.values()
    assert (build.dir, build.target, suite.runtime) == ("1.10", "android-arm64-v8a", "benchmark_model")
    assert (started.before[0][:15], started.next) == ("connect a phone", ["phonerack run"])


def test_it_asks_a_farm_for_its_phones(cli_on_coordinator, folder):
    cli_on_coordinator.beat(phones=[coordinator.phone(model="Pixel 9")])
    told = folder.phonerack("init").stdout
    assert "Phones\n  Pixel 9\n" in told
    assert told.endswith("Next\n  phonerack run\n")


@pytest.mark.parametrize(
    ("phones", "threads"), [([], [4]), ([(4, 3, 1)], [4]), ([(2, 5, 1)], [4, 6]), ([(2, 6), (2,)], [2])]
)
def test_threads(phones, threads):
    assert thread_counts([cores(*sizes) for sizes in phones]) == threads


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ('  std::cout << "Elapsed: " << t << " ms";', ("elapsed", "lower", True)),
        ('  printf("n=%d\\ndecode = %.2f tok/s\\n", n, v);', ("decode", "higher", True)),
        ('  if (verbose)\n    printf("time=%f\\n", t);', ("time", "lower", False)),
        ('  printf("n=%d time=%f", n, t);', ("time", "lower", True)),
        ('  printf("sum=%d\\n", sum);', None),
    ],
)
def test_only_a_figure_that_is_always_printed_is_required(body, found):
    figure = figure_in_program(f"int main(int argc, char **argv)\n{{\n{body}\n}}\n")
    assert (figure and (figure.name, figure.better, figure.is_certain)) == found


@given(st.text(" \t'\"#:{}[],&*!|>%@`$\\-?~.=1eno中\u3000", min_size=1, max_size=6))
def test_any_name_survives_yaml(text):
    read = YAML(typ="safe", pure=True).load(f"block: {scalar(text)}\nflow: {scalar([text])}")
    assert read == {"block": text, "flow": [text]}


@pytest.mark.parametrize("tool", known_tools(), ids=lambda tool: tool.runtime)
def test_each_runtime_that_declares_a_first_suite_gets_a_valid_config(folder, tool):
    folder.write({f"prebuilt/{tool.programs[0]}": ""})
    started, config = init(folder)
    assert [suite.runtime for suite in config.suites.values()] == [tool.runtime]
    assert len([step for step in started.before if step.startswith("put ")]) == len(tool.needs) + bool(
        tool.suite.folder_with
    )


def test_a_runtime_gets_the_models_that_its_own_check_accepts(folder):
    folder.write({"mnn/benchmark.out": "", "mnn/llm_bench": "", "mnn/qwen/llm_config.json": "{}", "a.mnn": "tiny"})
    (folder.path / "b.mnn").write_bytes(samples.mnn_model())
    started, config = init(folder)
    assert {suite.runtime: suite.with_ for suite in config.suites.values()} == {
        "mnn": {"model": "mnn"},
        "mnn-llm": {"folder": "qwen", "pp": 64, "tg": 32},
    }
    assert config.models["mnn"].path == "b.mnn"
    assert started.notes == ["a.mnn is not used: the file is cut short, or is not an MNN model"]


def test_a_model_comes_with_the_file_that_is_named_after_it(folder):
    folder.write({"ort/onnxruntime_perf_test": "", "models/other.onnx.data": "x"})
    samples.onnx_model(folder.path / "models/net.onnx", "Relu", external=True)
    config = init(folder)[1]
    [suite] = config.suites.values()
    assert config.models[suite.with_["external_data"]].path == "models/net.onnx.data"


def test_sibling_releases_and_models_get_placeholders_and_quality_suites(folder):
    programs = ("llama-bench", "llama-completion", "llama-perplexity")
    folder.write({f"releases/{name}/{program}": "" for name in ("b999", "b1000", "b7") for program in programs})
    for name in ("smol-Q4_0", "smol-Q8_0", "zother"):
        (folder.path / f"{name}.gguf").write_bytes(artifacts.gguf_model(name[5:] if "-" in name else "Q8_0"))
    started, config = init(folder)
    assert started.next == ["phonerack run b1000 --base b999 --virtual 1"]
    assert [build.dir for build in config.builds.values()] == ["releases/{rev}"]
    assert config.models["gguf"].path == "smol-{quant}.gguf"
    assert {suite.runtime: suite.matrix["quant"] for suite in config.suites.values()} == {
        program: ["Q4_0", "Q8_0"] for program in programs
    }
    assert started.notes == [
        "other models are left out: zother.gguf; try `phonerack compare smol-Q4_0.gguf zother.gguf`"
    ]
    corpus = folder.path / config.models["corpus"].path
    assert len(corpus.read_text().split()) > 1500
    corpus.write_text("mine")
    (folder.path / "releases/b1000/llama-perplexity").unlink()
    assert init(folder, force=True)[0].notes[0].startswith("no suite checks the quality: put llama-perplexity beside")
    assert corpus.read_text() == "mine"


@pytest.mark.parametrize("in_git", [False, True])
def test_a_release_that_the_config_cannot_tell_apart_is_told_of_rev(folder, in_git):
    (folder.commit if in_git else folder.write)({"releases/b1/llama-bench": ""})
    init(folder)
    with pytest.raises(UsageError, match=r"revision 'b2'.*put \{rev\} in `dir`"):
        prepare(folder, "b2", "b1")
