"""Every command of the how-tos, read from the page and run in its order."""

import os
import re
import shlex
import shutil
from contextlib import ExitStack

import pytest

from orchestrator.demo.repository import FAULTS, make_repository
from tests.farm.test_unattended import plug, use, wait_for_phones
from tests.support import artifacts
from tests.support.docs import ROOT
from tests.support.farm import running_farm
from tests.support.helpers import require, wait_for
from tests.support.output import LLAMA_FLAGS, script, timings, to_stderr
from tests.support.projects import Project

PAGE = (ROOT / "docs/how-to.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE))


class HowTo(Project):
    """A reader who types one section's commands in a folder."""

    def __init__(self, title, path):
        super().__init__(path)
        consoles = "".join(re.findall(r"(?s)```console\n(.*?)```", SECTIONS[title])).replace("\\\n", "")
        self.steps = re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", consoles)
        self.config = "".join(re.findall(r"(?s)```yaml\n(.*?)```", SECTIONS[title]))

    def type(self, status, but=()):
        """Runs the next command. It must print each line that the page shows without a figure, `but` those named."""
        command, shown = self.steps.pop(0)
        program, *words = shlex.split(os.path.expandvars(command))
        assert program == "phonerack"
        done = self.phonerack(*words)
        print(f"$ {command}\n{done.stderr}\n{done.stdout}")
        assert done.returncode == status
        printed = " ".join((done.stderr + done.stdout).split())
        fixed = [" ".join(line.split()) for line in shown.splitlines() if not re.search(r"\d|\.\.\.", line)]
        assert [line for line in fixed if line not in printed] == list(but)
        return done.stdout


@pytest.fixture
def reader(request, tmp_path, monkeypatch):
    """The section that the test is named after. The test must type all of its commands."""
    monkeypatch.setenv("COLUMNS", "80")
    [title] = [title for title in SECTIONS if name_of_test(title) == request.node.name]
    how_to = HowTo(title, tmp_path / "work")
    yield how_to
    assert how_to.steps == []


def name_of_test(title):
    return "test_" + title.lower().replace(" ", "_")


def test_each_section_has_a_test_and_shows_commands_only_where_they_are_run():
    assert len(SECTIONS) == 5
    assert [title for title in SECTIONS if name_of_test(title) not in globals()] == []
    assert set(re.findall(r"```(\w+)", PAGE)) == {"console", "yaml"}


def add_llama_cpp(folder):
    """Two releases as scripts, which take their figures from the end of the model's file."""
    flags = 'case " $* " in *" --kl-divergence "*) against=1;; esac'
    bodies = {
        "llama-bench": "rows 80 $((rate * threads))",
        "llama-completion": f"echo 'boil fresh water and warm the pot first.'; {to_stderr(timings())}",
        "llama-perplexity": 'echo "Final estimate: PPL = $ppl +/- 0.1" >&2; [ -z "$against" ] || echo "Mean KLD: $kld"',
    }
    files = {"corpus.txt": b"Words"}
    for quant, figures in {"Q8_0": "rate=20 ppl=30 kld=0", "Q4_0": "rate=25 ppl=34 kld=0.2"}.items():
        files[f"models/smol-{quant}.gguf"] = artifacts.gguf_model(quant=quant) + f"\n{figures}".encode()
    for release in ("b8646", "b9222"):
        for name, body in bodies.items():
            lines = (f"# {release}", flags, LLAMA_FLAGS, 'eval "$(tail -n 1 "$model")"', body)
            files[f"releases/{release}/{name}"] = script(*lines)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.mark.slow
def test_upgrade_a_runtime(reader):
    add_llama_cpp(reader.path)
    assert reader.type(0, but=["Other results on virtual-flagship"]).startswith("Passed")
    assert reader.type(0).startswith("Passed")


@pytest.mark.slow
def test_take_a_new_model(reader):
    add_llama_cpp(reader.path)
    # The scripts' new model is faster.
    assert "perplexity" in reader.type(1, but=["Why it got slower"]).partition("\n\n")[0]


@pytest.mark.slow
def test_choose_what_to_ship(reader):
    add_llama_cpp(reader.path)
    reader.write({"phonerack.yml": reader.config})
    reader.type(0)
    assert "quant=Q8_0 threads=2" in reader.type(0).splitlines()[0]  # Q4_0 is faster, and breaks the limit


@pytest.mark.slow
def test_chase_a_red_run(perf, reader):
    reader.path.rmdir()
    make_repository(reader.path, [FAULTS["speed"]], with_history=True)
    assert re.search(r"(?s)normalise takes.*phonerack bisect", reader.type(1))
    assert reader.git("rev-parse", "--short=7", "v2") in reader.type(0).splitlines()[0]
    assert "adb" in reader.type(0)


@pytest.mark.slow
def test_gate_pull_requests(gitea, reader, tmp_path, monkeypatch):
    require(shutil.which("redis-server"), "redis-server")
    with ExitStack() as stack:
        farm = stack.enter_context(running_farm(tmp_path / "farm", "", PHONERACK_PUBLIC_URL="https://farm.invalid"))
        farm.add_worker("rack")
        site = gitea.new_repository()
        reader.commit({"phonerack.yml": reader.config, "tool.sh": "echo GOPS=100"})
        site.push(reader.path, "main")
        plug(stack, farm, tmp_path, "rack", "OURS")
        wait_for_phones(farm, 1)
        use(farm, monkeypatch)
        monkeypatch.setenv("PHONERACK_GITEA_TOKEN", site.token)
        monkeypatch.setenv("REPO", site.clone_url)
        reader.type(0)
        slow = reader.commit({"tool.sh": "echo GOPS=60"}, "Simplify the kernel")
        site.open_pull(reader.path, "simpler")
        wait_for(lambda: [run["status"] for run in farm.client.pages("/runs")] == ["failed"], 180)
        wait_for(
            lambda: (
                [(one["context"], one["state"]) for one in site.statuses(slow)] == [("phonerack/kernels", "failure")]
            )
        )
        headline = reader.type(0).splitlines()[0]
        wait_for(lambda: any(one["body"].startswith(headline) for one in site.comments(1)))
