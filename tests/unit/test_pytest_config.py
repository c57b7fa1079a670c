"""The config of a pytest suite."""

import pytest

from orchestrator.config.project import load_project
from workers.common.errors import UsageError


@pytest.fixture
def cells(tmp_path):
    def cells(keys):
        config = f"builds: {{b: {{dir: .}}}}\nsuites: {{s: {{build: b, runtime: pytest, {keys}}}}}"
        (tmp_path / "phonerack.yml").write_text(config)
        return load_project(tmp_path / "phonerack.yml").cells["s"]

    return cells


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("with: {tests: ../other}", "inside the build's folder"),
        ("with: {tests: [a.py, -x]}", "put options under `args`"),
        ("with: {cores: big}", "pytest runs on the host"),
        ("expect: {output: {contains: x}}", "does not apply to pytest"),
        ("expect: {limit: {latency_ms: 5%}}", "does not apply to pytest"),
        ("expect: {fps: fast}", "expected a bound"),
        ("measure: {sustained_minutes: 1}", "does not apply to pytest"),
        ("matrix: {tests: [a, b]}, compare: {tests: a}", "does not apply to pytest"),
    ],
)
def test_what_cannot_hold_for_tests_is_refused(cells, keys, cause):
    with pytest.raises(UsageError, match=cause):
        cells(keys)


def test_the_list_of_tests_is_part_of_a_tests_identity_only_in_a_matrix(cells):
    def identities(keys):
        return [cell.cases[0].params for cell in cells(keys)]

    assert identities("with: {tests: a}") == identities("with: {tests: [a, b], python: python3}") == [{}]
    assert identities("matrix: {tests: [a, b]}") == [{"tests": "a"}, {"tests": "b"}]
