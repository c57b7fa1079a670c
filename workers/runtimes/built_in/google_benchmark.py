"""The runtime for Google Benchmark programs."""

import json
import re
import shlex
import statistics

from pydantic import Field

from workers.runtimes import Case, Log, Options, Output, Place, Reading, Runtime, Text, ToolError

_CASE = "benchmarks"
_SPECIAL, _ESCAPE = re.compile(r"[.^$*+?()\[{|\\]"), "\\"
_MARK = "\n--- results\n"


class GoogleBenchmarkOptions(Options):
    program: Text = Field(description="Its file's name.")
    filter: Text | None = Field(None, description="Only benchmarks that match.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")


class GoogleBenchmark(Runtime[GoogleBenchmarkOptions]):
    """Runs a Google Benchmark program, and reports each of its benchmarks as a case."""

    options = GoogleBenchmarkOptions
    runs_for_a_set_time = True

    def cases(self, options: GoogleBenchmarkOptions) -> list[Case]:
        return [Case(_CASE, {}, params={"filter": None})]

    def command(self, options: GoogleBenchmarkOptions, place: Place) -> str:
        # Write the JSON to a file: on stdout, whatever a benchmark prints would land in the middle of it.
        results = f"{place.scratch}/results.json"
        words = [f"--benchmark_filter={options.filter}"] if options.filter else []
        words += [*options.args, f"--benchmark_out={results}", "--benchmark_out_format=json"]
        if place.profiled:  # the last filter counts
            words.append(f"--benchmark_filter=^{_SPECIAL.sub(lambda found: _ESCAPE + found[0], place.profiled[0])}$")
        show = f"printf %s {shlex.quote(_MARK)} && cat {shlex.quote(results)}"
        return f"{place.program(options.program)} {shlex.join(words)} && {show}"

    def read(self, options: GoogleBenchmarkOptions, output: Output) -> Reading:
        results = output.stdout.rpartition(_MARK)[2]
        for row in json.loads(results).get("benchmarks", []) if results.strip() else ():
            if row.get("error_occurred"):
                raise ToolError("test_failed", f"reported an error in {row.get('name')}: {row.get('error_message')}")
        times: dict[str, list[float]] = {}
        for figure in Log.of(results).figures:
            times.setdefault(str(figure.case), []).append(figure.value)
        if not times:
            raise ToolError("missing_metric", "ran no benchmark")
        # Repetitions inside one process are not independent, so they make one sample.
        return Reading({name: {"latency_ms": statistics.median(values)} for name, values in times.items()})
