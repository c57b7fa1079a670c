# Does another quantisation still know as much? README.md has the command.
# The items of facts.csv are model-written and model-labelled.
project: llama.cpp
models:
  smol: {path: work/SmolLM2-135M-Instruct-Q8_0.gguf}
builds:
  packaged: {dir: "work/{rev}", target: host}
suites:
  facts:
    build: packaged
    runtime: llama-server
    with: {model: smol, chat: false, tokens: 5, context: 256, threads: 1}
    quality: {dataset: facts.csv, scorer: contains}
