"""Installed outside the checkout, `phonerack demo` works."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.projects import Project, failed_checks, phonerack

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def call(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_when_installed(tmp_path, source):
    copy = Project(tmp_path / "copy")
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, copy.path)
    for name in ("migrations", "orchestrator", "pytest_phonerack", "templates", "workers"):
        shutil.copytree(ROOT / name, copy.path / name)
    copy.commit({})
    requirement = f"git+file://{copy.path}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", copy.path)
        [requirement] = (tmp_path / "dist").glob("*.whl")

    # The dependencies are borrowed from this environment, so that the test needs no network. A folder
    # named in a .pth file has its own .pth files ignored, which keeps the checkout out of sight.
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    call(venv / "bin/python", "-m", "pip", "install", *flags, requirement)
    shutil.rmtree(copy.path)
    where = [venv / "bin/python", "-Pc", "import orchestrator; print(orchestrator.__file__)"]
    assert subprocess.check_output(where, text=True, timeout=30).startswith(str(venv))

    if source == "git":  # which makes the same wheel, if git tracks all of its files
        data = {path.relative_to(packages) for path in packages.glob("orchestrator/_data/templates/**/*.*")}
        assert data == {"orchestrator/_data" / path.relative_to(ROOT) for path in ROOT.glob("templates/**/*.*")}
        assert phonerack("runs", "--json", cwd=tmp_path, command=[venv / "bin/phonerack"]).stdout == "[]\n"
        return
    done = phonerack("demo", "--no-history", "--json", cwd=tmp_path, command=[venv / "bin/phonerack"])
    assert (done.returncode, failed_checks(json.loads(done.stdout))) == (0, {"speed", "output", "offload"})
