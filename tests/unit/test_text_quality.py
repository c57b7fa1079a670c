"""Generated text with no reference. The samples and their labels are model-written."""
# ruff: noqa: RUF001

import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.common.text import decode
from workers.measure.checks.text_quality import defect, similarity

SENSIBLE = [
    "42",
    "Yes.",
    " Paris. Paris is the largest city in France and the capital of the country.",
    "巴黎是法国的首都，也是该国最大的城市。我们在iPhone上用GPU运行模型，谢谢。",
    "東京は日本の首都です。コンピューターのCPUとメモリを使います。",
    "서울은 대한민국의 수도입니다. GPU를 사용합니다.",
    "Москва — столица России и крупнейший город страны.",
    "القاهرة هي عاصمة مصر وأكبر مدنها.",
    "दिल्ली भारत की राजधानी है और एक बड़ा शहर है।",
    "กรุงเทพมหานครเป็นเมืองหลวงของประเทศไทยและใช้GPUได้",
    "Tiếng Việt có nhiều dấu; São João e NÃO são palavras portuguesas. Ça va très bien.",
    "Hello, Привет, 你好, مرحبا, नमस्ते and Γειά are all greetings.",
    "The angle θ is 5μm from λmax, so Δx = αβ.",
    "for (int i = 0; i < n; ++i) { a[i] += b[i] * c->d; if (!x && y || z) return -1; }",
    'data = {"a": [1, 2], "b": {"c": null}}; print(f"{data!r:>10}") # 50% done?',
    r"Use the pattern ^[\w.+-]+@[\w-]+\.[a-z]{2,}$ to match an address.",
    "| a | b |\n|" + "-" * 40 + "|" + "-" * 40 + "|\n| 1 | 2 |",
    ", ".join(map(str, range(1, 60))),
    "Row, row, row your boat, gently down the stream. Merrily, merrily, merrily, merrily, life is but a dream.",
    "Great job! 🎉🎉🎉 See you soon 👨‍👩‍👧",
    decode("这句话被截断了".encode()[:-1]),
]
NOISE = "".join(random.Random(1).choices(string.ascii_letters + string.digits + string.punctuation, k=80))
BROKEN = [
    ("empty", ""),
    ("empty", " \n\u200b\n"),
    ("looping", "the " * 20),
    ("looping", "!" * 16),
    ("looping", "的" * 20),
    ("looping", "我不知道。" * 6),
    ("looping", "Ответ такой: " + "и снова " * 12),
    ("looping", "It began well and went on sensibly for a time. " + "I am a model that can help you. " * 4 + "I am a"),
    ("looping", " ".join(f"word{n}" for n in range(900)) + " stuck" * 30),
    ("garbled", decode(random.Random(0).randbytes(60))),
    ("garbled", "ab\ufffd c\ufffd\ufffd de\ufffdf"),
    ("garbled", "привет мир".encode().decode("latin-1")),
    ("garbled", "<unused12><unused7> a<pad><unused40>"),
    ("garbled", "ustral密码ность ainsiสำหรับ.swing데이터ившиеobjectالمع Beck"),
    ("garbled", NOISE),
]


@pytest.mark.parametrize("text", SENSIBLE, ids=range(len(SENSIBLE)))
def test_sensible_text_passes(text):
    assert defect(text) is None


@pytest.mark.parametrize(("kind", "text"), BROKEN, ids=range(len(BROKEN)))
def test_broken_text_is_named(kind, text):
    assert (defect(text) or "").startswith(kind)


@given(st.text(st.characters(categories=["L"]), min_size=1, max_size=30), st.sampled_from(SENSIBLE))
def test_any_phrase_in_any_script_loops_if_repeated_for_long(phrase, start):
    assert defect(start + phrase * (500 // len(phrase)))


def test_similarity_counts_words_or_characters_as_the_script_needs():
    assert similarity("one two three four", "one two  three five") == 0.75
    assert similarity("今天天气很好", "今天天气很差") == pytest.approx(5 / 6)


def test_similarity_of_long_lists_of_figures_is_found_at_all():
    first, second = (" ".join(f"0.{2 * n + odd}" for n in range(2000)) for odd in (0, 1))
    assert similarity(first, second) == pytest.approx(2 / 3, abs=0.001)


def test_similarity_is_not_misled_by_a_phrase_that_moved():
    assert similarity("a b 1 c 2 d 3 e 4", "1 v 2 w 3 x 4 a b") == pytest.approx(4 / 9)
