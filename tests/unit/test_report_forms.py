"""What holds in every form of report."""

import cProfile
import io
import pstats
import re
from html import unescape
from xml.etree import ElementTree

import pytest
from rich.console import Console

from orchestrator.api_models.runs import MetricView, RunView
from orchestrator.cli.support.report_files import RENDERERS
from orchestrator.reports.history.nightly_digest import digest_of
from orchestrator.reports.run import sections
from orchestrator.reports.run.html import render_html
from orchestrator.reports.run.markdown import render_markdown
from orchestrator.reports.run.public_fields import FIELDS
from orchestrator.reports.run.redaction import redact
from orchestrator.reports.run.shapes import Lines, Section, Table
from orchestrator.reports.run.terminal import print_run
from tests.support.views import LAUNCH, START, build, case, job, run
from workers.protocol import Check, LibraryChange

SERIAL = "R5CT1234ABC"
DEVICE = {"id": f"{SERIAL}-0a1b2c3d", "serial": SERIAL}


def terminal(view):
    print_run(Console(file=(text := io.StringIO()), width=80), view)
    return text.getvalue()


FORMS = RENDERERS | {"terminal": terminal, "digest": lambda view: repr(digest_of("llama", START, 0, view, None))}


def words_of(form, view):
    """As a reader sees them, less the marks around code."""
    text = FORMS[form](view)
    if form == "html":
        text = re.sub(r"<style>.*</style>|<title>.*?</title>|<[^>]*>", "", text, flags=re.S)
    return " ".join(unescape(text).replace("`", "").split())


@pytest.mark.parametrize("form", FORMS)
def test_work_grows_no_faster_than_the_cases(form):
    def calls(count):
        wrong = [
            Check(name="output", code="differs", status="failed", message=f"line {n} is wrong") for n in range(count)
        ]
        view = run(job(*(case(f"row{n}", None, checks=[wrong[n]]) for n in range(count))))
        with cProfile.Profile() as profile:
            FORMS[form](view)
        return pstats.Stats(profile).total_calls

    calls(1)  # compiles the templates
    assert calls(400) <= 10.5 * calls(40)


