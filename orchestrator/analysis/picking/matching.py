"""Finds the cells of other suites that measured the same choice as a given cell.

Whether a cell gets another suite's figures and failures:

- Both have a model: only from cells with the same bytes, under whatever name or option.
- Both sweep a parameter: from the cell with the same value.
- The other suite does not set the parameter: yes. If the parameter chooses the model, as `quant` does, only its
  failures.
- It fixes `threads`, `cores` or a batch size at another value: yes, except for speeds and energy.
- It has another `context`, `seed` or command line, or a build of its own: yes.
- It fixes any other swept parameter, such as `quant`, `device` or one of the builds: only if the cell has that value.
- Both fix any other parameter, such as `bits` or a variable in `env`, at different values: only its failures. Each
  suite may have its own backend, program, `metrics` and task.
- It sweeps a parameter that the cell lacks: the worst of those cells counts.
- It ran only on other phone models: only its failures and quality: `perplexity`, `kl_divergence`, `same_top_percent`,
  `score_percent` and `word_error_percent`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis.picking.cells import BUILD, SPEEDS, Cell, Group
from orchestrator.analysis.picking.figures import QUALITY
from workers.common.text import spell
from workers.protocol.quality import QualityTask

# These change how fast the answers come, and not what they are.
_CPU_KEY = re.compile(r"(\w*_)?threads?(_\w*)?|cores|(n_)?u?batch(_size)?")
_MEASURING_KEYS = frozenset({"context", "ctx", "mmap", "repetitions", "runs", "seed", "counters", "run", "run_as"})
_PLACEMENT_KEYS = ("device", "gpu", "gpu_layers", "backend", "delegate", "qnn_backend", "provider")
# These name a model where it is part of the build, and so has no hash of its own.
_MODEL_KEY = re.compile(r"quant\w*|folder|precision")
# Each suite has its own program, its own way to start it and to read its output, and its own task.
_OWN_KEYS = frozenset(
    {BUILD, "args", "program", "filter", "metrics", "output", "resident", "timed", "until", "kl_divergence"}
    | {"apk", "package", "activity", "instrumentation", "replace_installed"}
    | {"inputs", "length", "language", "chat", "system", *QualityTask.model_fields}
)
# Where both suites have models, these only name files, whose bytes are compared.
_FILE_KEY = re.compile(r"model|tokenizer|external_data|folder|quant\w*")

_Texts = tuple[str, ...]


@dataclass(frozen=True)
class Match:
    """A cell that measured a candidate. Unless it `is_exact`, it ran with other threads or on another backend.

    Unless it `is_same_model`, it may have measured another of the swept models, so only its failures count. The same
    holds if it has a `conflict`: a key that its suite fixes at another value, which may or may not matter.
    """

    group: Group
    cell: Cell
    is_exact: bool = True
    is_other_phone: bool = False
    is_same_model: bool = True
    conflict: str | None = None


def _keeps_answers(key: str) -> bool:
    return key in _MEASURING_KEYS or bool(_CPU_KEY.fullmatch(key))


def _settings(cell: Cell, key: str) -> dict[str, str]:
    """A key's value, or each entry of a table such as `env`."""
    value = cell.params.get(key)
    if isinstance(value, dict):
        return {name: spell(one) for name, one in value.items() if not _keeps_answers(name.lower())}
    return {key: cell.traits[key]} if key in cell.traits else {}


