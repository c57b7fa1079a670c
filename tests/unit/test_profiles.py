"""From simpleperf's traces to a verdict for each function."""

import json
import random
import re
import subprocess
from contextlib import suppress

import cmarkgfm
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.profile_findings import profile_lines
from orchestrator.reports.run.html import render_html
from orchestrator.reports.run.markdown import render_markdown
from orchestrator.reports.run.redaction import redact
from orchestrator.submit.changed_sources import defined_in
from tests.support import artifacts, views
from tests.support.traces import profile_of, simpleperf_trace, verdicts
from workers.artifacts.symbols import read_symbols
from workers.profiles.flame_graph import speedscope
from workers.profiles.functions import Functions, identifier_of
from workers.profiles.simpleperf_format import BadTrace
from workers.profiles.stacks import read_stacks
from workers.profiles.time_changes import compare_times, student_t
from workers.protocol import Tree

BASE = {("matvec", "main"): 2400, ("softmax", "main"): 800, ("rope", "main"): 400}
TRACE = simpleperf_trace({("matvec", "main"): 6, (("/system/lib64/libc.so", 77), "main"): 2})


def read(trace):
    functions = Functions()
    stacks = read_stacks(trace, functions, lambda _: None).times_ms
    return {tuple(map(functions.name, stack)): time_ms for stack, time_ms in stacks.items()}


def test_samples_are_added_up_by_stack():
    assert read(TRACE) == {("matvec", "main"): 6, ("(unnamed code) in libc.so", "main"): 2}


def test_every_cut_of_a_trace_is_refused():
    for length in range(len(TRACE)):
        with pytest.raises(BadTrace):
            read(TRACE[:length])
    with pytest.raises(BadTrace, match="lost 1 samples and kept 8"):
        read(simpleperf_trace({("a",): 8}, lost=1))


@given(st.integers(0, len(TRACE) - 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_garbled_trace_is_refused_or_has_all_its_samples(at, noise, inserted):
    with suppress(BadTrace):
        garbled = TRACE[:at] + noise + TRACE[at + (0 if inserted else len(noise)) :]
        assert read_stacks(garbled, Functions(), lambda _: None).samples == 8


def test_time_is_compared_and_not_shares():
    profile = profile_of(BASE, BASE | {("softmax", "main"): 2400}, sources={"a.c": ["rope"], "b.c": ["softmax"]})
    first = profile.rows[0]
    assert (first.name, first.change_ms, first.sources) == ("softmax", 1600, ["b.c"])
    assert verdicts(profile.rows, "worse", "better") == ["softmax"]
    low, high = first.interval_ms
    assert 1450 < low < 1600 < high < 1750
    assert profile_lines(profile) == [
        f"softmax takes 1,600 ms more ({low:,.0f} to {high:,.0f}), in b.c",
        "nothing else moved",
    ]
    assert [(one.name, one.depth, one.base_ms, one.head_ms) for one in profile.flame] == [
        *(("all", 0, 3600, 5200), ("main", 1, 3600, 5200)),
        *(("matvec", 2, 2400, 2400), ("rope", 2, 400, 400), ("softmax", 2, 800, 2400)),
    ]


def test_everything_can_get_slower():
    assert verdicts(profile_of(BASE, {stack: 2 * n for stack, n in BASE.items()}).rows, "worse") == [
        "matvec",
        "softmax",
        "rope",
    ]


@pytest.mark.parametrize("spinner", [("/x/libomp.so", "anything"), "ggml_barrier", "__sched_yield", "_ZN3ruy4WaitEv"])
def test_spinning_is_set_apart(spinner):
    profile = profile_of(BASE | {(spinner,): 500}, BASE | {(spinner,): 3000})
    assert (verdicts(profile.rows, "worse"), profile.waiting.verdict, profile.waiting.change_ms) == ([], "worse", 2500)
    assert profile_lines(profile)[1].startswith("waiting for other threads takes 2,500 ms more (")


def test_a_function_is_the_same_in_another_folder_version_or_clone():
    base = {(("/a/1/libggml.so.0.11.0", "_ZN4ggml3dotEi.isra.0"),): 900}
    head = {
        (("/a/2/lib/libggml.so.0.12.0", "_ZN4ggml3dotEi"),): 600,
        (("/a/2/lib/libggml.so.0.12.0", "_ZN4ggml3dotEi.cold"),): 300,
    }
    [row] = profile_of(base, head).rows
    assert (row.name, row.place, row.change_ms) == ("ggml::dot(int)", "libggml.so", 0)


def defining(*names):
    return artifacts.program("".join(f"void {name}(void) {{}}" for name in names) + "int main(void) {}", "-O0")


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ({"matvec": 2400, "normalise": 800, "rope": 400}, ("normalise", "renamed", ["softmax"], "same")),
        ({"matvec": 2400, "softmax_v2": 2400, "rope": 400}, ("softmax_v2", "renamed", ["softmax"], "worse")),
        ({"matvec": 3200, "rope": 400}, ("matvec", "inlined", ["softmax"], "same")),
        ({"matvec": 2400, "main": 800, "rope": 400}, ("main", "inlined", ["softmax"], "same")),
        ({"matvec": 900, "dot": 1500, "softmax": 800, "rope": 400}, ("matvec", "split", ["dot"], "same")),
        ({"matvec": 2400, "softmax": 800, "rope": 400, "check": 900}, ("check", "new", [], "worse")),
        ({"matvec": 2400, "rope": 400}, ("softmax", "gone", [], "better")),
        ({"matvec": 2400, "main": 2400, "rope": 400}, ("main", "inlined", ["softmax"], "worse")),
    ],
)
def test_code_that_moved_is_shown_as_such(files, head, expected):
    sides = {"base": [stack[0] for stack in BASE], "head": sorted(set(head) - {"main"})}
    trees = {side: Tree(files=[files.file("tool", defining(*names))]) for side, names in sides.items()}
    rows = profile_of(BASE, {(name,): count for name, count in head.items()}, trees=trees, fetch=files.fetch).rows
    assert [(row.name, row.fate, row.others, row.verdict) for row in rows if row.fate] == [expected]
    assert verdicts(rows, "worse", "better") == [expected[0]] * (expected[3] != "same")


