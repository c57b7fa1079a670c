"""`phonerack compare` on real llama.cpp releases and real weights. `make test-llama` says how to get them."""

import json
from pathlib import Path

from tests.support.helpers import require
from tests.support.projects import phonerack

WORK = Path(__file__).parents[2] / "examples/llama.cpp/work"
Q8, Q4 = (WORK / f"SmolLM2-135M-Instruct-{quant}.gguf" for quant in ("Q8_0", "Q4_0"))
# A busy host may leave the speed undecided in any time, so little is spent on it.
QUICK = "--virtual", 1, "--json", "--time", "10s", "--with", "pp=8", "--with", "tg=4"


def compare(folder, *arguments):
    """The exit status, and for each suite the checks of its cases."""
    require(all(path.exists() for path in (Q8, Q4, WORK / "b8646", WORK / "b9222")), "`make demo-llama test-llama`")
    folder.mkdir()
    done = phonerack("compare", *arguments, *QUICK, cwd=folder)
    result = json.loads(done.stdout)
    assert (result["warnings"], list(folder.iterdir())) == ([], [])
    cases = {job["suite"]: job["cases"] for job in result["jobs"]}
    compared = {one["metric"] for case in cases["speed"] for one in case["comparisons"] if one["decides"]}
    assert compared >= {"prefill_tps", "decode_tps", "peak_memory_mb"}
    return done.returncode, cases["text"][0], cases["quality"][0]


def perplexity(case):
    [found] = [one for one in case["comparisons"] if one["metric"] == "perplexity"]
    return found


def output_codes(case):
    return {check["code"] for check in case["checks"] if check["name"] == "output"}


def test_q4_fails_against_q8_for_its_perplexity_and_not_for_its_wording(tmp_path):
    status, text, quality = compare(tmp_path / "empty", Q8, Q4, "--programs", WORK / "b9222", "--with", "chunks=8")
    assert (status, text["status"], quality["status"]) == (1, "passed", "failed")
    assert output_codes(text) >= {"differs", "sense"}
    assert perplexity(quality)["change"] > 0.05


def test_two_releases_give_the_same_text_and_perplexity(tmp_path):
    _, text, quality = compare(tmp_path / "empty", WORK / "b8646", WORK / "b9222", "--model", Q8, "--with", "chunks=2")
    assert (text["status"], quality["status"]) == ("passed", "passed")
    assert output_codes(text) == {"matches", "sense"}
    assert abs(perplexity(quality)["change"]) < 0.001
