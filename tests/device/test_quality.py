"""Datasets that programs answer on a virtual phone."""

import json
import shutil
import sys
import threading
import wave

import pytest

from tests.support.cells import codes, said
from tests.support.drivers import carried, compiled, lavapipe, source
from tests.support.helpers import wait_for
from tests.support.projects import Project
from tests.support.whisper import speak, whisper_files
from workers.common.errors import LabError

# Item n is "n", and its answer is 2n. The body of the loop gets $n.
PROGRAM = """echo load >>"$HOME/loads"; while read -r line; do n=${{line#*: ?}}; n=${{n%??}}; {}; done"""
RIGHT = 'echo "{\\"answer\\": $((2 * n))}"'


@pytest.fixture
def ask(run_cell, tmp_path):
    def run(head, base=None, items=40, expect="", settings="", options="", beside=None):
        (tmp_path / "d.csv").write_text("prompt,expected\n" + "".join(f"{n},{2 * n}\n" for n in range(1, items + 1)))
        sides = [
            {"tool.sh": PROGRAM.format(body).encode(), **(beside or {})} if body else None for body in (head, base)
        ]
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
    assert (case.quality, run_cell.shell('cat "$HOME/asked"').split()) == (None, [*"123" * 3])


@pytest.mark.parametrize(
    ("body", "message"),
    [(f"[ $n = 2 ] || {RIGHT}", "gave 4 answers to 5 prompts"), (f"{RIGHT}; {RIGHT}", "gave more answers than the 5")],
)
@pytest.mark.slow
def test_answers_that_are_out_of_step_are_never_scored(ask, body, message):
    case = ask(RIGHT, body, items=5)
    assert f"unknown base side_unusable: the base is unusable: it {message}" in said(case)
    assert (case.status, case.quality.score, case.quality.changes) == ("inconclusive", 100, [])


ON_GPU = "echo 'Replacing 9 out of 9 node(s) with delegate (LITERT_CL) node, yielding 1 partitions' >&2"
ON_CPU = "echo 'Replacing 9 out of 9 node(s) with delegate (TfLiteXNNPackDelegate) node, yielding 1 partitions' >&2"
FIRST_LOAD = '[ $(wc -l <"$HOME/loads") = 1 ]'
ASKED = 'echo $n >>"$HOME/asked"'


def asked(run_cell):
    return list(map(int, run_cell.shell('cat "$HOME/asked"').split()))


def at_load(first, later):
    return f'[ -n "$up" ] || if {FIRST_LOAD}; then {first}; else {later}; fi; up=1'


@pytest.fixture
def interrupted(ask, run_cell, adb, tmp_path):
    """Runs a program whose first launch ends at item 7 of 10, with its phone or by a kill."""

    def run(how, body, **more):
        signal = tmp_path / "signal"
        end = f'sleep 0.5; touch "{signal}"; sleep 60' if how == "lost" else "kill -9 $$"
        body = f"{ASKED}; if [ $n = 7 ] && {FIRST_LOAD}; then {end}; fi; {body}"
        if how == "lost":
            phone = run_cell.attach_phone()
            pulling = threading.Thread(target=lambda: (wait_for(signal.exists, 60), phone.unplug()))
            pulling.start()
            with pytest.raises(LabError):
                ask(body, items=10, **more)
            pulling.join()
            phone.plug_in(adb)
        return ask(body, items=10, **more)

    return run


RESUMED, AGAIN = [*range(1, 8), *range(5, 11)], [*range(1, 11)]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["lost", "killed"])
@pytest.mark.parametrize(("first", "again"), [(ON_GPU, []), (ON_CPU, AGAIN), (":", AGAIN)], ids=["gpu", "cpu", "mute"])
def test_answers_of_an_interrupted_launch_count_only_if_it_ran_in_the_same_place(
    interrupted, run_cell, how, first, again
):
    case = interrupted(how, f"{at_load(first, ON_GPU)}; {RIGHT}", expect="backend: gpu")
    assert asked(run_cell) == RESUMED + again
    assert (case.quality.score, codes(case, "passed")) == (100, ["offload backend"]), said(case)
    assert codes(case, "unknown") == ["launch launch_failed"] * (how == "killed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "order"),
    [("./program", RESUMED), ("env -u VK_DRIVER_FILES ./program", RESUMED + AGAIN), (":", [*range(1, 8), *AGAIN])],
    ids=["carried", "stock", "none"],
)
def test_answers_of_a_lost_launch_count_only_if_the_carried_driver_gave_them(
    interrupted, run_cell, tmp_path, first, order
):
    build = {"program": compiled(source("make_device"), "-ldl")} | carried(Project(tmp_path / "p"), str(lavapipe()))
    case = interrupted("lost", f"{at_load(first, './program')}; {RIGHT}", beside=build)
    assert (case.status, asked(run_cell)) == ("passed", order), said(case)


