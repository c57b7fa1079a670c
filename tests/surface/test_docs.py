"""The examples in the docs are real."""

import json
import re
from typing import get_args

import pytest

from orchestrator.config.project import load_project
from tests.support.docs import PAGES, ROOT, blocks
from tests.support.projects import COMMAND, Project, phonerack
from workers.protocol.checks import CheckCode


@pytest.mark.parametrize("config", blocks("yaml"), ids=lambda text: text.split()[0])
def test_configs_load(config, tmp_path):
    (tmp_path / "phonerack.yml").write_text(config)
    assert load_project(tmp_path / "phonerack.yml").cells


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(path), f"{page.name}: {target}#{anchor}"


def test_the_python_examples_work_and_the_runtime_loads_from_another_package(tmp_path, monkeypatch):
    comparing, runtime = blocks("python", [ROOT / "docs/python.md", ROOT / "docs/adding-a-runtime.md"])
    exec(comparing, {})
    Project(tmp_path / "site").write(
        {
            "my_package.py": runtime,
            "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
            "mine-1.dist-info/entry_points.txt": "[phonerack.runtimes]\nmy-tool = my_package:MyTool\n",
        }
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    project = Project(tmp_path / "project")
    config = "builds: {b: {dir: bin}}\nsuites: {s: {build: b, runtime: my-tool, with: {size: 7}}}"
    project.write({"phonerack.yml": config, "bin/my-tool": "#!/bin/sh\necho $2"})
    (project.path / "bin/my-tool").chmod(0o755)
    done = phonerack("run", "--virtual", 1, "--json", cwd=project.path, command=COMMAND)
    [case] = json.loads(done.stdout)["jobs"][0]["cases"]
    assert (case["name"], case["metrics"]["latency_ms"]["value"]) == ("matmul", 7)


def test_every_check_code_is_explained():
    listed = (ROOT / "docs/verdicts.md").read_text().partition("### Codes")[2].partition("\n#")[0]
    explained = {code for row in re.findall(r"(?m)^\|.*?\|(.*?)\|", listed) for code in re.findall(r"`(\w+)`", row)}
    assert explained == set(get_args(CheckCode))


def test_every_source_file_that_the_docs_name_exists():
    named = {path for page in PAGES for path in re.findall(r"`((?:orchestrator|workers)/[\w./]*)`", page.read_text())}
    assert len(named) > 30
    assert [path for path in named if not (ROOT / path).exists()] == []
