"""Real llama.cpp with real weights, through Celery and adb. `make demo-llama` prepares the files."""

from pathlib import Path

import pytest

from tests.support.helpers import require
from tests.support.projects import Project, query

EXAMPLE = Path(__file__).parents[1] / "examples/llama.cpp"


@pytest.fixture
def llama(tmp_path):
    require((EXAMPLE / "work/b9222").is_dir() and list(EXAMPLE.glob("work/*.gguf")), "`make demo-llama` to have run")
    project = Project(tmp_path / "llama")
    (project.path / "work").symlink_to(EXAMPLE / "work")
    return project


def test_a_short_form_of_the_example_stores_speeds_and_text(llama):
    config = (EXAMPLE / "phonerack.yml").read_text()
    short = config.replace("{launches: 3}", "{launches: 1, warmup: 0}").replace("[Q8_0, Q4_0]", "[Q8_0]")
    llama.write({"phonerack.yml": short})
    llama.run("b9222", "--virtual", 1)
    stored = query("select case_name, metric, value from samples join series on series.id = series_id")
    rates = {(case, metric): value for case, metric, value in stored if metric.endswith("_tps")}
    assert set(rates) == {
        ("pp16", "prefill_tps"),
        ("tg16", "decode_tps"),
        ("completion", "prefill_tps"),
        ("completion", "decode_tps"),
    }
    assert all(value > 0 for value in rates.values())
    [(text,)] = query("select output ->> 'head' from cases where name = 'completion'")
    assert text.startswith(" Paris")
