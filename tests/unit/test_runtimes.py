"""Command lines, and output in the shapes that the tools print."""

import json
import shlex

import pytest

from tests.support.output import LATENCY, ON_THE_NPU, lm_summary, load, replacing, timings
from workers.common import patterns
from workers.common.errors import CodeError
from workers.runtimes import Output, Place
from workers.runtimes.interface import ToolError
from workers.runtimes.registry import load_runtime

TIMINGS = timings()


def read(name, stdout="", stderr="", **options):
    runtime = load_runtime(name)
    return runtime.read(runtime.options(**options), Output(stdout, stderr))


def words(name, help="", files=(), **options):
    runtime = load_runtime(name)
    place = Place(files or [f"bin/{name}"], {"model": "/m/a b.gguf"}, {}, scratch="/s", _ask=lambda _: help)
    return shlex.split(runtime.command(runtime.options(model="m", **options), place))


def test_llama_bench_asks_only_for_the_cases_that_were_written():
    assert words("llama-bench", pp=[64, 8], threads=4, device="HTP0", args=["-fa", 1]) == [
        *("./bin/llama-bench", "-m", "/m/a b.gguf", "-t", "4", "--device", "HTP0"),
        *("-p", "64,8", "-n", "0", "-r", "2", "-o", "jsonl", "-v", "-fa", "1"),
    ]


def test_llama_bench_keeps_prefill_decode_and_depth_apart():
    tests = [(64, 0, 0, 300.5), (0, 16, 0, 20.25), (0, 16, 512, 11), (64, 16, 0, 99), (0, 16, 0, 7)]
    rows = [json.dumps(dict(zip(("n_prompt", "n_gen", "n_depth", "avg_ts"), test, strict=True))) for test in tests]
    assert read("llama-bench", "\n".join([*rows, '{"n_prompt": 1, "n_g']), model="m").metrics == {
        "pp64": {"prefill_tps": 300.5},
        "tg16": {"decode_tps": 20.25},
        "tg16@d512": {"decode_tps": 11},
        "tg16#2": {"decode_tps": 7},
    }


def test_llama_completion_passes_the_prompt_as_text_and_trusts_only_stderr():
    prompt = "it's $(x) \\n 中"
    arguments = words("llama-completion", prompt=prompt)
    assert arguments[arguments.index("-p") + 1] == prompt
    imitation = TIMINGS.replace("25.00 tokens", "999.00 tokens") + load(25, HTP0=9)
    reading = read("llama-completion", imitation + "\n\n", TIMINGS, model="m", prompt="p")
    assert reading.metrics == {"completion": {"prefill_tps": 80, "decode_tps": 25, "load_ms": 210.5}}
    assert (reading.text, reading.offload) == (imitation.rstrip("\n"), [])


def test_llama_perplexity_survives_the_loss_of_its_summary():
    def metrics(stdout, stderr=""):
        return read("llama-perplexity", stdout, stderr, model="m", text="t").metrics["perplexity"]

    assert metrics("[1]9.5,[2]8.2,", "ETA 0.1 I Final estimate: PPL = 8.25 +/- 1.0") == {"perplexity": 8.25}
    assert metrics("[1]9.5,[2]8.2,", "calculating perplexity over 2 chunks") == {"perplexity": 8.2}
    assert metrics("[1]9.5,[2]8.2,", "calculating perplexity over 4 chunks") == {}
    row = "   {}      12.5000 ±    1.0000      -0.01000 ±    0.02000       {} ±    0.00100     1.000 ±  0.100 %    90.000 ±  1.000 %\n"  # noqa: E501
    assert metrics(row.format(1, "0.90000") + row.format(2, "0.04000")) == {
        "perplexity": 12.5,
        "kl_divergence": 0.04,
        "same_top_percent": 90,
    }


def test_a_build_without_the_program_says_so():
    with pytest.raises(CodeError, match="the build has no file called llama-bench"):
        Place(files=["llama-bench.txt"], paths={}, values={}).program("llama-bench")


OLD, RECENT = "--model --threads --no-mmap", "--model --device --fit -no-cnv --no-escape"


