# Does OpenCL pay for the vision model, and which quantisation of the language model is faster?
#   phonerack run
models:
  net: {path: models/mobilenet.mnn}
builds:
  # benchmark.out, llm_bench, their libraries, and a folder for each language model.
  mnn: {dir: prebuilt}
measure: {launches: 2}
suites:
  vision:
    build: mnn
    runtime: mnn
    with: {model: net}
    matrix: {backend: [cpu, opencl]}
    known_failures: {reason: MNN does not log that OpenCL did the work, when: {backend: opencl}, checks: offload}
  generate:
    build: mnn
    runtime: mnn-llm
    with: {folder: "models/qwen-{quant}", pp: 256, tg: 64}
    matrix: {quant: [int4, int8]}
