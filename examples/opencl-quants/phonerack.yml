# Do these quantisations run on my GPU, use it, and beat the CPU?
#   git clone https://github.com/ggml-org/llama.cpp && phonerack run
#   phonerack report --redact   # to ask for help
repo: llama.cpp
models:
  qwen: {path: "models/Qwen3.5-2B-{quant}.gguf"}
builds:
  opencl:
    recipe: llama.cpp
    backends: opencl
    # This is ggml's -march. Without it the CPU is several times slower, and any GPU beats it.
    defines: {GGML_CPU_ARM_ARCH: armv8.2-a+dotprod+fp16}
    needs: [asimddp, asimdhp]
suites:
  quants:
    build: opencl
    phones: {gpu: Adreno}
    compare: {device: none}
    runtime: llama-bench
    with: {model: qwen, tg: 64}
    matrix: {quant: [Q4_0, IQ3_S, IQ3_XXS], device: [none, GPUOpenCL]}
