import itertools
import re
import textwrap

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.config.project import load_project
from workers.common.errors import UsageError

CONFIG = """\
project: 模型
models:
  qwen: {path: "~/my models/q-{quant}.gguf"}
builds:
  stock: {dir: prebuilt}
suites:
  cpu:
    build: stock
    runtime: llama-bench
    with: {model: qwen, pp: [64, 1024], tg: 128}
    matrix: {threads: [2, 4], quant: [Q4_0]}
    expect: {temperature_c: "< 42"}
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "phonerack.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_project(tmp_path / "phonerack.yml")

    return load


def case_keys(project):
    return [(case.name, case.params) for cell in project.cells["cpu"] for case in cell.cases]


def test_each_length_is_a_case_with_only_its_own_parameters(load):
    shared = {"model": "qwen", "threads": 2, "quant": "Q4_0"}
    assert case_keys(load(CONFIG))[:3] == [
        ("pp64", shared | {"pp": 64}),
        ("pp1024", shared | {"pp": 1024}),
        ("tg128", shared | {"tg": 128}),
    ]


def test_a_value_that_its_place_in_a_command_cannot_hold_is_refused_before_any_run(load):
    suite = "suites:\n  cpu:\n    build: stock\n    runtime: command\n    with: {run: 'echo `echo {word}`'}\n"
    config = CONFIG.partition("suites:")[0] + suite + "    matrix: {word: [plain, WORD]}\n"
    assert len(load(config).cells["cpu"]) == 2
    with pytest.raises(UsageError, match=r"yml:10: .*with\.run: \{word} cannot be quoted in backticks"):
        load(config.replace("WORD", "two words"))


def test_adding_a_value_to_a_list_leaves_the_other_cases_as_they_were(load):
    wider = case_keys(load(CONFIG.replace("[64,", "[8, 64,").replace("[2, 4]", "[1, 2, 4]")))
    assert all(key in wider for key in case_keys(load(CONFIG)))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: "---\n# A title\n\n" + text.rstrip(),
    ],
)
def test_files_read_the_same_however_they_were_saved(load, save):
    clean, saved = load(CONFIG), load(save(CONFIG))
    assert (saved.config, saved.cells) == (clean.config, clean.cells)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("project:", "projekt:", 1, "projekt: unknown key; did you mean 'project'?"),
        ("{path:", "{file:", 3, "models.qwen.file: unknown key; choose from by_soc, hf, path"),
        ('{path: "~/my models/q-{quant}.gguf"}', "{url: 'https://example.org/m'}", 3, "url needs sha256"),
        ('{path: "~', "{sha256: " + "a" * 64 + ', path: "~', 3, "sha256 pins one file, so {quant} cannot vary"),
        ("{dir: prebuilt}", "{dir: a, run: b}", 5, "builds.stock: needs exactly one of dir, run"),
        ("{dir: prebuilt}", "{dir: releases/{rev}}", 5, "put quotes around a value that has {braces}"),
        ("{dir: prebuilt}", "{dir: a, target: android-arm64}", 5, "did you mean 'android-arm64-v8a'?"),
        ("build: stock", "build: stok", 8, "no build is called 'stok'; did you mean 'stock'?"),
        ("    build: stock\n", "", 7, "suites.cpu: the key 'build' is missing"),
        ("    build: stock", "\tbuild: stock", 8, "a tab is not allowed here"),
        ("    build: stock", "    build: stock\n    build: other", 9, "given twice; the first is on line 8"),
        ("project: ", "project:\xa0", 1, "type a plain space or colon for U+00A0"),
        ("project: ", "```yaml\nproject: ", 1, "remove the ``` lines"),
        ("llama-bench", "llama_bench", 9, "did you mean 'llama-bench'?"),
        ("model: qwen", "model: gwen", 10, "no model is called 'gwen'; did you mean 'qwen'?"),
        ("model: qwen", "modle: qwen", 10, "did you mean 'model'?"),
        ("tg: 128", "tg: many", 10, "with.tg: expected a whole number, found 'many'"),
        ("tg: 128", "tg: true", 10, "with.tg: expected a whole number, found 'true'"),
        ("tg: 128", "tg: 128, threads: 1", 11, "matrix.threads: is also set in 'with'"),
        ("pp: [64, 1024], tg: 128", "pp: 0, tg: 0", 10, "nothing to measure"),
        ("threads:", "thread:", 11, "not an option of llama-bench, and not used as {thread}; did you mean 'threads'?"),
        ("[2, 4]", "[2, 0]", 11, "matrix.threads: must be greater than or equal to 1"),
        ("[2, 4]", "[2, 2]", 11, "lists a value twice"),
        ("[2, 4]", "[]", 11, "must not be empty"),
        ('"< 42"', "42", 12, 'expected a bound such as "< 42"'),
        ("temperature_c", "temperature", 12, "unknown key; did you mean 'temperature_c'?"),
        ('temperature_c: "< 42"', 'offload: {layers: ">= 0.9"}', 12, "a bound from 0 to 100%"),
        ("    expect:", "    measure: {tolerance: 0.05}\n    expect:", 12, 'such as "1.5%"'),
        ("    expect:", "    compare: {thread: 2}\n    expect:", 12, "did you mean 'threads'?"),
        ("    expect:", "    compare: {threads: 3}\n    expect:", 12, "'3' is not among its values"),
        ("    expect:", "    compare: {quant: Q4_0}\n    expect:", 12, "has only one value"),
        (
            "    expect:",
            "    known_failures: {reason: r, when: {threads: 3}}\n    expect:",
            12,
            "no case has threads '3'",
        ),
        ("tg: 128", "tg: 128, cores: fast", 10, "expected big, little or a hexadecimal mask"),
        ('temperature_c: "< 42"', "limit: {perplexty: 5%}", 12, "did you mean 'perplexity'?"),
        ('temperature_c: "< 42"', "output: {matches: '('}", 12, "not a valid regular expression"),
        ('temperature_c: "< 42"', "files: {path: ../x}", 12, "inside the build's folder"),
        ('temperature_c: "< 42"', 'sustained_ratio: "> 0.7"', 12, "needs sustained_minutes"),
        ("prebuilt", "!!python/object/apply:os.getcwd []", 5, "not supported"),
    ],
)
def test_a_mistake_gets_its_file_line_and_cause(load, old, new, line, cause):
    with pytest.raises(UsageError, match=rf"phonerack\.yml:{line}: .*{re.escape(cause)}"):
        load(CONFIG.replace(old, new))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
MILLION = ", ".join(f"k{n}: {list(range(10))}" for n in range(6))
ASTRONOMICAL = ", ".join(f"k{n}: *ten" for n in range(4400))
THOUSAND = CONFIG.replace("threads: [2, 4]", f"threads: {list(range(1, 1001))}").replace("  cpu:", "  cpu: &cpu")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("- a list", "expected keys and values, found a list"),
        (BOMB, "more than 50,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("a: " + "[" * 5000, "levels deep"),
        ("#" * 300_000, "larger than the limit"),
        (CONFIG.replace("threads: [2, 4]", MILLION), "makes 1,000,000 cells"),
        (CONFIG.replace("threads: [2, 4]", f"n: &ten {list(range(10))}, {ASTRONOMICAL}"), r"about 10\^4401 cells"),
        (THOUSAND + "".join(f"  s{n}: *cpu\n" for n in range(40)), "41,000 cells in all"),
        (THOUSAND.replace("[64, 1024]", str(list(range(1, 40)))), "limit of 20,000 cases"),
        (f"a: &a {'x' * 9000}\nb: [{'*a, ' * 300}]", "more than 2,000,000 characters"),
        (CONFIG.replace("tg: 128", f"a: {'x' * 9000}, device: '{'{a}' * 5000}'"), "once its {names} are filled"),
        (CONFIG.encode("gbk"), "is not UTF-8"),
        ("a: \x07", "control character"),
    ],
    ids=itertools.count(),
)
def test_files_past_the_limits_are_refused(load, content, cause):
    with pytest.raises(UsageError, match=cause):
        load(content)


def test_digits_stay_as_they_were_written(load):
    config = CONFIG.replace("[Q4_0]", "[007, 1e5, 1.50, 12]").replace(
        "    with:", "    phones: {serial: 0123}\n    with:"
    )
    project = load(config)
    assert [cell.params["quant"] for cell in project.cells["cpu"][:4]] == ["007", "1e5", "1.50", 12]
    assert project.config.suites["cpu"].phones.serial == ["0123"]


@pytest.mark.parametrize("commit", ["1234567", "0012345", "1e10", "12e3456", "0b10110", "9" * 40, "1.10"])
def test_a_commit_that_looks_like_a_number_stays_as_it_was_written(load, commit):
    assert load(f"{CONFIG}nightly: {{cron: '@daily', ref: {commit}}}").config.nightly.ref == commit


def test_only_declared_names_are_substituted_and_never_in_a_regex(load):
    config = """
        builds: {b: {dir: .}}
        suites:
          s:
            build: b
            runtime: command
            with:
              run: echo {n}
              env: {A: "{n} {other} ${n}"}
              metrics: {m: {regex: '({n})', better: lower}}
            matrix: {n: [5]}
            expect: {m: "< {n}"}
    """
    [cell] = load(textwrap.dedent(config)).cells["s"]
    assert cell.options["env"] == {"A": "5 {other} ${n}"}
    assert cell.options["metrics"]["m"]["regex"] == "({n})"
    assert cell.expect.metric_bounds == {"m": "< 5"}


def test_a_suite_overrides_only_the_settings_that_it_names(load):
    config = load(
        CONFIG
        + "    measure: {launches: 2, gate: {wait_s: 5}}\n"
        + "measure: {launches: 9, tolerance: 3%, gate: {margin_c: 1}}\n"
    ).config
    measure = config.measure_of(config.suites["cpu"])
    assert (measure.launches, measure.tolerance, measure.max_pairs) == (2, "3%", None)
    assert (measure.gate.wait_s, measure.gate.margin_c) == (5, 1)


def test_merged_keys_give_way_to_a_suites_own(load):
    project = load(CONFIG.replace("  cpu:", "  cpu: &cpu") + "  one:\n    <<: *cpu\n    matrix: {quant: [Q8_0]}\n")
    assert [cell.params["quant"] for cell in project.cells["one"]] == ["Q8_0"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, len(CONFIG)), st.integers(0, 12), st.text(" \t\n:{}[],&*!|>'\"#%-?<a1~\\", max_size=6))
def test_any_typo_either_loads_or_is_explained(load, at, removed, typed):
    try:
        assert load(CONFIG[:at] + typed + CONFIG[at + removed :]).cells
    except UsageError as error:
        assert re.search(r"phonerack\.yml:\d+: \S", str(error))


def test_a_reference_differs_from_its_cell_only_on_the_compared_axes(load):
    config = CONFIG.replace("[Q4_0]", "[Q4_0, Q8_0, F16]") + "    compare: {quant: Q8_0}\n"
    cells = load(config).cells["cpu"]
    assert [cells[cell.reference].params for cell in cells] == [cell.params | {"quant": "Q8_0"} for cell in cells]
