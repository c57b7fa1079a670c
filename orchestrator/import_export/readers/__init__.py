"""Readers for each file format that `phonerack import` accepts, and for the values in such files.

The formats are told apart by their content:

- `llama-bench`, as Markdown, CSV, JSON, JSONL or SQL: a row's mean is a sample. Its model, backend, threads and each
  setting that is not at its default are params.
- MNN's `llm_bench`, as Markdown: the same, and `load_ms` too.
- Google Benchmark's JSON: each repetition's real time is a sample of `latency_ms`; else the median, else the mean.
- Macrobenchmark's and Microbenchmark's JSON: each run is a sample, and for frame times each percentile.
- github-action-benchmark's `data.js` or JSON: each value is a sample, and its unit names the metric.
- A plain table, a wide table, and Phonerack's own export.

Further rules:

- `llama-bench` rows for `pp+tg`, and benchmarks that failed or were skipped, are left out and counted.
- A tool's log may come before its results, and several results may be joined in one file.
- `llama-bench`'s Markdown table describes its model, and the other forms name its file, so they make different series
  unless `--suite` joins them. It has no date, and its commit is in the `build:` line below it.
- Google Benchmark's commit is the context's `commit`, as `--benchmark_context=commit=HASH` writes it.
- SQL and JavaScript are read as data, and never executed. SQL may also be a `sqlite3` dump; `UPDATE` and `DELETE` are
  refused.
- MNN's and Macrobenchmark's files have no date or commit, so import each run with `--date` or `--commit`.
  Macrobenchmark's may also be the `date` and `commit` of its `context.payload`.
- github-action-benchmark's suites keep their names. A series keeps its first unit: a later value in `ms` is converted
  to `us`. The unit gives the direction, so JMH's `ops/s` is higher-is-better. A custom tool's own direction holds
  unless a time or a rate contradicts it.
- A metric whose direction is not known is named in a note. It gets trends, but no change in it is called worse.
"""
