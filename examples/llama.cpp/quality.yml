# What does Q4_0 cost in quality? For a model this small, more than the limit: this run fails.
project: llama.cpp
models:
  smol: {path: "work/SmolLM2-135M-Instruct-{quant}.gguf"}
  corpus: {path: corpus.txt}
builds:
  packaged: {dir: "work/{rev}", target: host}
suites:
  quality:
    build: packaged
    runtime: llama-perplexity
    with: {model: smol, text: corpus, context: 128, chunks: 2, threads: 1, kl_divergence: true}
    matrix: {quant: [Q8_0, Q4_0]}
    compare: {quant: Q8_0}
    expect: {kl_divergence: "< 0.1"}
    measure: {informing: perplexity}  # this text is too short to decide a limit on it