@pytest.mark.parametrize(
    ("head", "blamed"),
    [({"matvec": 2400, "rope": 2400}, "rope"), ({"matvec": 2400, "rope": 400, "trace_it": 1150}, "trace_it")],
)
def test_a_deleted_function_does_not_excuse_an_unrelated_one(files, head, blamed):
    sides = {"base": [stack[0] for stack in BASE], "head": list(head)}
    trees = {side: Tree(files=[files.file("tool", defining(*names))]) for side, names in sides.items()}
    first, *_ = profile_of(BASE, {(name,): count for name, count in head.items()}, trees=trees, fetch=files.fetch).rows
    assert (first.name, first.verdict, first.others) == (blamed, "worse", [])


def test_a_function_that_moved_to_another_library_or_lost_its_name_is_not_blamed():
    def in_file(path, **counts):
        return {((path, name),): count for name, count in counts.items()}

    head = in_file("/x/libk.so", matvec=2400, rope=1200)
    assert verdicts(profile_of(in_file("/x/tool", matvec=2400, rope=400), head).rows, "worse", "better") == ["rope"]
    [row] = profile_of({(("/x/libk-1.2.so", 64),): 2800}, head).rows
    assert (row.name, row.verdict, row.change_ms) == ("(unnamed code) in libk.so", "worse", 800)


def test_a_name_with_barrier_in_it_is_not_waiting():
    profile = profile_of({("insert_barrier_nodes",): 500}, {("insert_barrier_nodes",): 2500})
    assert (verdicts(profile.rows, "worse"), profile.waiting) == (["insert_barrier_nodes"], None)


@pytest.mark.parametrize(("head_s", "is_hinted"), [(2, True), (1, False)])
def test_time_that_was_not_spent_on_the_cpu_is_pointed_out(head_s, is_hinted):
    profile = profile_of(BASE, BASE)
    launches = [one.model_copy(update={"duration_s": head_s if one.side == "head" else 1}) for one in profile.launches]
    assert ("look at sleeping" in profile_lines(profile.model_copy(update={"launches": launches}))[-1]) == is_hinted


def test_a_kernel_that_both_builds_have_is_not_taken_for_a_rename(files):
    trees = dict.fromkeys(["base", "head"], Tree(files=[files.file("tool", defining("dot_q4", "dot_q8"))]))
    rows = profile_of({("dot_q4",): 900}, {("dot_q8",): 1000}, trees=trees, fetch=files.fetch).rows
    assert [(row.name, row.verdict, row.fate) for row in rows] == [
        ("dot_q8", "worse", None),
        ("dot_q4", "better", None),
    ]


