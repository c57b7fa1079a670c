# How fast is the model on the CPU and on the NPU?
#   phonerack run
builds:
  # model_benchmark, its libraries, and a folder for each model.
  genai: {dir: prebuilt}
measure: {launches: 2}
suites:
  generate:
    build: genai
    runtime: onnxruntime-genai
    with: {folder: "models/phi-{provider}", pp: 128, tg: 64}
    matrix: {provider: [cpu, qnn]}