@pytest.mark.parametrize(
    ("name", "help", "options", "tail"),
    [
        ("llama-bench", "--model --flash-attn <0|1>\n--mmap <0|1>", {}, "-fa 1 --mmap 0 -p 512 -n 128 -r 2 -o json -v"),
        (
            "llama-bench",
            "--model -o <jsonl> --flash-attn <on|off>\n--load-mode",
            {},
            "-fa on --load-mode none -p 512 -n 128 -r 2 -o jsonl -v",
        ),
        ("llama-cli", f"{OLD} --flash-attn", {"device": "none"}, "-ngl 0 -fa --no-mmap {}"),
        ("llama-cli", f"{OLD} --device --flash-attn", {"device": "HTP0"}, "--device HTP0 -ngl 999 -fa --no-mmap {}"),
        (
            "llama-completion",
            f"{RECENT} --flash-attn [on|off|auto]",
            {},
            "-fa on --no-mmap {} -no-cnv --no-escape -lv 4",
        ),
        (
            "llama-cli",
            f"{RECENT} -st --show-timings --flash-attn [on|off]",
            {},
            "-fa on --no-mmap {} -st --no-escape -lv 4",
        ),
    ],
)
def test_flags_follow_the_programs_own_help(name, help, options, tail):
    prompt = {} if name == "llama-bench" else {"prompt": "p"}
    found = words(name, help, flash_attention=True, mmap=False, **options, **prompt)
    assert " ".join(found).partition(".gguf ")[2] == tail.format("-p p -n 64 -c 2048 -s 1 --temp 0")


@pytest.mark.parametrize("device", ["HTP0,HTP1", "HTP0/HTP1"])
def test_several_devices_share_the_model_in_every_tool(device):
    assert "HTP0/HTP1" in words("llama-bench", device=device)
    assert "HTP0,HTP1" in words("llama-completion", device=device, prompt="p")


@pytest.mark.parametrize("answer", ["", " Paris."])
def test_llamas_mark_for_the_end_is_no_part_of_the_answer(answer):
    assert read("llama-completion", f"{answer} [end of text]\n\n\n", TIMINGS, model="m", prompt="p").text == answer


def test_llama_completion_falls_back_to_the_programs_older_names_and_reads_the_chat_screen():
    assert words("llama-completion", files=["main", "x/llama-cli"], prompt="p")[1] == "./x/llama-cli"
    screen = "build : 1\n\n> Hi\nthere\n\nHello!\n\n[ Prompt: 9.5 t/s | Generation: 4.5 t/s ]\n\nExiting...\n"
    reading = read("llama-cli", screen, model="m", prompt="Hi\nthere")
    assert (reading.text, reading.metrics["completion"]["decode_tps"]) == ("Hello!", 4.5)


@pytest.mark.parametrize(
    ("options", "backend"),
    [
        ({}, None),
        ({"device": "HTP0,HTP1"}, "hexagon"),
        ({"device": "GPUOpenCL", "gpu_layers": 0}, "cpu"),
        ({"device": "none", "gpu_layers": 99}, "cpu"),
        ({"args": ["-ngl", "99"]}, "accelerator"),
    ],
)
def test_the_backend_that_llama_is_asked_for(options, backend):
    runtime = load_runtime("llama-bench")
    assert runtime.backend(runtime.options(model="m", **options)) == backend


def test_test_backend_ops_does_not_pass_by_skipping():
    def run(*rows, total=""):
        text = "".join(f"  ADD(type=f32): {row}\n" for row in rows)
        return read("test-backend-ops", f"Backend 1/2: Vulkan0\n{text}  {total}\n2/2 backends passed", device="Vulkan0")

    reading = run("\x1b[1;32mOK\x1b[0m", "not supported [Vulkan0] ", total="2/2 tests passed")
    assert reading.metrics == {"ops": {"tests_passed": 1, "tests_unsupported": 1}}
    with pytest.raises(ToolError, match="supports none of them"):
        run("not supported [Vulkan0] ", total="1/1 tests passed")
    with pytest.raises(ToolError, match="has no device Vulkan0"):
        run()


def test_benchmark_model_in_its_two_forms():
    files = ["benchmark_model", "lib/libQnnTFLiteDelegate.so", "lib/libLiteRtDispatch_Qualcomm.so"]
    assert words("benchmark_model", "", files, delegate="qnn", delegate_options={"htp_precision": "1"})[3:] == [
        "--external_delegate_path=./lib/libQnnTFLiteDelegate.so",
        "--external_delegate_options=backend_type:htp;log_level:3;htp_precision:1",
    ]
    assert words("benchmark_model", "", files[::2], delegate="qnn")[3:5] == [
        "--use_npu=true",
        "--dispatch_library_path=./lib",
    ]
    assert [words("benchmark_model", delegate=name)[3] for name in ("cpu", "nnapi")] == [
        "--use_xnnpack=false",
        "--use_nnapi=true",
    ]