def test_a_stripped_file_gets_its_names_from_its_own_unstripped_copy(files, tmp_path):
    (whole := tmp_path / "whole").write_bytes(defining("matvec"))
    subprocess.run(["strip", "-o", tmp_path / "stripped", whole], check=True, timeout=30)
    [address] = [start for start, _, name in read_symbols(whole).functions if name == "matvec"]

    def names(copy):
        tree = Tree(
            files=[files.file("x/tool", (tmp_path / "stripped").read_bytes()), files.file("debug/tool.debug", copy)]
        )
        stacks = {(("/data/local/tmp/x/tool", address + 1),): 100}
        return [row.name for row in profile_of({}, stacks, trees={"head": tree}, fetch=files.fetch).rows]

    assert names(whole.read_bytes()) == ["matvec"]
    assert names(defining("other")) == names(whole.read_bytes()[:3000]) == ["(unnamed code) in tool"]


def test_students_t():
    found = [student_t(alpha, freedom) for alpha, freedom in ((0.05, 2), (0.05, 4), (0.001, 4), (0.01, 18))]
    assert found == pytest.approx([4.303, 2.776, 8.610, 2.878], abs=0.001)


@pytest.mark.parametrize(("common", "own"), [(0, 0), (0.15, 0.02), (0.01, 0.1)])
def test_the_intervals_of_all_rows_hold_together(common, own):
    rng, missed, blamed, means = random.Random(1), 0, 0, [3000 / (rank + 1) ** 1.5 for rank in range(12)]
    for _ in range(200):
        speeds = [rng.lognormvariate(0, common) for _ in range(6)]
        rows = [[max(0, rng.gauss(m * s * rng.lognormvariate(0, own), m**0.5)) for s in speeds] for m in means]
        found = [compare_times(row[:3], row[3:], sum(map(sum, rows)) / 6, 1) for row in rows]
        missed += any(not one.low_ms <= 0 <= one.high_ms for one in found)
        blamed += any(one.verdict == "worse" for one in found)
    assert missed <= 14 and blamed <= 5


def test_the_download_has_every_stack_from_its_root():
    functions = Functions()
    file = json.loads(speedscope({"head": read_stacks(TRACE, functions, lambda _: None).times_ms}, functions))
    [profile], names = file["profiles"], [frame["name"] for frame in file["shared"]["frames"]]
    assert ([names[n] for n in profile["samples"][0]], profile["weights"], profile["endValue"]) == (
        ["main", "matvec"],
        [6, 2],
        8,
    )


def test_symbols_stay_text():
    name = "</script><img src=x>'\"[a](http://b)|@all\x1b]0;x\x07\n# c"
    run = views.run(views.job(views.case("a", "worse", -0.2, profile=profile_of({(name,): 900}, {(name,): 1800}))))
    page, comment = render_html(run), render_markdown(run)
    assert "<img src=x" not in page and "&lt;img src=x" in page and "\x1b" not in page + comment
    assert "takes 900 ms more" in comment and "\n# c" not in comment
    assert not re.search(
        "<img|<a ", cmarkgfm.github_flavored_markdown_to_html(comment, cmarkgfm.Options.CMARK_OPT_UNSAFE)
    )
    redacted = redact(run).jobs[0].cases[0].profile
    assert (redacted.rows[0].verdict, redacted.flame) == ("worse", [])


def test_definitions_are_told_from_calls_and_declarations():
    code = """
        void declared(int n,
                      float *s);
        /* void in_comment(void) {} */ const char *s = "in_string() {";
        static inline void
        ggml_vec_dot(int n, float * GGML_RESTRICT s, void (*done)(int)) { if (called(n)) { x.method(1); } }
        template <> float Matrix<int>::norm<4>() const noexcept { while (other()) {} }
        Tensor::Tensor(int n) : size(n) {}
        pub fn rusty<T>(x: T) -> T { x }
        .globl by_hand
        struct Op : Base { void operator()() {} };
    """
    assert set(defined_in(code)) - {"size"} == {"ggml_vec_dot", "norm", "Tensor", "rusty", "by_hand", "Op"}
    assert identifier_of("ns::Op::operator()() const") == identifier_of("ns::Op::operator+=(int)") == "Op"
    assert identifier_of("float (anonymous namespace)::Matrix<std::pair<int, int> >::norm<4>(int) const") == "norm"
