"""The built-in scorers, and the loading of users' own."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from workers.common.errors import UsageError
from workers.common.patterns import count_groups, find_all
from workers.common.text import shorten, suggest
from workers.protocol import QualityTask
from workers.quality.dataset import LETTERS, BadItem, Dataset, Item

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SPACED_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]|{_SPACED_LETTER}+(?:['.]{_SPACED_LETTER}+)*")
# Korean joins its particles to the word before, so one of its letters continues no word.
_JOINING = rf"[{_SPACED_LETTER}--\p{{Hangul}}]"
_MINUS = r"(?<![A-Za-z\d)\-])-"
_JOINED = regex.compile(rf"(?V1)(?<={_JOINING}){_JOINING}|(?<=\d)[.,]\d|(?<=\d[.,]|{_MINUS})\d")
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
_NUMBER = re.compile(rf"(?:{_MINUS})?(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{{1,3}})?")
_QUANTITY = re.compile(rf"({_NUMBER.pattern})(?:/([1-9]\d*)(?![.,]?\d))?")
# Powers and the digits of a name, as in m², cm^2 and CO2.
_NO_QUANTITY = re.compile(r"[\u00b2\u00b3\u00b9\u2070-\u208e]|\^\{?-?\d+|(?<=[A-Zm])(?<!\dE)\d(?![.,]?\d)")
_WORDS = r"[AI] (?!because|since|as |is )[a-z]"  # the article and the pronoun are no choices
_LETTER = rf"(?!{_WORDS})([A-Z])(?![\w']|\.\w)"
_NAMED_LETTERS = [
    re.compile(rf"(?i:{words})[\s:*(\[{{\"'`]{{1,9}}{_LETTER}")
    for words in (r"(?:answer|option|choice)\s+is|answer|\\boxed", "option|choice")
]
_LONE_LETTER = re.compile(rf"(?<![\w'.°-]){_LETTER}")
_LISTED_LETTERS = re.compile(r"\s*\(?[A-Z][.)] .*\n\(?[A-Z][.)] ")
_LEADING_LETTER = re.compile(r"[\s*(\[]*([A-Za-z])(?:[*)\].:]+(?!\w)|\s*(?:\n|\Z))")
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.S)


class Score(NamedTuple):
    """An item's part of a dataset's figure, which is the sum of the `points` over the sum of the `weight`s."""

    points: float
    weight: float = 1


class Scorer:
    """The base class of scorers."""

    def __init__(self, task: QualityTask) -> None:
        self.task = task

    def check(self, item: Item) -> None:
        """Raises BadItem if no answer to the item could be scored."""
        if not item.expected:
            raise BadItem("the expected answer is empty, or its column is not called expected or answer")

    def prompt(self, item: Item) -> str:
        return self.task.template.replace("{prompt}", self._question(item))

    def _question(self, item: Item) -> str:
        return item.prompt

    def score(self, item: Item, answer: str) -> Score:
        if pattern := self.task.regex:
            answer = next(iter(find_all(pattern, answer, min(1, count_groups(pattern)))), "")
        return self._score(item, answer)

    def _score(self, item: Item, answer: str) -> Score:
        return Score(float(any(self._is_right(answer, expected) for expected in item.expected)))

    def _is_right(self, answer: str, expected: str) -> bool:
        raise NotImplementedError

    def _plain(self, text: str) -> str:
        plain = " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())
        return plain if self.task.match_case else plain.casefold()


class Exact(Scorer):
    def _is_right(self, answer: str, expected: str) -> bool:
        return self._plain(answer) == self._plain(expected)


class Contains(Scorer):
    """Finds whole words and numbers, so that 14 and 4.5 do not contain 4."""

    def _is_right(self, answer: str, expected: str) -> bool:
        text, wanted = self._plain(answer), self._plain(expected)
        places = (found.start() for found in re.finditer(f"(?={re.escape(wanted)})", text))
        return any(not (_JOINED.match(text, at) or _JOINED.match(text, at + len(wanted))) for at in places)


class Pattern(Scorer):
    def check(self, item: Item) -> None:
        super().check(item)
        for pattern in item.expected:
            try:
                count_groups(pattern)
            except ValueError as error:
                raise BadItem(f"the expected answer is {error}") from None

    def _is_right(self, answer: str, expected: str) -> bool:
        return bool(find_all(expected if self.task.match_case else f"(?i){expected}", answer))


class Number(Scorer):
    """Takes an answer's last number, since reasoning comes before it."""

    def check(self, item: Item) -> None:
        super().check(item)
        for expected in item.expected:
            _expected_number(expected)

    def _is_right(self, answer: str, expected: str) -> bool:
        found, wanted = _QUANTITY.findall(_digits(_NO_QUANTITY.sub(" ", answer))), _expected_number(expected)
        values = (float(number.replace(",", "")) / float(divisor or 1) for number, divisor in found[-1:])
        return any(abs(value - wanted) <= (self.task.rtol + 1e-9) * abs(wanted) for value in values)


