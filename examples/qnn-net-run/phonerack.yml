# Does the context binary run on the NPU, within its budget?
#   phonerack run
models:
  net:
    by_soc:
      sm8750: models/net_sm8750.serialized.bin
builds:
  # qnn-net-run, qnn-profile-viewer, QNN's libraries, and input_list.txt with the files that it names.
  qnn: {dir: prebuilt}
measure: {launches: 2}
suites:
  latency:
    build: qnn
    runtime: qnn-net-run
    with: {model: net, runs: 100}
    expect: {backend: npu, latency_ms: "< 10"}
