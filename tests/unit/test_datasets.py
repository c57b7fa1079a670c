"""Datasets as people save them, and the scorers."""

import csv
import io
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.common.errors import UsageError
from workers.protocol import QualityTask
from workers.protocol.quality import BUILT_IN_SCORERS
from workers.quality import dataset as datasets
from workers.quality.dataset import Dataset, Item
from workers.quality.resuming import Resumption, overlap
from workers.quality.saved_answers import Part, SavedAnswers
from workers.quality.scorers import BUILT_IN, check_dataset, load_scorer

CLEAN = 'prompt,expected\n"Name a city,\nplease",Zürich\n"Say ""hi""",hi\n'
ITEMS = [("Name a city,\nplease", ["Zürich"]), ('Say "hi"', ["hi"])]


def saved(folder, content):
    (folder / "d").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Dataset(folder / "d", "d")


def scorer(name, **settings):
    return load_scorer(QualityTask(dataset="d", scorer=name, **settings))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        f"Question\n\n{CLEAN}",
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        'Prompt\tExpected\n"Name a city,\nplease"\tZürich\n"Say ""hi"""\thi'.encode("utf-16"),
        'sep=;\nOur questions;;\n;;\n Question ;ANSWER;\n"Name a city,\nplease";Zürich ;\n;;\n"Say ""hi""";hi;\n\n',
        'id,Expected answer,"prompt"\n7,Zürich,"Name a city,\nplease"\nid,Expected answer,prompt\n8,hi,Say "hi"\n',
        '\ufeff{"prompt": "Name a city,\\nplease", "expected": "Zürich"}\r\n\r\n'
        '{"Input": "Say \\"hi\\"", "target": ["hi"]}',
    ],
)
def test_a_saved_dataset_reads_like_a_clean_one(tmp_path, content):
    assert [(item.prompt, item.expected) for item in saved(tmp_path, content)] == ITEMS


TEXT = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff", include_characters='\n",;'), min_size=1
)


@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_text_survives_a_spreadsheet(tmp_path_factory, rows, separator, encoding):
    rows, text = [(f"<{prompt}>", f"<{answer}>") for prompt, answer in rows], io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("prompt", "expected"), *rows])
    found = saved(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding))
    assert [(item.prompt, *item.expected) for item in found] == rows


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("exact", CLEAN + "\nNo answer,\n", "d, line 6: the expected answer is empty"),
        ("exact", CLEAN + ",Paris\n", "line 5: the prompt is empty"),
        ("exact", CLEAN + "One, two,three\n", "line 5: there are more cells than the 2 columns"),
        ("exact", CLEAN + '"Open,x\ny,z\n', "line 5: a quote is never closed"),
        ("exact", CLEAN.encode("cp1252"), 'line 3: this is not UTF-8 text; save it as "CSV UTF-8"'),
        ("exact", "prompt,answer,Answer\n", "line 1: two columns are called answer"),
        ("exact", "question,input,answer\na,b,c\n", "line 2: both question and input could be meant"),
        ("exact", "a,b\n1,2\n", "no header with a column called prompt"),
        ("exact", "prompt,expected\n", "d has no items"),
        ("exact", "", "d has no items"),
        ("exact", b"PK\3\4\xff", "is a workbook"),
        ("exact", '[\n{"prompt": "a"}]', "is one JSON list"),
        ("exact", '{"prompt": "a", "expected": 1}\n{"prompt": "b"\n', "line 2: this is not one whole JSON object"),
        ("exact", '{"prompt": "a", "expected": 1}\n[1]\n', "line 2: expected an object"),
        ("exact", '# Ours\n{"prompt": "a"}', "line 1: this is not one whole JSON object"),
        ("exact", '{"text": "a"}', "line 1: there is no prompt; it has text"),
        ("exact", '{"prompt": "\\ud800"}', "line 1: half of a character"),
        ("exact", '{"prompt": ' + "[" * 100_000, "line 1: this is not one whole JSON object"),
        ("pattern", "prompt,expected\na,(\n", "line 2: the expected answer is not a valid regular expression"),
        ("number", "prompt;expected\na;1,234\n", "line 2: 1,234 is ambiguous: write 1234 or 1.234"),
        ("number", "prompt,expected\na,1e999\n", "line 2: the expected answer '1e999' is not a number"),
        ("choice", "prompt,A,B,answer\na,x,y,1\n", "'1' is not the letter or the text of a choice"),
        ("choice", "prompt,A,B,answer\na,B,C,B\n", "'B' could mean two of the choices"),
        ("choice", "prompt,A,B,C,answer\na,x,,z,A\n", "none of them empty"),
        ("json", '{"prompt": "a", "expected": {"type": "word"}}', "line 1: the schema is not valid"),
        ("json", '{"prompt": "a", "expected": {"name": "Ada"}}', "any JSON would pass"),
        ("json", '{"prompt": "a", "expected": {"items": {"$ref": "other.json"}}}', "nothing is fetched"),
        ("wer", "audio,transcript\na.wav,...\n", "line 2: it needs one transcript"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, name, content, said):
    with pytest.raises(UsageError) as error:
        check_dataset(saved(tmp_path, content), scorer(name))
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("limit", "said"),
    [("MOST_ITEMS", "at most 20 items"), ("MOST_BYTES", "larger than"), ("LONGEST_LINE", "longer than 20")],
)
def test_limits(tmp_path, monkeypatch, limit, said):
    monkeypatch.setattr(datasets, limit, 20)
    with pytest.raises(UsageError, match=said):
        list(saved(tmp_path, "prompt,expected\n" + f"{'a' * 30},b\n" * 21))


