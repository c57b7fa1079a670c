"""Real llama.cpp with real weights, through Celery and adb. `make demo-llama` prepares the files."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from shlex import quote

import pytest

from tests.support.helpers import require
from tests.support.output import script
from tests.support.projects import Project, query

EXAMPLE = Path(__file__).parents[2] / "examples/llama.cpp"


@pytest.fixture
def llama(tmp_path):
    require((EXAMPLE / "work/b9222").is_dir() and list(EXAMPLE.glob("work/*.gguf")), "`make demo-llama` to have run")
    project = Project(tmp_path / "llama")
    (project.path / "work").mkdir()
    for path in [EXAMPLE / "work/b9222", *EXAMPLE.glob("work/*.gguf")]:
        (project.path / "work" / path.name).symlink_to(path)
    return project


def write_thin_build(folder, program):
    """Runs the real program where it lies. The first and last tests flash its 520 MB, and the others need not."""
    folder.mkdir()
    (folder / program).write_bytes(script(f'exec {quote(str(EXAMPLE / "work/b9222/bin" / program))} "$@"'))
    (folder / program).chmod(0o755)


def test_a_short_form_of_the_example_stores_speeds_and_text_and_ends_with_a_pick(llama):
    config = (EXAMPLE / "phonerack.yml").read_text()
    short = config.replace("{launches: 3}", "{launches: 1, warmup: 0}").replace("tg: 16", "tg: 16, repetitions: 1")
    llama.write({"phonerack.yml": short, "corpus.txt": (EXAMPLE / "corpus.txt").read_text()})
    llama.run("b9222", "--virtual", 1)
    stored = query("select case_name, metric, value from samples join series on series.id = series_id")
    rates = {(case, metric): value for case, metric, value in stored if metric.endswith("_tps")}
    assert set(rates) == {
        ("pp16", "prefill_tps"),
        ("tg16", "decode_tps"),
        ("completion", "prefill_tps"),
        ("completion", "decode_tps"),
    }
    assert all(value > 0 for value in rates.values())
    [(text,)] = query("select produced -> 'head' ->> 'text' from cases where name = 'completion'")
    assert text.startswith(" Paris")

    words = shlex.split(re.search(r"phonerack (pick .*)\)", (EXAMPLE.parents[1] / "Makefile").read_text())[1])
    [choice] = json.loads(llama.phonerack(*words, "--json").stdout)
    assert choice["best"]["params"]["quant"] == "Q8_0"
    assert choice["best"]["figures"]["file_size_mb"] == pytest.approx(144.8, abs=0.1)
    out = [
        (row["params"]["quant"], row["reasons"][0]["code"]) for row in choice["rows"] if row["outcome"] == "ruled_out"
    ]
    assert (len(choice["rows"]), out) == (4, [("Q4_0", "limit")] * 2)


def test_q4_against_q8_fails_on_kl_divergence_and_two_chunks_cannot_decide_perplexity(llama):
    llama.write({name: (EXAMPLE / name).read_text() for name in ("quality.yml", "corpus.txt")})
    write_thin_build(llama.path / "work/thin", "llama-perplexity")
    result = llama.run("thin", "--virtual", 1, "--config", "quality.yml", expect=1)
    reference, smaller = result["jobs"][0]["cases"]
    [comparison] = [one for one in smaller["comparisons"] if one["metric"] == "perplexity"]
    assert (reference["status"], smaller["status"]) == ("passed", "failed")
    assert (comparison["against"], comparison["verdict"], comparison["pairs"]) == ("quant=Q8_0", "inconclusive", 1)
    assert -0.15 < comparison["interval"][0] < 0.05 < comparison["change"] < comparison["interval"][1] < 0.5
    assert comparison["base"] == reference["metrics"]["perplexity"]["value"]
    assert smaller["metrics"]["kl_divergence"]["value"] > 0.01
    assert len(smaller["launches"]) == 2


def test_a_build_against_itself_is_not_red(llama):
    # A marker makes the sides differ, so that they really are measured against each other.
    for release in ("a", "b"):
        write_thin_build(llama.path / release, "llama-completion")
        llama.write({f"{release}/marker": release})
    config = """
        models: {m: {path: work/SmolLM2-135M-Instruct-Q8_0.gguf}}
        builds: {b: {dir: "{rev}"}}
        suites:
          s:
            build: b
            runtime: llama-completion
            with: {model: m, prompt: The capital of France is, tokens: 4, context: 128, threads: 1}
            expect: {output: {exact: true}}
            measure: {max_pairs: 8}
    """
    llama.write({"phonerack.yml": config})
    [case] = json.loads(llama.phonerack("run", "b", "--base", "a", "--virtual", 1, "--json").stdout)["jobs"][0]["cases"]
    # A busy host may leave its speed undecided.
    doubts = {(one["name"], one["status"]) for one in case["checks"] if one["status"] in ("failed", "unknown")}
    assert doubts <= {("speed", "unknown")}
    assert min(one["launches"] for one in case["comparisons"] if one["decides"]) >= 7


def test_where_real_llama_cpp_does_its_work(llama, run_cell):
    require(list(Path("/usr/share/vulkan/icd.d").glob("lvp_*")), "Mesa's software Vulkan driver")
    build, models = EXAMPLE / "work/b9222", {"m.gguf": EXAMPLE / "work/SmolLM2-135M-Instruct-Q4_0.gguf"}

    def bench(options, expect=""):
        quick = "model: m, tg: 1, repetitions: 1, threads: 1"
        return run_cell.tool("llama-bench", f"{quick}, {options}", build, models=models, expect=expect)

    # The software GPU is used only if it is chosen.
    absent = bench("gpu_layers: 99, env: {GGML_VK_VISIBLE_DEVICES: ''}")
    assert (absent.status, absent.failure) == ("failed", "cpu_fallback")
    lavapipe = "env: {GGML_VK_VISIBLE_DEVICES: 0}"
    part = bench(f"gpu_layers: 10, {lavapipe}, args: [--no-warmup]", "backend: vulkan")
    assert (part.status, part.offload["head"][0].share_text) == ("passed", "10 of 31 layers (32.3%)")
    hollow = bench(f"gpu_layers: 99, {lavapipe}, args: [--no-warmup, -ot, 'ffn_.*=CPU']")
    assert (hollow.status, "claims 31 of 31 layers" in hollow.reason) == ("failed", True)

    options = "model: m, prompt: The capital of France is, tokens: 4, context: 128, threads: 1"
    served = run_cell.tool("llama-server", options, build, models=models, expect="backend: cpu")
    assert (served.status, "ttft_ms" in served.better) == ("passed", True)


def test_q8_against_q4_names_the_dot_product_kernels(perf, llama, run_cell):
    def side(quant):
        model = EXAMPLE / f"work/SmolLM2-135M-Instruct-{quant}.gguf"
        # The model that the runtime names is replaced with this side's.
        real = f'exec {quote(str(EXAMPLE / "work/b9222/bin/llama-bench"))} -m {quote(str(model))} "$@"'
        return {"llama-bench": script('[ "$1" != -m ] || shift 2', real)}

    options = "model: m, tg: 24, repetitions: 1, threads: 1, env: {GGML_VK_VISIBLE_DEVICES: ''}"
    more = {"models": {"m": b""}, "settings": "budget_s: 1, preflight: false", "profile_when": "always"}
    for _ in range(3):  # a busy host can leave them in doubt
        profile = run_cell.tool("llama-bench", options, side("Q8_0"), side("Q4_0"), **more).profile
        if (ends := (profile.rows[0].verdict, profile.rows[-1].verdict)) == ("worse", "better"):
            break
    assert ends == ("worse", "better"), profile.rows
    assert re.fullmatch(r"ggml_(vec_dot|gemv)_q8_0.*", profile.rows[0].name)
    assert re.fullmatch(r"ggml_(vec_dot|gemv)_q4_0.*", profile.rows[-1].name)


def test_operators_come_from_real_vulkan_timings(llama, run_cell):
    require(list(Path("/usr/share/vulkan/icd.d").glob("lvp_*")), "Mesa's software Vulkan driver")
    write_thin_build(llama.path / "thin", "llama-bench")
    options = "model: m, tg: 1, repetitions: 1, threads: 1, gpu_layers: 3, args: [--no-warmup]"
    models = {"m.gguf": EXAMPLE / "work/SmolLM2-135M-Instruct-Q4_0.gguf"}
    options += ", env: {GGML_VK_VISIBLE_DEVICES: 0}"
    rows = run_cell.tool(
        "llama-bench", options, llama.path / "thin", models=models, profile_when="always"
    ).profile.operators
    assert {row.place for row in rows} == {"vulkan"} and all(row.head_ms > 0 for row in rows)
    assert {"MUL_MAT_VEC q4_0", "GLU"} <= {row.name for row in rows}


def test_a_dataset_finds_a_ruined_quantisation_and_passes_the_model_against_itself(llama):
    llama.write({name: (EXAMPLE / name).read_text() for name in ("answers.yml", "facts.csv")})
    write_thin_build(llama.path / "work/thin", "llama-server")
    sound = EXAMPLE / "work/SmolLM2-135M-Instruct-Q8_0.gguf"
    quantize = [EXAMPLE / "work/conda/bin/llama-quantize", "--allow-requantize", sound, "ruined.gguf", "TQ2_0", "1"]
    subprocess.run(quantize, cwd=llama.path, check=True, capture_output=True, timeout=120)
    # A file of another name is launched apart, and not taken for the same side.
    for name in ("sound", "again"):
        (llama.path / f"{name}.gguf").symlink_to(sound)
    config = (llama.path / "answers.yml").read_text().replace(f"work/{sound.name}", "'{file}.gguf'")
    llama.write(
        {"answers.yml": f"{config}    matrix: {{file: [sound, again, ruined]}}\n    compare: {{file: sound}}\n"}
    )
    first, again, ruined = llama.run("thin", "--virtual", 1, "--config", "answers.yml", expect=1)["jobs"][0]["cases"]
    assert [case["status"] for case in (first, again, ruined)] == ["passed", "passed", "failed"]
    assert (first["quality"]["items"], first["quality"]["score"] > 50, len(first["launches"])) == (100, True, 1)
    [same], [worse] = again["quality"]["changes"], ruined["quality"]["changes"]
    assert (same["verdict"], same["flips"], worse["verdict"]) == ("same", [], "worse")
    assert worse["lost"] > 30 and "Paris" in worse["flips"][0]["base"]