def _digits(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2044", "/")
    return plain.replace("{,}", ",").replace("-$", "-")


def _expected_number(cell: str) -> float:
    """Reads a number with a decimal point, or with the decimal comma that a spreadsheet may have given it."""
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", _digits(cell)).removeprefix("+")
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise BadItem(f"{text} is ambiguous: write {text.replace(',', '')} or {text.replace(',', '.')}")
    if _NUMBER.fullmatch(text):
        text = text.replace(",", "")
    elif re.fullmatch(r"-?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+),\d+(?:[eE][-+]?\d{1,3})?", text):
        text = text.replace(".", "").replace(",", ".")
    else:
        text = "nan"
    if not math.isfinite(float(text)):
        raise BadItem(f"the expected answer '{shorten(cell, 60)}' is not a number")
    return float(text)


class Choice(Contains):
    """Lists an item's choices after its prompt, and takes the letter or the text of one as the answer."""

    def check(self, item: Item) -> None:
        super().check(item)
        if len(item.choices) == 1 or len(item.choices) > len(LETTERS) or not all(item.choices):
            raise BadItem(f"it needs 2 to {len(LETTERS)} choices, none of them empty")
        self._right_letters(item)

    def _question(self, item: Item) -> str:
        return "\n".join([item.prompt, *(f"{letter}. {text}" for letter, text in self._options(item).items() if text)])

    def _options(self, item: Item) -> dict[str, str]:
        """Each choice's text by its letter. Without texts, the prompt itself lists the choices."""
        return dict(zip(LETTERS, item.choices or [""] * len(LETTERS), strict=False))

    def _right_letters(self, item: Item) -> set[str]:
        options, letters = self._options(item), set()
        for expected in item.expected:
            meant = {letter for letter, text in options.items() if self._plain(text) == self._plain(expected)}
            meant |= {expected.strip("().").upper()} & options.keys()
            if len(meant) != 1:
                how = "could mean two of the choices" if meant else "is not the letter or the text of a choice"
                raise BadItem(f"the expected answer '{shorten(expected, 60)}' {how}")
            letters |= meant
        return letters

    def _score(self, item: Item, answer: str) -> Score:
        chosen = self._chosen(self._options(item), answer)
        return Score(float(len(chosen) == 1 and chosen <= self._right_letters(item)))

    def _chosen(self, options: dict[str, str], answer: str) -> set[str]:
        # A small model often repeats the list of choices, which chooses none of them.
        is_a_list = _LISTED_LETTERS.match(answer)
        leading = None if is_a_list else _LEADING_LETTER.match(answer)
        named = [leading[1].upper() if leading else "", *(one for way in _NAMED_LETTERS for one in way.findall(answer))]
        if (letters := [letter for letter in named if letter in options]) or is_a_list:
            return set(letters[:1])
        said = {letter: text for letter, text in options.items() if text and self._is_right(answer, text)}
        # "Dark blue" also contains the choice "blue".
        return {
            letter
            for letter, text in said.items()
            if not any(text != other and self._is_right(other, text) for other in said.values())
        } or options.keys() & _LONE_LETTER.findall(answer)


class Json(Scorer):
    """Checks that an answer is JSON, perhaps in a Markdown code block, which meets a schema."""

    def check(self, item: Item) -> None:
        self._validators(item)

    def _validators(self, item: Item) -> list[Callable[[Any], bool]]:
        from workers.quality.json_schemas import validator  # jsonschema takes a tenth of a second to import

        given = self.task.json_schema
        if given is not None:
            return [validator(json.dumps(given), is_trusted=True)]
        return [validator(text) for text in item.expected or ["{}"]]

    def _score(self, item: Item, answer: str) -> Score:
        fenced = _FENCED.fullmatch(answer)
        try:
            found = json.loads(fenced[1] if fenced else answer, parse_constant=int)  # NaN is not JSON
            return Score(float(any(is_valid(found) for is_valid in self._validators(item))))
        except (ValueError, RecursionError, OverflowError):
            return Score(0)


class WordErrors(Scorer):
    """Counts the words that must be added, removed or replaced. Punctuation is ignored."""

    def check(self, item: Item) -> None:
        super().check(item)
        if len(item.expected) > 1 or not self._words(item.expected[0]):
            raise BadItem("it needs one transcript, with at least one word")

    def _words(self, text: str) -> list[str]:
        return _WORD.findall(self._plain(text))

    def _score(self, item: Item, answer: str) -> Score:
        wanted = self._words(item.expected[0])
        return Score(Levenshtein.distance(wanted, self._words(answer)), len(wanted))


class OwnScorer(Scorer):
    """Calls a user's function with the answer, the expected answer and the item's row."""

    def __init__(self, task: QualityTask, function: Callable[..., Any]) -> None:
        super().__init__(task)
        self._function = function

    def check(self, item: Item) -> None:
        """Any item will do, since the function may need no expected answer."""

    def _score(self, item: Item, answer: str) -> Score:
        return Score(max(self._scores(item, answer)))

    def _scores(self, item: Item, answer: str) -> Iterator[float]:
        for expected in item.expected or [""]:
            try:
                score = float(self._function(answer, expected, item.row))
            except Exception as error:
                raise BadItem(f"the scorer {self.task.scorer} raised {shorten(repr(error), 200)}") from error
            if not 0 <= score <= 1:
                raise BadItem(f"the scorer {self.task.scorer} gave {score:g}, which is not from 0 to 1")
            yield score


BUILT_IN: dict[str, type[Scorer]] = {
    "exact": Exact,
    "contains": Contains,
    "pattern": Pattern,
    "number": Number,
    "choice": Choice,
    "json": Json,
    "wer": WordErrors,
}


@cache
def installed_scorers() -> EntryPoints:
    return entry_points(group="phonerack.scorers")


def load_scorer(task: QualityTask) -> Scorer:
    name, installed = task.scorer, installed_scorers()
    if name in BUILT_IN:
        return BUILT_IN[name](task)
    if name not in installed.names:
        raise UsageError(f"no scorer is called '{name}'; {suggest(name, [*BUILT_IN, *installed.names])}")
    try:
        return OwnScorer(task, installed[name].load())
    except Exception as error:
        raise UsageError(f"scorer '{name}' ({installed[name].value}) cannot be loaded: {error!r}") from error


def check_dataset(dataset: Dataset, scorer: Scorer) -> int:
    """Returns the number of items, or raises UsageError for the first that cannot be used."""
    count = 0
    for item in dataset:
        count += 1
        try:
            scorer.check(item)
        except BadItem as problem:
            raise dataset.error(item.line, problem) from None
    return count
