"""The JSON Schema of phonerack.yml, held to a real validator."""

import json

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from tests.support.docs import ROOT, blocks
from tests.support.projects import phonerack

PUBLISHED = (ROOT / "docs/phonerack.schema.json").read_text()
VALIDATOR = Draft7Validator(json.loads(PUBLISHED))
CONFIG = """
models: {qwen: {by_soc: {sm8750: a.gguf, default: {path: b.gguf}}}}
builds: {stock: {recipe: llama.cpp, cflags: [-O2, -g], add: lib.so, needs: i8mm, target: host}}
suites:
  cpu:
    build: stock
    phones: {serial: 123}
    runtime: llama-bench
    with: {model: qwen, pp: [64, "{n}"], tg: 128, mmap: "{mapped}"}
    matrix: {threads: [2, 4], n: 8, mapped: [true]}
    expect: {backend: cpu, decode_tps: "> {n}", log: ready, offload: {splits: 2}}
measure: {tolerance: 2%, gate: {wait_s: 5}}
"""


def mistakes(text):
    return [error.message for error in VALIDATOR.iter_errors(YAML(typ="safe").load(text))]


def test_the_published_file_is_what_the_command_prints():
    assert phonerack("schema").stdout == PUBLISHED, "run `make schema`"
    Draft7Validator.check_schema(VALIDATOR.schema)


def test_it_accepts_the_short_forms_and_every_example():
    files = [path for path in ROOT.glob("examples/*/*.yml") if path.parent.name != "ci"]
    examples = [path.read_text() for path in [*files, *ROOT.glob("orchestrator/demo/*/*.yml")]]
    assert len(examples) > 5
    for text in [CONFIG, *examples, *blocks("yaml")]:
        assert mistakes(text) == [], text


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("suites:", "suits:"),
        ("cflags", "cflag"),
        ("llama.cpp", "llamacpp"),
        ("target: host", "target: arm64"),
        ("serial", "seral"),
        ("llama-bench", "llama_bench"),
        ("model: qwen", "modle: qwen"),
        ("tg: 128", "tg: many"),
        ("[2, 4]", "[2, 0]"),
        ("backend: cpu", "backend: cpus"),
        ("backend: cpu", "backnd: cpu"),
        ('"> {n}"', "20"),
        ("splits", "split"),
        ("wait_s", "wait"),
    ],
)
def test_it_rejects_typos(right, wrong):
    assert mistakes(CONFIG.replace(right, wrong))