@pytest.mark.slow
def test_a_log_that_was_never_checked_backs_no_answer(interrupted, run_cell):
    case = interrupted("lost", f"{at_load('echo slow path', ':')}; {RIGHT}", expect="log: {forbids: slow path}")
    assert (case.status, asked(run_cell)) == ("passed", [*range(1, 8), *AGAIN]), said(case)


@pytest.mark.slow
def test_a_shared_answer_needs_the_evidence_of_the_launch_that_gave_it(run_cell, tmp_path):
    (tmp_path / "d.csv").write_text("prompt,expected\n1,2\n2,4\n3,6\n")
    head = {"tool.sh": PROGRAM.format(f"{ASKED}; {at_load(ON_CPU, ON_GPU)}; {RIGHT}").encode()}
    more = "quality: {dataset: d.csv, scorer: number}\n    matrix: {k: [a, b]}\n    compare: {k: a}"
    run_cell.tool("command", "run: 'sh tool.sh {k}'", head, more=more)
    assert asked(run_cell) == [1, 2, 3, 1, 2, 3, 3, 1, 2, 3]


@pytest.mark.slow
def test_launches_that_keep_running_in_other_places_give_no_verdict(ask):
    loads = '$(wc -l <"$HOME/loads")'
    place = f"case {loads} in 2|4) {ON_CPU}; [ $n != 7 ] || kill -9 $$;; *) {ON_GPU};; esac"
    case = ask(f"{ON_GPU}; {RIGHT}", f"{place}; {RIGHT}", items=10)
    assert (case.status, codes(case, "unknown")) == ("inconclusive", ["quality no_evidence"]), said(case)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["lost", "killed"])
@pytest.mark.parametrize("slip", ["continue", RIGHT], ids=["skipped", "doubled"])
def test_an_interruption_hides_no_answer_that_is_out_of_step(interrupted, how, slip):
    case = interrupted(how, f"if [ $n = 2 ] && {FIRST_LOAD}; then {slip}; fi; {RIGHT}")
    assert case.quality.score == 100, said(case)


@pytest.mark.slow
@pytest.mark.parametrize("item", [2, 6])
def test_a_program_that_always_skips_an_item_fails_although_it_was_interrupted(interrupted, item):
    case = interrupted("lost", f"[ $n = {item} ] || {RIGHT}")
    assert (case.status, case.quality) == ("failed", None)
    assert " answers to " in said(case)


@pytest.mark.slow
@pytest.mark.parametrize("base", [None, RIGHT])
def test_kills_at_new_items_never_fail_and_the_dataset_is_finished(ask, base):
    case = ask(f"[ $((i += 1)) -le 6 ] || kill -9 $$; {RIGHT}", base, items=20)
    assert (case.status, case.quality.score) == ("inconclusive", 100), said(case)
    assert "unknown launch launch_failed: the program died of SIGKILL, at line 8 of items.jsonl, in 4 of 5" in said(
        case
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("[ $n != 9 ] || kill -9 $$", "SIGKILL, at line 10 of items.jsonl, in 3 of 3"),
        ("kill -9 $$", "SIGKILL, in 3 of 3"),
        ("[ $n != 12 ] || kill -SEGV $$; [ $((i += 1)) -le 6 ] || kill -9 $$", "SIGSEGV, at line 13"),
    ],
)
def test_a_kill_that_recurs_at_one_item_fails_and_so_does_a_crash_among_kills(ask, fault, words):
    assert f"failed launch launch_failed: the program died of {words}" in said(ask(f"{fault}; {RIGHT}", items=20))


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
