"""The pull-request comment, read through GitHub's own renderer."""

import re
from html.parser import HTMLParser

import cmarkgfm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.reports.markdown_escaping import literal
from orchestrator.reports.run.markdown import render_markdown
from tests.support.views import build, case, job, run, skipped
from workers.protocol import Check

LINK = "https://farm.example.org/runs/412"
OUR_TAGS = {"p", "strong", "br", "code", "pre", "ul", "li", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
# What GitHub and GitLab look for after rendering, in all text that is not code.
FOUND_LATER = re.compile(r"[@$]|[#!&~%]\w|\bgh-\d|:[\w+-]+:|://|www\.|\b[0-9a-f]{7,40}\b", re.I | re.A)
TRICKS = [
    *("@octocat", "@org/team", "#12", "GH-12", "a/b#1", "!12", "%12", "~bug", ":tada:", "$x$", "a@example.org"),
    *("https://example.org", "www.example.org", "www", "<img src=x>", "<!--", "</details>", "![a](b)", "[a]: b"),
    *("[^1]", "&#64;a", "/close", "deadbeef", "```", "`" * 90, "~~~", "**", "__", "---", "1.", "1)", "\\|", "\n\n"),
    *"`|\\*_-+=#>:()[]!.'\" \t\n\r\0a1中\u202e\u2066\u2028\xa0\ud800",
]
hostile = st.lists(st.sampled_from(TRICKS) | st.text(max_size=3), max_size=8).map("".join)


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.open, self.links, self.rows, self.text, self.prose = [], [], [], [], "", ""
        # Raw HTML is let through, as GitHub does before it filters.
        options = cmarkgfm.Options.CMARK_OPT_UNSAFE | cmarkgfm.Options.CMARK_OPT_FOOTNOTES
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options))
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open.append(tag)
        self.links += [value for name, value in attributes if name == "href"]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_comment(self, data):
        self.tags.append("!--")

    def handle_data(self, data):
        self.text += data
        self.prose += " " if "code" in self.open else data
        if {"td", "th"} & set(self.open):
            self.rows[-1][-1] += data


def assert_inert(markdown, links=()):
    page = Page(markdown)
    assert (set(page.tags) - OUR_TAGS - {"a"}, page.links) == (set(), list(links))
    assert not FOUND_LATER.search(page.prose)
    assert not re.search("^/|[\u202a-\u202e\u2066-\u2069\0]", markdown, re.M)
    return page


@settings(max_examples=300)
@given(hostile)
@example("- a")
@example("12. a")
@example("a\\|b")
def test_literal_text_stays_text_in_every_place(text):
    inert = literal(text)
    alone = assert_inert(inert)
    assert set(alone.tags) <= {"p", "code"}
    shown = alone.text.strip()
    if text.isprintable():
        assert shown == " ".join(text.split())
    assert assert_inert(f"| a | b |\n|---|---|\n| {inert} | end |").rows[1] == [shown, "end"]
    if inert:
        bold = assert_inert(f"**{inert}** and {inert}.")
        assert (bold.text.strip(), bold.tags.count("strong")) == (f"{shown} and {shown}.", 1)


def test_ordinary_words_are_left_alone():
    plain = "decode_tps of Q4_0 is 41.5% worse (-43, +39) on s25, at 31 °C: it's 12 t/s; n=2 中文!"
    assert literal(plain) == plain
    assert literal("Thanks, @octocat (see #12).") == "Thanks, `@octocat` (see `#12`)."


@settings(max_examples=40)
@given(hostile.map(lambda text: text.replace("\ud800", "")), st.sampled_from(["failed", "unknown", "notice"]))
@example("1", "failed")
@example("", "failed")
def test_no_text_of_a_run_becomes_markup(text, status):
    check = Check(name="output", code="differs", status=status, message=text, detail=text, advice=text)
    cases = [
        case(text, "worse" if status == "failed" else "better", 0.3, checks=[check], metric=text),
        case(f"{text}2", against=text, differences={text: [text]}),
    ]
    view = run(job(*cases, phone=text, suite=text), absent=[text], head={"name": text}, warnings=[text])
    page = assert_inert(render_markdown(view, link=LINK), [LINK])
    assert [page.tags.count(tag) for tag in ("table", "tr", "details")] == [2, 4, 2]


def test_a_failure_reads_as_decision_table_evidence_and_gaps():
    moved = Check(
        name="offload", code="offload_fell", status="failed", message="on opencl, graph splits rose from 2 to 50"
    )
    same_text = Check(name="output", code="matches", status="passed", message="output is identical to the base")
    view = run(
        job(case("tg64", "worse", -0.41, checks=[moved]), case("pp64", checks=[same_text])),
        job(case("pp500", "better", 0.81), case("tg64", "inconclusive", -0.04, hot=3), phone="s26"),
        absent=["s24 is offline"],
        missing_phones=["s24"],
        trigger="pull_request",
    )
    markdown = render_markdown(view, link=LINK)
    assert markdown.startswith(
        "**Fails: gpu tg64 decoding is 41% slower on s25; on opencl, graph splits rose from 2 to 50.**  \n"
        "`a1b2c3d` against merge base `9f8e7d6`; 2 of 3 phones; 23 min.\n"
    )
    page = assert_inert(markdown, [LINK])
    assert page.rows[1] == ["worse", "s25", "gpu tg64", "decode", "20 t/s", "11.8 t/s", "-41% (-43, -39)", ""]
    assert [row[0] for row in page.rows] == ["", "worse", "better", "inconclusive", "", "same"]
    assert page.rows[3][-2:] == ["-4.0% (-6.0, -2.0)", "3 of 32 launches"]
    assert page.text.count("in 32 launches; launches started at 31.0 °C against 33.0 °C") == 2
    for words in ("it was compared with in 1 case", "Not tested\n\ns24 is offline", "Other results (1)"):
        assert words in page.text
    assert "Reproduce: `phonerack repro 412 --suite gpu --phone s25 tg64`\n\n**Next, to find the commit" in markdown


