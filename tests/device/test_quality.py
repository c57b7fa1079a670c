"""Datasets that programs answer on a virtual phone."""

import json
import shutil
import sys
import wave

import pytest

from tests.support.cells import codes, said
from tests.support.whisper import speak, whisper_files

# Item n is "n", and its answer is 2n. The body of the loop gets $n.
PROGRAM = """echo load >>"$HOME/loads"; while read -r line; do n=${{line#*: ?}}; n=${{n%??}}; {}; done"""
RIGHT = 'echo "{\\"answer\\": $((2 * n))}"'


@pytest.fixture
def ask(run_cell, tmp_path):
    def run(head, base=None, items=40, expect="", settings="", options=""):
        (tmp_path / "d.csv").write_text("prompt,expected\n" + "".join(f"{n},{2 * n}\n" for n in range(1, items + 1)))
        sides = [{"tool.sh": PROGRAM.format(body).encode()} if body else None for body in (head, base)]
        more = "quality: {dataset: d.csv, scorer: number}"
        return run_cell.tool("command", f"run: sh tool.sh, {options}", *sides, expect, settings, more)

    return run


def wrong_if(test):
    return f'if [ {test} ]; then echo \'{{"answer": "no idea"}}\'; else {RIGHT}; fi'


def test_a_proven_loss_fails_and_lists_the_flips(ask, run_cell):
    case = ask(wrong_if("$n -gt 20"), wrong_if("$n = 3"))
    assert codes(case, "failed") == ["quality worse"]
    assert "the score is 50.0%, against 97.5% with the base: 20 of 40 answers got worse, and 1 better" in said(case)
    [change] = case.quality.changes
    assert [flip.line for flip in change.flips] == [*range(22, 42), 4]
    assert (change.flips[0].prompt, change.flips[0].base, change.flips[0].head) == ("21", "42", "no idea")
    assert change.interval[0] < change.change == -47.5 < change.interval[1] < 0
    assert run_cell.shell('cat "$HOME/loads"').split() == ["load"] * 2
    assert not run_cell.shell("find /data/local/tmp/phonerack -name '*prompts*' -o -name 'items*'")


@pytest.mark.parametrize(
    ("test", "settings", "status", "code"),
    [
        ("$n -gt 37", {}, "inconclusive", "unknown quality too_few_items"),
        ("$n -gt 37", {"expect": "limit: {score_percent: 8%}"}, "passed", "passed quality same"),
        ("$n -gt 20", {"settings": "informing: score_percent"}, "passed", "notice quality worse"),
        ("$n -gt 40", {"expect": "score_percent: '> 100'"}, "failed", "failed metric bound"),
    ],
)
@pytest.mark.slow
def test_limits_and_bounds(ask, test, settings, status, code):
    case = ask(wrong_if(test), RIGHT, **settings)
    assert (case.status, code in codes(case)) == (status, True), said(case)


def test_two_sides_that_get_nothing_right_prove_nothing(ask):
    assert codes(ask(wrong_if("1"), wrong_if("2"), items=3), "unknown") == ["quality zero"]


def test_a_crash_names_its_item_and_fails_the_head(ask, run_cell):
    case = ask(f'echo $n >>"$HOME/asked"; [ $n != 3 ] || kill -SEGV $$; {RIGHT}', RIGHT, items=5)
    assert "failed launch launch_failed: the program died of SIGSEGV, at line 4 of items.jsonl, in 3 of 3" in said(case)
    assert (case.quality, run_cell.shell('cat "$HOME/asked"').split()) == (None, [*"12333"])


@pytest.mark.parametrize(
    ("body", "message"),
    [(f"[ $n = 2 ] || {RIGHT}", "gave 4 answers to 5 prompts"), (f"{RIGHT}; {RIGHT}", "gave more answers than the 5")],
)
@pytest.mark.slow
def test_answers_that_are_out_of_step_are_never_scored(ask, body, message):
    case = ask(RIGHT, body, items=5)
    assert f"unknown base side_unusable: the base is unusable: it {message}" in said(case)
    assert (case.status, case.quality.score, case.quality.changes) == ("inconclusive", 100, [])


@pytest.mark.slow
def test_a_program_that_holds_its_answers_back_is_told_to_flush(ask):
    [check] = [one for one in ask("sleep 60", items=2, settings="timeout_s: 1").checks if one.name == "launch"]
    assert "flush each answer" in check.advice


