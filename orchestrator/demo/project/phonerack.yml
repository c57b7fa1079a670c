project: tinylm
models:
  tiny: {path: tiny.bin}
builds:
  native:
    run: $CC -O2 -fno-omit-frame-pointer tinylm.c -o "$OUT/tinylm" -lm && cp prompt.txt "$OUT"
suites:
  generate:
    build: native
    runtime: command
    with:
      model: tiny
      run: ./tinylm {model} prompt.txt 300
      output: {regex: '(.+)'}
      metrics:
        prefill_tps: {regex: 'prefill: ([\d.]+)', better: higher}
        decode_tps: {regex: 'decode: ([\d.]+)', better: higher}
    expect: {output: {exact: true}, backend: gpu, temperature_c: "< 42"}
    # Wider than the default: at this size, where the linker puts a loop moves its speed by a few percent.
    measure: {tolerance: 10%, launches: 3}