def test_when_all_is_well_it_is_two_lines():
    assert render_markdown(run(job(case(), virtual=True)), link=LINK).splitlines() == [
        "**Passes: 1 case on 1 phone; no slowdown over 2%.**  ",
        f"`a1b2c3d` against `9f8e7d6`; 1 of 1 phone (virtual); 23 min. [Full report]({LINK}).",
    ]


NOISE = {"metric": "decode_tps", "pairs": 20, "throttled": 0, "noise": 0.01, "detectable": 0.03}
KNOWN = Check(
    name="speed",
    code="worse",
    metric="decode_tps",
    side="base",
    status="known",
    message="decode_tps is 30.0% worse than the base (known: no kernel)",
)
WRONG = Check(name="output", code="differs", status="failed", message="output is empty")
KINDS = {
    "no phone": (run(absent=["no phone is attached"]), "No verdict: nothing ran: no phone is", "; no phone; "),
    "broken base": (
        run(job(case(verdict=None)), builds=[build("base", "failed", "exit 1\nno such header")]),
        "No verdict: the base does not build",
        "neither clears the change nor counts against it",
    ),
    "broken head": (
        run(job(skipped("a", "not built")), builds=[build("head", "failed", "exit 1\nno such header")]),
        "Fails: the head does not build",
        "no such header",
    ),
    "cancelled": (run(job(case()), status="cancelled", reason="cancelled by ci"), "No verdict: cancelled by ci", ""),
    "running": (run(job(status="queued"), status="running", finished_at=None), "No verdict yet", "0 of 1 phone."),
    "noise": (run(job(case(noise=[NOISE])), trigger="noise"), "Passes", "3.0%"),
    "alone": (run(job(case(verdict=None)), base=None), "Passes: 1 case on 1 phone; there was nothing to", "20 t/s"),
    "baseline": (
        run(job(case("a", "worse", -0.05, against="baseline"), baseline_run=7), base=None),
        "Fails: gpu decoding is 5.0% slower than the baseline on s25",
        "against baseline run 7",
    ),
    "reference": (run(job(case("a", "worse", -0.5, against="build=stock"))), "Passes", "worse (informs only)"),
    "known": (
        run(job(case("a", "worse", -0.3).model_copy(update={"checks": [KNOWN]}), case("b", checks=[WRONG]))),
        "Fails: output is empty in gpu (b) on s25.",
        "worse (known)",
    ),
    "on no phone": (run(job(case(), skipped("b", "lacks i8mm"))), "No verdict: 1 case of build tool", "1 of 1 phone;"),
    "skipped": (run(job(case(), skipped("b", "lacks i8mm")), job(case("b"), phone="s24")), "Passes", "2 of 2 phones;"),
}


@pytest.mark.parametrize(("view", "start", "words"), KINDS.values(), ids=KINDS)
def test_every_kind_of_run_says_what_it_proves(view, start, words):
    markdown = render_markdown(view)
    assert markdown.startswith(f"**{start}")
    assert words in assert_inert(markdown).text
    assert ("phonerack repro" in markdown) == any(case.launches for job in view.jobs for case in job.cases)


@pytest.mark.slow
def test_a_huge_run_fits_any_size_and_keeps_what_matters():
    log = "\n".join(["中`" * 50] * 200)
    cases = [
        case(
            f"n={n}",
            "worse",
            -0.2,
            checks=[Check(name="log", code="pattern", status="failed", message=f"{n} {log[:900]}", detail=log)],
        )
        for n in range(500)
    ]
    cases += [case(f"same {n}") for n in range(500)]
    jobs = [job(*cases, phone=f"phone-{n}") for n in range(4)]
    view = run(*jobs, absent=[f"away-{n} is offline" for n in range(25)])
    for most in (200, 700, 2_500, 9_000, 60_000):
        markdown = render_markdown(view, link=LINK, most_bytes=most)
        assert len(markdown.encode()) <= most
        text = assert_inert(markdown, [LINK]).text
        assert (text[:5], "Not tested" in text, "for lack of room" in text) == ("Fails", True, True)
    assert ["2000 other results" in text, "away-24" in text, "-20% (-22, -18)" in text] == [True] * 3
    with pytest.raises(ValueError, match="the shortest report takes"):
        render_markdown(view, link=LINK, most_bytes=50)


def test_a_link_cannot_end_early():
    page = Page(render_markdown(run(job(case())), link="https://farm.example.org/a) <b>?c=1&d"))
    assert page.links == ["https://farm.example.org/a%29%20%3Cb%3E?c=1&d"]


def test_a_report_to_share_names_the_phones_versions():
    shared = run(job(case()))
    assert ["**Phones**" in render_markdown(shared, setting=on) for on in (False, True)] == [False, True]
