# How fast does each quantisation transcribe, and does it hear the words?
#   phonerack run
models:
  tiny: {path: "models/ggml-tiny-{quant}.bin"}
  greeting: {path: greeting.wav}  # someone who starts with "Good morning", in under five seconds
builds:
  whisper: {dir: prebuilt}
measure: {launches: 2, warmup: 0}
suites:
  transcribe:
    build: whisper
    runtime: whisper-cli
    # The encoder reads 30 s unless it is told otherwise, and -ac 256 is 5 s.
    with: {model: tiny, audio: greeting, threads: 1, beams: 1, args: [-ac, 256]}
    matrix: {quant: [f16, q8_0]}
    expect: {output: {contains: Good morning}}
