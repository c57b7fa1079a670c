# Are my own kernels right, and fast enough? With this folder as a git repository:
#   phonerack run
builds:
  scalar: {run: $CC -O2 -DSCALAR -fno-tree-vectorize kernel.c -o $OUT/kernel}
  neon: {run: $CC -O2 kernel.c -o $OUT/kernel}
  dotprod: {run: $CC -O2 -march=armv8.2-a+dotprod kernel.c -o $OUT/kernel, needs: asimddp}
suites:
  matvec:
    build: [scalar, neon, dotprod]
    compare: {build: scalar}
    runtime: command
    with:
      run: ./kernel {unroll}
      metrics: {latency_ms: {regex: 'latency_ms=([\d.]+)', better: lower}}
      counters: [cpu-cycles, instructions]
    matrix: {unroll: [1, 4]}
    expect:
      latency_ms: "< 500"
      files: {path: result.bin, dtype: float32, atol: 0.001}
    measure: {max_pairs: 8}
