"""The suites that check llama.cpp's text and perplexity, which `llama-bench` does not."""

from collections.abc import Collection
from pathlib import Path

from pydantic import JsonValue

from workers.runtimes.registry import load_runtime

BENCH, COMPLETION, PERPLEXITY = "llama-bench", "llama-completion", "llama-perplexity"
# Model-written English of about 2,100 tokens.
CORPUS, CORPUS_COPY = Path(__file__).with_name("corpus.txt"), "phonerack-corpus.txt"
_PROMPT = "The ferry left at dawn. When it reached the island, the passengers"
OPTIONS: dict[str, dict[str, JsonValue]] = {
    # A sound model, if it is small, soon repeats a phrase under greedy sampling. Sixteen tokens seldom let that
    # count as a loop, while a broken one repeats a word or a symbol from the start.
    COMPLETION: {"prompt": _PROMPT, "tokens": 16, "context": 512},
    PERPLEXITY: {"text": "corpus", "context": 128, "chunks": 64},
}


def has_program(runtime: str, names: Collection[str]) -> bool:
    return any(program in names for program in load_runtime(runtime).programs)
