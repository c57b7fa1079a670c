# Do my compiler flags pay, and with how many threads?
#   git clone https://github.com/ggml-org/llama.cpp && phonerack run
repo: llama.cpp
models:
  qwen: {path: models/Qwen3.5-2B-Q4_K_M.gguf}
builds:
  stock: {recipe: llama.cpp}
  dotprod: {recipe: llama.cpp, cflags: -march=armv8.2-a+dotprod+fp16+rcpc -O3, needs: [asimddp, asimdhp, lrcpc]}
  vulkan: {dir: prebuilt/vulkan, needs: storageBuffer8BitAccess}
suites:
  flags:
    build: [stock, dotprod]
    compare: {build: stock}
    runtime: llama-bench
    with: {model: qwen, pp: 64, tg: 32, threads: 4, cores: big}
  threads:
    build: dotprod
    runtime: llama-bench
    with: {model: qwen, tg: 32}
    matrix: {threads: [2, 4, 6, 8]}
  gpu:
    build: vulkan
    compare: {device: none}
    runtime: llama-bench
    with: {model: qwen, tg: 32, threads: 4}
    matrix: {device: [none, Vulkan0]}
