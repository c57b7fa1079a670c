"""The suites that check llama.cpp's text and perplexity, which `llama-bench` does not."""

from collections.abc import Collection
from pathlib import Path

from pydantic import JsonValue

from workers.runtimes.registry import load_runtime

BENCH, COMPLETION, PERPLEXITY = "llama-bench", "llama-completion", "llama-perplexity"
# Model-written English of about 2,100 tokens.
CORPUS, CORPUS_COPY = Path(__file__).with_name("corpus.txt"), "phonerack-corpus.txt"
OPTIONS: dict[str, dict[str, JsonValue]] = {
    # A short answer, because small models start to loop by themselves in a long one.
    COMPLETION: {"prompt": "To make a good cup of tea, you should", "tokens": 32, "context": 512},
    PERPLEXITY: {"text": "corpus", "context": 128, "chunks": 64},
}


def has_program(runtime: str, names: Collection[str]) -> bool:
    return any(program in names for program in load_runtime(runtime).programs)
