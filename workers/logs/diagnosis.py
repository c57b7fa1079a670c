"""Picks the most specific cause of a failure from what a log shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workers.artifacts.instructions import feature_of
from workers.logs.blocks import LogBlock
from workers.logs.formats import LogFormat
from workers.logs.libraries import FALLBACKS, SIGNATURES
from workers.logs.libraries.android import KILLED, LOW_MEMORY
from workers.logs.libraries.qualcomm import NOT_STARTED, WENT_ON
from workers.logs.signatures import KINDS, advice_for
from workers.logs.words import Words

_INSTRUCTION = re.compile(r"\(\*pc=0x([0-9a-f]{1,8})\)")
_CPU_FEATURES = re.compile(r"\nFeatures\s{0,9}:([^\n]{1,2000})")
_BUILT_WITH = re.compile(r"system_info: [^\n]{1,2000}")
_FLAGS = {"DOTPROD": "asimddp", "MATMUL_INT8": "i8mm", "FP16_VA": "asimdhp", "SVE": "sve", "SME": "sme"}
_OTHERS = (*KILLED, *WENT_ON, LOW_MEMORY, _INSTRUCTION, _CPU_FEATURES, _BUILT_WITH)
# These kinds accompany almost any failure, so any other kind is preferred.
VAGUE = ("crash", "load_failed", "killed")


@dataclass(frozen=True)
class Diagnosis:
    """The cause of a failure, with the log line that shows it and advice for the user.

    `features` names the CPU feature that an illegal instruction needs, if the log shows the instruction.
    """

    kind: str
    line: str
    advice: str
    features: tuple[str, ...] = ()


class Diagnoser:
    """Collects the first line that matches each failure signature, and picks a cause from them.

    The signatures of `tools` come before the common ones.
    """

    def __init__(self, tools: Sequence[LogFormat]) -> None:
        self._signatures = [*(one for tool in tools for one in tool.signatures), *SIGNATURES]
        self._fallbacks = [*(re.compile(text) for tool in tools for text in tool.fallbacks), *FALLBACKS]
        self._lines: dict[re.Pattern[str], str] = {}
        self._texts: dict[re.Pattern[str], str] = {}

    def feed(self, block: LogBlock) -> None:
        words = Words(block.text)
        for pattern in (*(signature.regex for signature in self._signatures), *_OTHERS, *self._fallbacks):
            if pattern not in self._lines and words.allow(pattern) and (match := pattern.search(block.text)):
                self._lines[pattern], self._texts[pattern] = block.line_at(match.start()), match[match.re.groups]

    @property
    def fallback(self) -> str | None:
        """A line that shows a fallback to the CPU, if there is one."""
        return next((self._lines[pattern] for pattern in self._fallbacks if pattern in self._lines), None)

    def diagnosis(self, *, has_result: bool, failed: bool = False, killed: bool = False) -> Diagnosis | None:
        """The most specific cause of failure, or None if the launch did not fail or no cause is recognised.

        A caller sets `failed` or `killed` when it knows that from outside the log.
        """
        seen = [signature for signature in self._signatures if signature.regex in self._lines]
        last_word = next((self._lines[pattern] for pattern in KILLED if pattern in self._lines), "")
        killed = killed or bool(last_word)
        survived = NOT_STARTED if any(pattern in self._lines for pattern in WENT_ON) else []
        weights = {signature.weight for signature in seen if signature not in survived}
        if not (failed or killed or "fatal" in weights or ("cause" in weights and not has_result)):
            return None
        found = [Diagnosis(one.kind, self._lines[one.regex], one.advice or advice_for(one.kind) or "") for one in seen]
        # Android kills background apps under any memory pressure, so such a line counts only if the program was killed.
        if killed and LOW_MEMORY in self._lines:
            found.append(Diagnosis("out_of_memory", self._lines[LOW_MEMORY], KINDS["out_of_memory"]))
        elif killed:
            found.append(Diagnosis("killed", last_word, str(advice_for("killed"))))
        best = min(found, key=lambda one: one.kind in VAGUE, default=None)
        return self._with_features(best) if best and best.kind == "illegal_instruction" else best

    def _with_features(self, found: Diagnosis) -> Diagnosis:
        """Add to an illegal-instruction diagnosis the CPU features that are, or may be, missing."""
        if feature := feature_of(int(self._texts.get(_INSTRUCTION, "0"), 16)):
            return replace(found, features=(feature,), advice=f"The instruction needs {feature}. {found.advice}")
        has = self._texts.get(_CPU_FEATURES, "").split()
        built = [name for flag, name in _FLAGS.items() if f" {flag} = 1" in self._texts.get(_BUILT_WITH, "")]
        if suspects := ", ".join(name for name in built if name not in has):
            lead = f"It was built for {suspects}" + (", which the CPU does not list." if has else ".")
        else:
            lead = "The usual ones are the dot product (asimddp), i8mm and half-precision floats (asimdhp)."
        return replace(found, advice=f"{found.advice} {lead}")
