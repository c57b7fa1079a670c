# Should I take the pre-release? Unpack each release into releases/<tag>, then:
#   phonerack run NEW --base OLD
models:
  qwen: {path: "models/Qwen3.5-{size}-Q4_0.gguf"}
builds:
  npu: {dir: "releases/{rev}"}
suites:
  speed:
    build: npu
    phones: {soc: [sm8650, sm8750, sm8850]}
    runtime: llama-bench
    with: {model: qwen, pp: [64, 1024], tg: 128, device: HTP0, flash_attention: true, mmap: false}
    matrix: {size: [0.8B, 2B, 4B]}
    expect: {backend: hexagon, offload: {bytes: ">= 65%"}, temperature_c: "< 42"}
  task:
    build: npu
    phones: {soc: [sm8650, sm8750, sm8850]}
    runtime: llama-completion
    with: {model: qwen, size: 2B, device: HTP0, tokens: 128, prompt: "Three things to check before a long drive are"}
    expect: {backend: hexagon, output: {similarity: ">= 60%"}}
