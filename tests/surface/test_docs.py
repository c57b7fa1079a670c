"""The examples in the docs are real."""

import json
import re
from typing import get_args

import pytest
from ruamel.yaml import YAML

from orchestrator.api_models.picks import Reason, ReasonCode
from orchestrator.config.json_schema import json_schema
from orchestrator.config.project import load_project
from tests.support.docs import PAGES, ROOT, blocks, example
from tests.support.projects import COMMAND, Project, phonerack
from workers.protocol.checks import Check, CheckCode
from workers.runtimes.registry import runtime_names


@pytest.mark.parametrize("config", blocks("yaml"), ids=lambda text: text.split()[0])
def test_configs_load(config, tmp_path):
    (tmp_path / "phonerack.yml").write_text(config)
    assert load_project(tmp_path / "phonerack.yml").cells


@pytest.mark.parametrize("fragment", blocks("text"), ids=lambda text: text.split()[0])
def test_fragments_load_as_part_of_a_config(fragment, tmp_path):
    keys = YAML(typ="safe").load(fragment)
    top = {key: keys.pop(key) for key in ("nightly", "pull_requests") if key in keys}
    options = {"run": "./tool {quant}", "quant": "IQ3_S"} | keys.pop("with", {})
    suite = {"build": "tool", "runtime": "command", "with": options} | keys
    config = {"builds": {"tool": {"dir": "bin"}}, "suites": {"cpu": suite, "npu": suite}} | top
    (tmp_path / "phonerack.yml").write_text(json.dumps(config))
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
    comparing, runtime = example("The statistics"), example("A runtime")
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


@pytest.mark.parametrize(("model", "codes"), [(Check, CheckCode), (Reason, ReasonCode)])
def test_the_api_s_description_explains_every_code(model, codes):
    listed = re.findall(r"(?m)^- ([^:]*):", model.model_json_schema()["description"])
    assert set(re.findall(r"`(\w+)`", " ".join(listed))) == set(get_args(codes))


def test_the_schema_describes_every_key_and_the_manual_names_every_runtime():
    schema = json_schema()
    parts = {"": schema, **schema["definitions"]}
    keys = {(name, key): about for name, part in parts.items() for key, about in part.get("properties", {}).items()}
    bounds = {"$ref": "#/definitions/Bound"}
    assert [key for key, about in keys.items() if about != bounds and not about.get("description")] == []
    page = (ROOT / "docs/runtimes.md").read_text()
    assert [name for name in runtime_names() if f"`{name}`" not in page] == []


def test_the_manual_is_short_and_the_readme_links_every_page():
    readme, pages = (ROOT / "README.md").read_text(), sorted(ROOT.glob("docs/*.md"))
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme] == []
    assert len(readme.split()) + sum(len(page.read_text().split()) for page in pages) < 19_000


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("Dockerfile"), *ROOT.glob("*.yml"), *ROOT.glob("deploy/*")]
    files += [path for folder in ("orchestrator", "workers", "benchmarks") for path in ROOT.glob(f"{folder}/**/*.py")]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_source_file_that_the_docs_name_exists():
    named = {path for page in PAGES for path in re.findall(r"`((?:orchestrator|workers)/[\w./]*)`", page.read_text())}
    assert len(named) > 20
    assert [path for path in named if not (ROOT / path).exists()] == []
