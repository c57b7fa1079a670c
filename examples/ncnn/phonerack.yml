# Is the network faster on Vulkan than on the CPU?
#   phonerack run
models:
  net: {path: models/net.param}  # benchncnn makes up the weights
builds:
  ncnn: {dir: prebuilt}
measure: {launches: 2}
suites:
  backends:
    build: ncnn
    runtime: ncnn
    with: {model: net, shape: 224x224x3}
    matrix: {backend: [cpu, vulkan]}