PERSON = json.dumps({"type": "object", "required": ["name"], "properties": {"name": {"pattern": "^[A-Z]"}}})


@pytest.mark.parametrize(
    ("name", "settings", "expected", "right", "wrong"),
    [
        ("exact", {}, "New York", [" new  york\n"], ["New York City", ""]),
        ("exact", {"match_case": True}, "Au", ["Au"], ["AU"]),
        ("exact", {"regex": r"#### (.*)"}, "7", ["3 + 4\n#### 7"], ["7"]),
        ("contains", {}, "4", ["It is 4.", "4", "(4)", "14 or 4"], ["14", "4.5", "0.4", "4th", "4,000"]),
        ("contains", {}, "Paris", ["PARIS, of course", "Paris's"], ["Parisian", "comparison"]),
        ("contains", {}, "东京", ["首都是东京。"], ["北京"]),
        ("contains", {}, "5", ["1-5", "- 5", "F-5"], ["-5", "It is -5."]),
        ("contains", {}, "서울", ["수도는 서울입니다."], ["부산"]),
        ("number", {}, "25", ["25 m²", "25 cm^2", "25 m2", "25 kg of CO2", "5² = 25", "Rs25", "50/2"], ["2⁵", "1/25"]),
        ("number", {}, "-3", ["答案是-3", "-$3", "x = -3."], ["3", "A-3"]),
        ("number", {}, "0.5", ["1/2", "½"], ["1/0.5 is 2", "1/0"]),
        ("number", {}, "1200", [r"$\boxed{1{,}200}$"], ["200"]),
        ("json", {}, '{"multipleOf": 0.5}', ["1.5"], ["1e999"]),
        ("contains", {}, "C++", ["in c++17"], ["C"]),
        ("pattern", {}, r"\bcolou?r\b", ["Colour"], ["colored"]),
        (
            "number",
            {},
            "1234.5",
            ["1000 + 234.5 = 1,234.50.", "$1234.5"],
            ["1234.5, or 7", "many", "-1234.5", "9" * 999],
        ),
        ("number", {}, "-3,5", ["\u22123.5"], ["3.5", "7-3.5"]),
        ("number", {}, "12 000", ["1.2e4", "1.2E4"], ["12"]),
        ("number", {"rtol": 0.01}, "3.14159", ["about 3.14"], ["3.1"]),
        (
            "json",
            {},
            PERSON,
            ['{"name": "Ada"}', '```json\n{"name": "Ada"}\n```'],
            ['{"name": "a\\nB"}', "{}", '{"name"'],
        ),
        ("json", {"json_schema": {"type": "number"}}, "", ["1.5"], ["NaN", '"1"', "[" * 100_000]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_scorers(name, settings, expected, right, wrong):
    own, item = scorer(name, **settings), Item(1, "?", [expected] * bool(expected), [], {})
    own.check(item)
    assert [answer for answer in right + wrong if own.score(item, answer).points] == right


@pytest.mark.parametrize(
    "content",
    [
        "prompt,A,B,C,D,answer\nWhich?,blue,dark blue,red,,b\n",
        "prompt,choices,answer\nWhich?,blue|dark blue|red,Dark blue\n",
        '{"prompt": "Which?", "choices": ["blue", "dark blue", "red"], "answer": "(B)"}',
    ],
)
def test_multiple_choice(tmp_path, content):
    own, [item] = scorer("choice", template="{prompt}\nAnswer:"), saved(tmp_path, content)
    assert own.prompt(item) == "Which?\nA. blue\nB. dark blue\nC. red\nAnswer:"
    right = ["B", " b)", "**B.** dark blue", "The answer is B.", "The answer is B because", "A dark blue one"]
    wrong = ["A", "C. dark blue", "blue", "dark blue or red", "Both", "", "Answer: C"]
    right += ["B is correct", "I think it is B.", 'The answer is "B".', r"\boxed{B}", "Option A is wrong. Answer: B"]
    right += ["A. blue\nB. dark blue\nC. red\nAnswer: B", "B\n\nWhich?\nA. one\nB. two\nAnswer: A"]
    wrong += ["B. dark blue\nC. red", "A. blue\nB. dark blue", "B or C", "In 50 B.C.", "Option B is wrong. Answer: C"]
    assert [answer for answer in right + wrong if own.score(item, answer).points] == right


def test_no_pattern_in_a_datasets_schema_escapes_the_time_limit(monkeypatch):
    keyed = {"patternProperties": {"^a": {"type": "number"}}}
    with pytest.raises(datasets.BadItem, match="patternProperties"):
        scorer("json").check(Item(1, "?", [json.dumps({"items": keyed})], [], {}))
    assert not scorer("json", json_schema=keyed).score(Item(1, "?", [], [], {}), '{"a": ""}').points
    timed = []
    monkeypatch.setattr("workers.quality.json_schemas.find_all", lambda _, text: timed.append(text))
    nested = {"items": {"$schema": "https://json-schema.org/draft/2020-12/schema", "pattern": "a"}}
    scorer("json").score(Item(1, "?", [json.dumps(nested)], [], {}), '["aaa"]')
    assert timed == ["aaa"]


@pytest.mark.parametrize(
    ("transcript", "heard", "errors", "words"),
    [
        ("The cat sat.", " the CAT, sat", 0, 3),
        ("it's a long way", "It\u2019s long day home", 3, 4),
        ("one two", "", 2, 2),
        ("今天天气", "今天天七", 1, 4),
    ],
)
def test_word_errors(transcript, heard, errors, words):
    assert scorer("wer").score(Item(1, "a.wav", [transcript], [], {}), heard) == (errors, words)


def test_the_protocol_knows_the_built_in_scorers():
    assert tuple(BUILT_IN) == BUILT_IN_SCORERS


def test_saved_answers_outlive_a_crash_only_with_evidence_and_belong_to_one_job_and_phone(tmp_path):
    answers = SavedAnswers(tmp_path, "job", "phone").of("head")
    for text in ("one\ntwo", '"'):
        answers.add(text)
    answers.close("gpu", in_step=True)
    answers.add("of a worker that was killed")
    [file] = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes() + b'{"start": 2, "e')
    again = SavedAnswers(tmp_path, "job", "phone")
    again.of("head").add("three")
    assert list(again.of("head")) == ["one\ntwo", '"', "three"]
    assert again.of("head").parts == [Part(0, 2, "gpu", True)]
    assert [SavedAnswers(tmp_path, *other).of("head").count for other in [("job", "b"), ("next", "phone")]] == [0, 0]
    again.discard()
    assert not file.exists()


@pytest.mark.parametrize(("answers", "count"), [("", 0), ("a", 1), ("abcde", 2), ("abcabc", 4), ("aaaaa", 5)])
def test_the_answers_that_are_asked_again_occur_only_once(answers, count):
    assert overlap(answers) == count


@pytest.mark.parametrize("labels", ["AB", "AAAAB", "ABCD", range(1000)])
def test_a_skipped_item_shifts_no_answer_however_launches_are_cut_short(tmp_path, labels):
    for seed in range(60):
        rng = random.Random(seed)
        right = [str(rng.choice(labels)) for _ in range(40)]
        skipped, skips_left = rng.randrange(40), rng.randint(1, 3)
        for launch in range(99):
            answers = SavedAnswers(tmp_path, "job", "phone").of(seed)
            resumed = Resumption(answers, 40)
            given = [right[at] for at in range(resumed.first, 40) if at != skipped or launch >= skips_left]
            cut = rng.randrange(20) if launch < 5 else None
            for answer in given[:cut]:
                if not resumed.disagrees:
                    resumed.take(answer)
            answers.close("", in_step=cut is None)
            if cut is None and not resumed.disagrees:
                break
        assert list(answers) == right