@pytest.mark.slow
def test_each_item_has_the_whole_time_limit_and_the_budget_ends_a_dataset(ask):
    assert ask(f"sleep 0.3; {RIGHT}", items=8, settings="timeout_s: 2").status == "passed"
    case = ask(f"[ $n -lt 3 ] || sleep 60; {RIGHT}", settings="budget_s: 4")
    assert "unknown quality out_of_time: the head had answered 2 of 40 items" in said(case)
    assert (case.status, case.quality) == ("inconclusive", None)


@pytest.mark.slow
def test_a_log_of_any_length_keeps_its_evidence_and_answers_are_no_evidence(ask, run_cell, files):
    log = "head -c 1000000 /dev/zero | tr '\\0' '\\n' >&2"
    imitation = 'echo "A: no usable GPU found $((2 * n))"'
    on_gpu = "[ $n != 1 ] || echo 'Replacing 9 out of 9 node(s) with delegate (LITERT_CL) node, yielding 1 partitions'"
    case = ask(f"{on_gpu}; {log}; {imitation}", expect="backend: gpu", options="output: {regex: '^A:(.*)'}")
    assert (case.status, case.quality.score) == ("passed", 100), said(case)
    kept = files.fetch(run_cell.launches[0].log).read_text()
    assert len(kept) < 3_000_000 and "no usable" not in kept
    answers = files.fetch(run_cell.launches[0].artifacts["answers.jsonl"]).read_text().splitlines()
    assert json.loads(answers[-1]) == {
        "line": 41, "prompt": "40", "expected": ["80"], "answer": " no usable GPU found 80", "score": 1
    }  # fmt: skip


SERVER = """
import http.server, json, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers()
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = "/".join(message["content"] for message in asked["messages"])
        self.send_response(400 if "long" in said else 200); self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": f"{said}/{asked['temperature']}"}}]}).encode())
if "--port" in sys.argv: http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
"""


def test_a_server_is_asked_each_prompt_as_text(run_cell, tmp_path):
    def run(*prompts):
        rows = (json.dumps({"prompt": text, "expected": f"Be brief/Q: {text}/0"}) for text in prompts)
        (tmp_path / "d.jsonl").write_text("\n".join(rows))
        head = {"llama-server": f"#!{sys.executable}{SERVER}".encode()}
        more = "quality: {dataset: d.jsonl, scorer: exact, template: 'Q: {prompt}'}"
        return run_cell.tool("llama-server", "model: m, system: Be brief", head, more=more, models={"m.bin": b"m"})

    case = run("$(reboot) `reboot` {model}", "'\"\n中")
    assert (case.status, case.quality.score, len(run_cell.launches)) == ("passed", 100, 1), said(case)
    assert "answered 400" in (message := said(run("a", "too long"))) and "at line 2 of" in message


@pytest.mark.slow
def test_real_whisper_gets_a_word_error_rate_from_one_load(run_cell, tmp_path, files):
    build, model = whisper_files()
    shutil.copytree(build, tmp_path / "build", symlinks=True)
    speak("The weather is nice today", tmp_path / "build/a b.wav")
    with wave.open(str(tmp_path / "build/silent.wav"), "w") as silent:
        silent.setparams((1, 2, 16_000, 0, "NONE", ""))
        silent.writeframes(bytes(200))

    def run(rows):
        (tmp_path / "d.csv").write_text(f"audio,transcript\n{rows}")
        options, more = "model: m, threads: 1, args: [-ac, '256']", "quality: {dataset: d.csv, scorer: wer}"
        models = {"m.bin": model.read_bytes()}
        return run_cell.tool("whisper-cli", options, tmp_path / "build", None, "backend: cpu", "", more, models)

    assert "line 3: the build of the head has no b.wav" in run("a b.wav,a\nb.wav,b\n").reason
    assert not run_cell.pushed_bytes
    case = run("silent.wav,Good morning\na b.wav,The weather is nice today.\nsilent.wav,Hello\n")
    [launch] = run_cell.launches
    first, spoken, last = map(json.loads, files.fetch(launch.artifacts["answers.jsonl"]).read_text().splitlines())
    assert (first["errors"], last["errors"]) == (2, 1)
    assert "today" in spoken["answer"] and spoken["errors"] < spoken["words"] == 5  # the voice is hard to understand
    assert (case.status, case.quality.metric) == ("passed", "word_error_percent")
    assert case.quality.score == 100 * (3 + spoken["errors"]) / 8