@pytest.mark.parametrize("form", FORMS)
def test_no_control_byte_or_colour_code_is_written(form):
    text = "\x1b[31mred\x1b[0m \x1b]0;title\x07 \x9b\x00\x08"
    check = Check(name="output", code="differs", status="failed", message=text, detail=text, advice=text)
    view = run(job(case(text, checks=[check], output=text)), warnings=[text], head={"name": text})
    written = FORMS[form](view)
    assert not re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\[31m", written)
    assert "red " in written


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alias", ["s25", f"lab-{SERIAL}"])
def test_no_serial_number_is_shown(form, alias):
    crash = Check(
        name="launch",
        code="launch_failed",
        status="unknown",
        message=f"adb-{SERIAL}-x._tcp went away",
        detail=f"sn={SERIAL}",
    )
    launches = [LAUNCH.model_copy(update={"command": f"./tool {SERIAL}"})]
    cases = [case(checks=[crash], output=f"on {DEVICE['id']}", params={"sn": SERIAL}, launches=launches)]
    view = run(job(*cases, phone=alias, device=DEVICE, reason=f"lost {SERIAL} while pushing"))
    assert SERIAL not in FORMS[form](view)
    assert f"adb-{'s25' if alias == 's25' else 'phone …ABC'}-x._tcp went away" in words_of(form, view)
    assert SERIAL in view.reason and view.jobs[0].device.serial == SERIAL  # the JSON is left as it was


def test_a_serial_that_is_a_word_or_part_of_a_number_is_not_mistaken():
    check = Check(name="metric", code="bound", status="failed", message="unknown at 9123456")
    phones = [job(case(checks=[check]), device={"id": "p1", "serial": serial}) for serial in ("unknown", "12345")]
    assert "unknown at 9123456" in terminal(run(*phones))


@pytest.mark.parametrize("form", ["terminal", "md", "html", "junit", "digest"])
def test_with_no_verdict_the_first_lines_say_what_settles_it_once(form):
    advice = "Raise `measure.max_pairs`, or use `--suite gpu --base main`."
    missing = "decode_tps " + "may be slower, " * 70 + "for all we know"
    view = run(
        job(
            *(
                case(
                    name, checks=[Check(name="metric", code="bound", status="unknown", message=missing, advice=advice)]
                )
                for name in "ab"
            )
        )
    )
    view.reason = f"{missing} [gpu on s25]. To settle it: {advice}"
    text, settling = words_of(form, view), advice.replace("`", "")
    assert f"{missing} [gpu on s25]. To settle it: {settling}" in text.replace("\\", "")[:1900]
    assert "main.." not in text
    if form == "junit":
        [verdict] = ElementTree.fromstring(FORMS[form](view)).findall("*/testcase[@name='verdict']/error")
        assert verdict.get("message").endswith(advice) and verdict.text.endswith(advice)
    else:
        assert text.count(settling) == 1


def test_commands_in_advice_are_code():
    view = run(gaps=[{"message": "nothing was compared", "advice": "Use `--base main`."}])
    view.reason = "nothing was compared. To settle it: Use `--base main`."
    assert "Use `--base main`.**" in FORMS["md"](view) and "<code>--base main</code>" in FORMS["html"](view)


@pytest.mark.parametrize("status", ["failed", "inconclusive", "cancelled", "running"])
def test_junit_is_red_for_a_run_that_did_not_pass_though_every_case_did(status):
    view = run(job(case()), status=status, builds=[build("head", "built")])
    root = ElementTree.fromstring(FORMS["junit"](view))
    assert int(root.get("failures")) + int(root.get("errors")) == 1


@pytest.mark.parametrize("form", ["terminal", "md", "html", "junit"])
def test_a_merge_base_is_named_as_one(form):
    base = {"name": "main", "commit": "9f8e7d6" * 5}
    for trigger in ("cli", "pull_request"):
        text = words_of(form, run(job(case()), base=base | {"merge_base": True}, trigger=trigger))
        assert "against the merge base with main (9f8e7d6)" in text and text.count("merge base") == 1
    assert "against merge base main" in words_of(form, run(job(case()), base=base, trigger="pull_request"))


def test_the_worst_slowdown_leads_though_many_came_before_it():
    slow = [case(f"n={n}", "worse", -0.1) for n in range(40)]
    longer = case("longer", "worse", 0.8, metric="latency_ms")
    view = run(job(*slow, longer, case("third", "worse", -2 / 3)))
    assert re.search(r"^worse +gpu (\w+)", terminal(view), re.M)[1] == "third"
    markdown = FORMS["md"](view)
    assert markdown.startswith("**Fails: gpu third decoding is 67% slower") and " third`\n" in markdown
    assert re.search(r"<figcaption>.*?gpu (\w+)", FORMS["html"](view), re.S)[1] == "third"


@pytest.mark.parametrize("form", ["terminal", "md"])
@pytest.mark.parametrize("verdict", [None, "same", "worse"])
def test_load_time_and_memory_are_shown(form, verdict):
    cases = [case(name, verdict, 0.5, metric=name) for name in ("load_ms", "peak_memory_mb")]
    text = words_of(form, run(job(*cases, case("slow", "worse", -0.1))))
    assert re.search(r"gpu load_ms\W+load.* 30\b", text) and re.search(r"gpu peak_memory_mb\W+peak_memory.* 30\b", text)


def test_many_rebuilt_libraries_take_one_line():
    rebuilt = [LibraryChange(against="base", path=f"lib{n}.so", base="a" * 64, head="b" * 64) for n in range(25)]
    gone = LibraryChange(against="base", path="libOpenCL.so", base="a" * 64, head=None)
    view = run(job(case("a", "worse", -0.2, libraries=[*rebuilt, gone])))
    for form in ("terminal", "md"):
        text = words_of(form, view)
        assert "25 libraries of tool, against the base, were changed: lib0.so, lib1.so, lib2.so and 22 more" in text
        assert "libOpenCL.so of tool, against the base: removed" in text and "lib3.so" not in text
    assert "lib24.so" in words_of("html", view)


@pytest.mark.parametrize("form", ["terminal", "md", "html"])
def test_a_new_section_shows_in_each_form(form, monkeypatch):
    added = [
        Section("Energy", "figure", 1, Table(("case", "Joules"), [("tg64", "4.25")])),
        Section("Remarks", "remark", 1, Lines(["The charger was off"])),
    ]
    monkeypatch.setattr(sections, "SECTIONS", [*sections.SECTIONS, *(lambda _, one=one: one for one in added)])
    text = words_of(form, run(job(case())))
    assert [word for word in ("Energy", "Joules", "4.25", "Remarks", "The charger was off") if word not in text] == []


@pytest.mark.parametrize(("gaps", "listed"), [(["s24 is offline"], False), (["s24 is offline", "s25 is held"], True)])
def test_the_terminal_lists_what_was_not_tested_unless_the_decision_names_it_all(gaps, listed):
    view = run(job(case())).model_copy(update={"reason": "s24 is offline", "not_tested": gaps})
    assert ("Not tested\n" in terminal(view)) == listed
    assert "Not tested" in words_of("html", view)


def test_redaction_hides_a_field_until_it_is_listed(monkeypatch):
    view = run(job(case()), warnings=["a remark"])
    assert redact(view).warnings == ["a remark"]
    safe, scrubbed = FIELDS[RunView]
    monkeypatch.setitem(FIELDS, RunView, (safe, scrubbed.replace("warnings", "")))
    assert "a remark" not in redact(view).model_dump_json()


def test_energy_is_shown_with_its_source_and_the_speed_beside_it():
    slower = case("tg64", "worse", -0.11, energy={"source": "battery"})
    [speed] = slower.comparisons
    for metric, value, change in (("energy_mj_per_token", 870, -0.13), ("power_w", 4.5, -0.23)):
        slower.metrics[metric] = MetricView(value=value, samples=[value], throttled=[False], better="lower")
        found = {"metric": metric, "change": change, "verdict": "better", "decides": False}
        slower.comparisons.append(speed.model_copy(update=found))
    plugged = case("tg64", energy={"reason": "the phone is plugged in"})
    view = run(job(slower), job(plugged, phone="a52"))
    [line] = [line for line in render_markdown(view).splitlines() if "870" in line]
    cells = [cell.strip() for cell in line.replace("\\", "").split("|")[1:-1]]
    assert cells == [
        "better (informs only)",
        "s25",
        "gpu",
        "870 (-13.0%)",
        "4.5 (-23.0%)",
        "17.8 t/s (-11.0%)",
        "battery",
    ]
    assert "a52: the phone is plugged in" in render_html(view)
