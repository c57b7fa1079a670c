project: llama.cpp
models:
  smol: {path: "work/SmolLM2-135M-Instruct-{quant}.gguf"}
  corpus: {path: corpus.txt}
builds:
  packaged: {dir: "work/{rev}", target: host}
# These launches take seconds, so three will do. The default is five, after a warm-up.
measure: {launches: 3}
suites:
  speed:
    build: packaged
    runtime: llama-bench
    with: {model: smol, pp: 16, tg: 16}
    matrix: {quant: [Q8_0, Q4_0], threads: [1, 2]}
    expect: {backend: cpu, temperature_c: "< 42"}
  quality:
    build: packaged
    runtime: llama-perplexity
    with: {model: smol, text: corpus, context: 128, chunks: 2, threads: 1}
    matrix: {quant: [Q8_0, Q4_0]}
  text:
    build: packaged
    runtime: llama-completion
    with: {model: smol, quant: Q8_0, prompt: The capital of France is, tokens: 24, context: 512, threads: 1}
    expect: {backend: cpu, output: {contains: Paris}}
