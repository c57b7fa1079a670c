# Is the model really on the NPU?
#   phonerack run
models:
  gemma:
    by_soc:
      sm8750: models/gemma-4-E2B-it_qualcomm_sm8750.litertlm
  embedder: {path: models/embedder.tflite}
  decoder: {path: models/decoder.tflite}
builds:
  litert:
    dir: prebuilt/litert
    # It must match the runtime's version. Add sha256 to pin it.
    add: {path: prebuilt/reference.apk, member: lib/arm64-v8a/libLiteRtDispatch_Qualcomm.so}
  genie: {dir: prebuilt/genie}
  gallery: {dir: prebuilt/gallery}
measure: {launches: 3}
suites:
  litert-lm:
    build: litert
    runtime: litert-lm
    with: {model: gemma, backend: npu, prompt: "What is the capital of France?"}
    expect: {backend: npu, log: Found qnn graph, output: {contains: Paris}}
  delegate:
    build: litert
    phones: {soc: sm8750}
    runtime: benchmark_model
    with: {delegate: qnn}
    matrix: {model: [embedder, decoder]}
    expect: {offload: {nodes: ">= 90%"}}
    known_failures: {reason: QNN takes too few of the decoder's operators, when: {model: decoder}, checks: offload}
  genie:
    build: genie
    phones: {soc: sm8750}
    runtime: genie
    with: {prompt: "What is the capital of France?"}
    expect: {backend: npu, output: {contains: Paris}}
  app:
    build: gallery
    runtime: android-app
    # For a build of the app that runs the model in its extras, and logs LiteRT-LM's summary.
    with: {package: com.google.aiedge.gallery, model: gemma, extras: {model: "{model}"}, until: Decode Speed}
    expect: {backend: npu}