class Matcher:
    """Matches the cells of `ours` with those of `theirs`, by their shared parameters and their models' bytes."""

    def __init__(self, ours: Group, theirs: Group) -> None:
        self._ours, self._theirs = ours, theirs
        self._have_models = ours.has_models and theirs.has_models
        shared = [key for key in ours.values if key in theirs.values]
        self.keys = [key for key in shared if self._must_agree(key)]
        self._unmatched = [key for key in shared if key not in self.keys and self._may_change_answers(key)]
        self._phone_models = {cell.phone_model for cell in theirs.cells}
        # Their cells: by the keys that our cell has, by those that theirs has too, and by the values of these.
        self._indexes: dict[_Texts, dict[_Texts, dict[_Texts, list[Cell]]]] = {}
        # A shared build or thread count does not tie a suite that has a model to one that has none.
        weak = {key for key in self.keys if _keeps_answers(key) or (key == BUILD and key not in theirs.axes)}
        ties = set(self.keys) - (set() if ours.has_models == theirs.has_models else weak)
        self._is_related = self._have_models or bool(ties)
        self._tells_models = self._have_models or self._keys_tell_models()

    def _keys_tell_models(self) -> bool:
        """Whether our cells that agree in the shared keys all have one model."""
        named = [key for key in self._ours.axes if _MODEL_KEY.fullmatch(key)]
        models: dict[object, set[object]] = {}
        for cell in (cell for cell in self._ours.cells if cell.model or not self._ours.has_models):
            shared = cell.phone_model, *map(cell.traits.get, self.keys)
            models.setdefault(shared, set()).add(cell.model or tuple(map(cell.traits.get, named)))
        return all(len(own) == 1 for own in models.values())

    def _must_agree(self, key: str) -> bool:
        ours, theirs = self._ours, self._theirs
        if _keeps_answers(key) and key not in theirs.axes:
            return False
        if ours.values[key] & theirs.values[key]:
            return True
        # With no value in common, the two suites may only have a name in common.
        if key == BUILD or key in ours.derived | theirs.derived:
            return False
        if key == "run" and set(ours.axes) & set(theirs.axes) - {key}:  # rival suites each have their own command
            return False
        if self._have_models and key in ours.model_keys | theirs.model_keys:
            return False
        if not self._have_models and _MODEL_KEY.fullmatch(key):
            return True
        return key in ours.axes or (key in theirs.axes and not _keeps_answers(key))

    def _may_change_answers(self, key: str) -> bool:
        """Whether two values of a key could make the suites measure different things. An unknown key could."""
        names_a_file = self._have_models and _FILE_KEY.fullmatch(key)
        return not (names_a_file or _keeps_answers(key) or key in _OWN_KEYS or key in _PLACEMENT_KEYS)

    def _conflict(self, cell: Cell, other: Cell) -> str | None:
        swept = {*self._ours.axes_by_suite[cell.suite], *self._theirs.axes_by_suite[other.suite]}
        for key in (key for key in self._unmatched if key not in swept):
            ours, theirs = _settings(cell, key), _settings(other, key)
            if any(theirs.get(name, value) != value for name, value in ours.items()):
                return key
        return None

    def matches(self, cell: Cell) -> Iterator[Match]:
        if not self._is_related:
            return
        is_elsewhere = cell.phone_model not in self._phone_models
        if is_elsewhere and not self._theirs.metrics & QUALITY:
            return
        found = [
            other
            for other in self._agreeing(cell)
            if (is_elsewhere or other.phone_model == cell.phone_model) and self._has_same_model(cell, other)
        ]
        for other in self._closest(cell, found):
            placed = [key for key in _PLACEMENT_KEYS if cell.traits.get(key) != other.traits.get(key)]
            # A failure on the NPU says nothing of the CPU. Quality is the model's, wherever it was measured.
            is_quality = bool(self._theirs.metrics and not self._theirs.metrics & SPEEDS)
            if is_quality or other.traits.keys().isdisjoint(placed):
                cpu = (key for key in cell.traits.keys() & other.traits.keys() if _CPU_KEY.fullmatch(key))
                is_exact = not placed and all(cell.traits[key] == other.traits[key] for key in cpu)
                yield Match(
                    self._theirs, other, is_exact, is_elsewhere, self._tells_models, self._conflict(cell, other)
                )

    def _agreeing(self, cell: Cell) -> list[Cell]:
        """Their cells that contradict none of this one's keys. A key that either cell lacks contradicts nothing."""
        keys = tuple(key for key in self.keys if key in cell.traits)
        if keys not in self._indexes:
            self._indexes[keys] = {}
            for other in self._theirs.cells:
                shared = tuple(key for key in keys if key in other.traits)
                by_values = self._indexes[keys].setdefault(shared, {})
                by_values.setdefault(tuple(other.traits[key] for key in shared), []).append(other)
        return [
            other
            for shared, by_values in self._indexes[keys].items()
            for other in by_values.get(tuple(cell.traits[key] for key in shared), ())
        ]

    def _has_same_model(self, cell: Cell, other: Cell) -> bool:
        if not self._have_models:
            return True
        if not (cell.model and other.model):  # a cell that was refused may have no files, so its keys must name it
            return bool(self.keys) and (self._ours.model_keys | self._theirs.model_keys) <= set(self.keys)
        shared = cell.files.keys() & other.files.keys()
        return cell.model == other.model and all(cell.files[one].sha256 == other.files[one].sha256 for one in shared)

    def _closest(self, cell: Cell, found: Sequence[Cell]) -> list[Cell]:
        """Of one suite that sets `device` and one that does not, keeps the one that is like this cell."""
        gaps = [sum((key in cell.traits) != (key in other.traits) for key in self.keys) for other in found]
        least = min(gaps, default=0)
        return [other for other, gap in zip(found, gaps, strict=True) if gap == least]
