"""Real whisper.cpp with real weights, on a virtual phone."""

import shutil
import struct
from pathlib import Path

import pytest

from tests.support.projects import Project
from tests.support.whisper import speak, whisper_files

pytestmark = pytest.mark.slow


@pytest.fixture
def whisper(tmp_path):
    project = Project(shutil.copytree(Path(__file__).parents[2] / "examples/whisper", tmp_path / "whisper"))
    (project.path / "models").mkdir()
    for _, model in map(whisper_files, ("f16", "q8_0")):
        (project.path / "models" / model.name).symlink_to(model)
    shutil.copytree(whisper_files()[0], project.path / "prebuilt", symlinks=True)
    speak("Good morning. It is a nice day.", project.path / "greeting.wav")
    return project


def test_the_example_gives_timings_and_the_words(whisper):
    [job] = whisper.run("--virtual", 1)["jobs"]
    assert [case["status"] for case in job["cases"]] == ["passed", "passed"]
    for case in job["cases"]:
        figures = {name: metric["value"] for name, metric in case["metrics"].items()}
        assert figures["latency_ms"] > figures["encode_ms"] > figures["decode_ms"] > 0
        assert figures["load_ms"] > 0


def test_a_missing_gpu_a_cut_model_and_unreadable_audio_each_fail(whisper):
    (whisper.path / "models/cut.bin").write_bytes(whisper_files()[1].read_bytes()[:-100])
    config = """
    models:
      tiny: {path: models/ggml-tiny-q8_0.bin}
      cut: {path: models/cut.bin}
      speech: {path: greeting.wav}
      text: {path: phonerack.yml}
    builds: {b: {dir: prebuilt}}
    measure: {launches: 1, warmup: 0}
    suites:
      gpu:
        build: b
        runtime: whisper-cli
        with: {model: tiny, audio: speech, gpu: true, threads: 1, beams: 1, args: [-ac, 256]}
      cut: {build: b, runtime: whisper-bench, with: {model: cut}}
      text: {build: b, runtime: whisper-cli, with: {model: tiny, audio: text}}
    """
    whisper.write({"phonerack.yml": config})
    cases = {job["suite"]: job["cases"][0] for job in whisper.run("--virtual", 1, expect=1)["jobs"]}
    assert {suite: case["failure"] for suite, case in cases.items()} == {
        "gpu": "cpu_fallback",
        "cut": "bad_model_file",
        "text": "missing_input",
    }
    assert cases["cut"]["launches"] == []
    assert cases["text"]["launches"][0]["exit_code"] == 0


def test_init_leads_to_the_real_benchmark(tmp_path):
    project = Project(tmp_path / "bench")
    shutil.copytree(whisper_files()[0], project.path / "prebuilt", symlinks=True)
    # A real model would take minutes. This one is one narrow layer, with no filters, words or weights.
    sizes = 256, 32, 32, 1, 1, 448, 32, 1, 1, 80, 1
    (project.path / "ggml-empty.bin").write_bytes(b"lmgg" + struct.pack("<14i", *sizes, 80, 0, 0))
    assert project.phonerack("init").returncode == 0
    config = project.path / "phonerack.yml"
    config.write_text(config.read_text().replace("[4]", "[1]") + "measure: {launches: 1, warmup: 0}\n")
    [case] = project.run("--virtual", 1)["jobs"][0]["cases"]
    assert all(case["metrics"][f"{stage}_ms"]["value"] > 0 for stage in ("encode", "decode", "batch_decode", "prompt"))
