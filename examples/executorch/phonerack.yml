# How fast are these exports, and do the language models still answer?
#   phonerack run
models:
  vision: {path: models/mobilenet-xnnpack.pte}
  vision-qnn: {path: models/mobilenet-qnn.pte}
  llama: {path: models/llama-xnnpack.pte}
  llama-qnn: {path: models/llama-qnn.pte}
  tokenizer: {path: models/tokenizer.model}
builds:
  # The runners, built with -DEXECUTORCH_ENABLE_LOGGING=ON.
  executorch: {dir: prebuilt}
measure: {launches: 2}
suites:
  vision:
    build: executorch
    runtime: executorch
    with: {model: vision, backend: xnnpack, threads: 4}
  vision-qnn:
    build: executorch
    runtime: executorch-qnn
    with: {model: vision-qnn}
    expect: {backend: npu}
  llama:
    build: executorch
    runtime: executorch-llm
    with: {model: llama, tokenizer: tokenizer, prompt: The capital of France is}
    expect: {output: {contains: Paris}}
  llama-qnn:
    build: executorch
    runtime: executorch-qnn-llm
    with: {model: llama-qnn, tokenizer: tokenizer, decoder: llama3, prompt: "What is the capital of France?"}
    expect: {backend: npu, output: {contains: Paris}}
