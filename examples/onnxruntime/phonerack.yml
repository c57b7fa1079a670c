# Does QNN take the model, and how fast is each provider?
#   phonerack run
models:
  net: {path: models/net.onnx}
  weights: {path: models/net.onnx.data}  # only for a model with external data
builds:
  # onnxruntime_perf_test, with QNN's libraries in lib/.
  ort: {dir: prebuilt}
measure: {launches: 2, warmup: 0}
suites:
  providers:
    build: ort
    runtime: onnxruntime
    with: {model: net, external_data: weights, threads: 1, runs: 10}
    matrix: {provider: [cpu, qnn]}
