"""Reads the samples of profiled launches, and compares two sides' times. It knows nothing of phones.

Each row is a function's own CPU time on all threads, without what it calls. Times are compared, and never shares. A
row's verdict follows from the interval of its change:

- `worse`, `better`: lies beyond 0.5% of all the time.
- `same`: lies within 5% of all the time.
- `inconclusive`: neither.

How the rows are made:

- Waiting is set apart. Spinning in OpenMP, in ggml's barriers and in some other thread pools is one row of its own.
- Libraries are matched by file name, without the folder or a version such as `.0.12.0`. A compiler's clones, such as
  `.isra.0`, count as their function.
- Moved code is joined. A function that only one build has is shown as probably renamed if a new one has a like name or
  time, and as probably inlined or split if its caller's time, or another function's of its library, moved to match.
  Otherwise it is new or gone. If only one side's file has names, that file's unnamed code is compared as one row.
- A stripped file gets its names from an unstripped copy of the same name, perhaps with `.debug`, `.dbg`, `.sym` or
  `.unstripped` added. The copy can be in the build's files, or anywhere that a `run` or `recipe` build left it in its
  checkout. Libraries inside an APK are not looked up.
- Source files are the C, C++, Objective-C, Rust and assembly files that changed since the `--base`, and that define a
  `worse` function. Up to 500 files and 16 MiB are read. Submodules, baselines and functions that a macro defines get
  none.

Operators are timed in the same launches:

- llama.cpp gets `GGML_VK_PERF_LOGGER` on Vulkan, and `GGML_HEXAGON_PROFILE` and `-v` on Hexagon. On OpenCL it must be
  built with `-DGGML_OPENCL_PROFILING=ON`, which slows every launch.
- `benchmark_model` gets `--enable_op_profiling` or `--use_profiler`, and a fixed number of runs.

An operator that moved from an accelerator to the CPU comes first, and is always `worse`. In LiteRT, the head runs it on
the CPU more often than a base that used a delegate. In llama.cpp, the accelerator no longer lists it, and either the
graph has more splits or its CPU kernel has begun to run.
"""
