"""Imports a history in each format, into a new SQLite database each time.

Exits 1 if a target is missed.
"""

import argparse
import csv
import itertools
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TextIO

from benchmarks.targets import conclude
from tests.support.projects import COMMAND

_CASES = 200
# All that llama-bench prints before the test, since the width of a row is most of its cost.
_SETTINGS = {
    "build_number": 9222, "cpu_info": "CPU", "gpu_info": "Adreno 830", "backends": "OpenCL",
    "model_filename": "models/qwen-Q4_0.gguf", "model_type": "qwen3 2B Q4_0", "model_size": 1203000000,
    "model_n_params": 2030000000, "n_batch": 2048, "n_ubatch": 512, "n_threads": 4, "cpu_mask": "0x0",
    "cpu_strict": 0, "poll": 50, "type_k": "f16", "type_v": "f16", "n_gpu_layers": 99, "n_cpu_moe": 0,
    "split_mode": "layer", "main_gpu": 0, "no_kv_offload": 0, "flash_attn": 0, "devices": "auto",
    "tensor_split": "0.00", "tensor_buft_overrides": "none", "use_mmap": 1, "use_direct_io": 0, "embeddings": 0,
    "no_op_offload": 0, "no_host": 0, "fit_target": 0, "fit_min_ctx": 0,
}  # fmt: skip


def _rows(night: int) -> Iterator[dict]:
    chance, start = random.Random(night), datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night)
    for case in range(1, _CASES + 1):
        test = {"n_prompt": case, "n_gen": 0, "n_depth": 0, "test_time": f"{start + timedelta(minutes=case):%FT%TZ}"}
        speed = round(chance.gauss(100, 1.5), 6)
        figures = {"avg_ns": int(1e9 * case / speed), "stddev_ns": 7985318, "avg_ts": speed, "stddev_ts": 0.263764}
        yield {"build_commit": f"c{night:06x}"} | _SETTINGS | test | figures


def _with_repetitions(night: int) -> list[dict]:
    return [row | {"samples_ns": [row["avg_ns"]] * 5, "samples_ts": [row["avg_ts"]] * 5} for row in _rows(night)]


def write_json(file: TextIO, nights: range) -> None:
    file.writelines(json.dumps(_with_repetitions(night), indent=2) + "\n" for night in nights)


def write_jsonl(file: TextIO, nights: range) -> None:
    file.writelines(json.dumps(row) + "\n" for night in nights for row in _with_repetitions(night))


def write_csv(file: TextIO, nights: range) -> None:
    table = csv.DictWriter(file, list(next(_rows(0))), quoting=csv.QUOTE_ALL)
    table.writeheader()
    table.writerows(itertools.chain.from_iterable(map(_rows, nights)))


def write_markdown(file: TextIO, nights: range) -> None:
    for night in nights:
        file.write("| model | size | params | backend | ngl | threads | test | t/s |\n" + "| --- " * 8 + "|\n")
        start = "| qwen3 2B Q4_0 | 1.12 GiB | 2.03 B | OpenCL | 99 | 4 |"
        file.writelines(f"{start} pp{row['n_prompt']} | {row['avg_ts']:.2f} ± 0.26 |\n" for row in _rows(night))
        file.write(f"\nbuild: c{night:06x} (9222)\n")


def write_google_benchmark(file: TextIO, nights: range) -> None:
    shared = {"run_type": "iteration", "repetitions": 1, "repetition_index": 0, "threads": 1, "iterations": 7000}
    for night in nights:
        found = [
            {"name": f"BM_dot/{index}", "family_index": 0, "run_name": f"BM_dot/{index}"}
            | shared
            | {"real_time": row["avg_ts"], "cpu_time": row["avg_ts"], "time_unit": "us"}
            for index, row in enumerate(_rows(night))
        ]
        context = {"date": next(_rows(night))["test_time"], "executable": "./kernels", "commit": f"c{night:06x}"}
        file.write(json.dumps({"context": context, "benchmarks": found}, indent=2) + "\n")


def write_sql(file: TextIO, nights: range) -> None:
    for row in itertools.chain.from_iterable(map(_rows, nights)):
        values = "', '".join(map(str, row.values()))
        file.write(f"INSERT INTO llama_bench ({', '.join(row)}) VALUES ('{values}');\n")


def write_wide(file: TextIO, nights: range) -> None:
    """Four metrics in a row, so a quarter as many rows give as many samples."""
    file.write("date,phone,model,case,Prefill (t/s),Decode (t/s),TTFT (ms),Memory (MB)\n")
    for rows in (list(_rows(night)) for night in nights):
        for at in range(0, _CASES, 4):
            values = ",".join(str(row["avg_ts"]) for row in rows[at : at + 4])
            file.write(f"{rows[at]['test_time']},s25,qwen,case{at},{values}\n")


def write_action_benchmark(file: TextIO, nights: range) -> None:
    file.write('window.BENCHMARK_DATA = {"entries": {"Kernels": [')
    for night in nights:
        benches = [
            {"name": f"dot/{row['n_prompt']}", "value": row["avg_ts"], "unit": "ns/iter"} for row in _rows(night)
        ]
        entry = {"commit": {"id": f"c{night:06x}"}, "date": 1_600_000_000_000 + night * 86_400_000, "tool": "cargo"}
        file.write("," * bool(night) + json.dumps(entry | {"benches": benches}, indent=2))
    file.write("]}}")


WRITERS = {
    "llama-bench Markdown": write_markdown,
    "llama-bench CSV": write_csv,
    "llama-bench JSON": write_json,
    "llama-bench JSONL": write_jsonl,
    "llama-bench SQL": write_sql,
    "Wide CSV": write_wide,
    "github-action-benchmark": write_action_benchmark,
    "Google Benchmark": write_google_benchmark,
}


def _phonerack(home: Path, *words: object) -> bytes:
    env = os.environ | {"PHONERACK_HOME": str(home), "PHONERACK_DATABASE_URL": "", "PHONERACK_URL": ""}
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, env=env, cwd=home.parent, capture_output=True, check=True, timeout=1800).stdout


def _cpu_seconds() -> float:
    return (times := os.times()).children_user + times.children_system


def measure(name: str, file: Path, rows: int) -> tuple[str, bool]:
    started, cpu = time.monotonic(), _cpu_seconds()
    imported = json.loads(_phonerack(file.with_suffix(".home"), "import", file, "--json"))["imported"]
    rate, cpu_rate = rows / (time.monotonic() - started), rows / (_cpu_seconds() - cpu)
    text = f"{name}: {imported:,} rows at {rate:,.0f} a second (target 20,000), {cpu_rate:,.0f} a CPU second"
    return text, imported == rows and rate >= 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300_000)
    nights, results = range(parser.parse_args().rows // _CASES), []
    with tempfile.TemporaryDirectory() as scratch:
        for name, write in WRITERS.items():
            with (path := Path(scratch, name)).open("w", encoding="utf-8") as file:
                write(file, nights)
            results.append(measure(name, path, len(nights) * _CASES))
        for form in ("csv", "json"):
            _phonerack(path.with_suffix(".home"), "export", "--format", form, "--output", copy := Path(scratch, form))
            results.append(measure(f"Exported {form.upper()}", copy, len(nights) * _CASES))
    conclude(results)


if __name__ == "__main__":
    main()