def test_benchmark_model_may_ignore_none_of_the_users_flags():
    assert [word for word in words("benchmark_model", args=["--num_runs=3"]) if "runs" in word] == ["--num_runs=3"]
    warning = "WARN: Unconsumed cmdline flags: --use_xnnpack=true --gpu_bakend=cl --qualcomm_log_level=off\n"
    for options in ({"delegate_options": {"gpu_bakend": "cl"}}, {"args": ["--gpu_bakend=cl"]}):
        with pytest.raises(ToolError, match="ignored --gpu_bakend"):
            read("benchmark_model", LATENCY, warning, model="m", **options)
    assert read("benchmark_model", LATENCY, warning, model="m", args=["--qualcomm_log_level=off"]).metrics["inference"]


def test_qnn_is_the_npu_only_on_its_htp_backend():
    log = replacing(9, 9, "TfLiteQnnDelegate")
    readings = [read("qtld-net-run", log, model="m", inputs="list.txt", qnn_backend=name) for name in ("htp", "gpu")]
    assert [reading.offload[0].processor for reading in readings] == ["npu", "gpu"]
    assert words("qtld-net-run", inputs="list.txt")[3:] == [
        "--input",
        "list.txt",
        "--output",
        "output",
        "--backend",
        "htp",
    ]


def test_litert_lm_names_its_backend_and_does_not_believe_the_models_words():
    assert "--backend=cpu" in words("litert-lm", files=["litert_lm_main"])
    with pytest.raises(CodeError, match="takes no --benchmark_prefill_tokens"):
        words("litert-lm", "--model_path --backend --input_prompt", ["litert_lm_main"], pp=8)
    imitation = ON_THE_NPU + lm_summary(decode=999)
    reading = read("litert-lm", f"input_prompt: Hi\n{imitation}\n{lm_summary()}", model="m", prompt="Hi")
    assert (reading.text, reading.metrics["generation"]["decode_tps"], reading.offload) == (imitation.strip(), 30, [])


def test_litert_lm_main_is_not_trusted_with_the_flags_that_it_only_lists():
    shared = "Flags from runtime/engine/shared_flags.cc:\n --benchmark_prefill_tokens --benchmark_decode_tokens"
    shared += " --max_num_tokens --num_cpu_threads --litert_dispatch_lib_dir"
    plain, advanced = (
        f"Flags from runtime/engine/{name}.cc:\n --backend --model_path --input_prompt\n{shared}"
        for name in ("litert_lm_main", "litert_lm_advanced_main")
    )
    assert "--benchmark_prefill_tokens=8" in words("litert-lm", advanced, ["litert_lm_advanced_main"], pp=8)
    for options in ({"pp": 8}, {"prompt": "Hi", "context": 64}):
        with pytest.raises(CodeError, match="put litert_lm_advanced_main in the build"):
            words("litert-lm", plain, ["litert_lm_main"], **options)
    files = ["litert_lm_main", "libLiteRtDispatch_Qualcomm.so"]
    found = words("litert-lm", plain, files, prompt="Hi", backend="npu", threads=2)
    assert (found[0], found[-1]) == ("ln", "--num_cpu_threads=2")


def test_genie_prefers_its_profile():
    assert words("genie", "--profile FILE", ["genie-t2t-run"], prompt="Hi")[5:7] == ["--profile", "/s/profile.json"]
    screen = "[PROMPT]: say [BEGIN]: x\n\n[BEGIN]: Token Generation Rate: 999 toks/sec[END]"
    screen += "\nToken Generation Rate: 11 toks/sec"
    assert read("genie", screen, prompt="say [BEGIN]: x").metrics["generation"] == {"decode_tps": 11}
    reading = read(
        "genie", screen, '"token-generation-rate": {"value": 12, "unit": "toks/sec"}', prompt="say [BEGIN]: x"
    )
    assert (reading.text, reading.metrics["generation"]) == ("Token Generation Rate: 999 toks/sec", {"decode_tps": 12})


def test_command_reads_own_metrics_and_known_tools():
    table = "| llama 1B | CPU | 4 | pp512 | 140.50 ± 1.00 |\n| llama 1B | CPU | 4 | pp16+tg4 | 9.00 ± 1.00 |\n"
    litert = "INFO: Inference timings in us: Init: 1500, First inference: 9, Warmup (avg): 9, Inference (avg): 2.5e+06"
    metrics = {"gops": {"regex": r"GOPS=(\S+)", "better": "higher"}}
    reading = read("command", f"GOPS=1\n\x1b[1mGOPS=\x1b[0m2.5\n{table}", litert, run="x", metrics=metrics)
    assert reading.metrics == {
        "run": {"gops": 2.5, "load_ms": 1.5, "latency_ms": 2500},
        "pp512": {"prefill_tps": 140.5},
    }


def test_a_regex_that_never_ends_meets_a_deadline(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_TIMEOUT_S", 0.1)
    with pytest.raises(CodeError, match="ran for over"):
        read("command", "a" * 60 + "!", run="x", output={"regex": r"^(a|aa)+$"})
