"""`run` and `report` write Markdown and JUnit."""

import shlex

import pytest
from junitparser import JUnitXml

from tests.support.projects import COMMAND, CONFIG, home, phonerack

CHECKED = CONFIG.replace("sh tool.sh", "sh tool.sh {word}").replace(
    "    with:", '    matrix: {word: ["it\'s a secret", café]}\n    expect: {output: {contains: café}}\n    with:'
)


@pytest.mark.slow
def test_a_run_writes_its_reports_and_report_repeats_them(project, monkeypatch):
    project.commit({"phonerack.yml": CHECKED, "tool.sh": 'echo GOPS=100 "$1"'})
    files = {kind: project.path / "new" / kind / "report" for kind in ("md", "junit", "html")}
    project.run("--virtual", 1, "--markdown", files["md"], "--junit", files["junit"], "--html", files["html"], expect=1)
    markdown = files["md"].read_text()
    assert markdown.startswith("**Fails: output lacks 'café' in main (word=it's a secret) on virtual-flagship.**")
    assert JUnitXml.fromfile(str(files["junit"])).failures == 2
    assert "output lacks" in files["html"].read_text()
    assert "secret" in project.phonerack(*shlex.split(markdown.partition("Reproduce: ")[2].split("`")[1])[1:]).stdout

    for kind in ("md", "junit"):
        redacted = phonerack("report", "--format", kind, "--redact").stdout
        assert ("output lacks" in redacted, "secret" in redacted) == (True, False)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert phonerack("report", "--format", "md", command=COMMAND).stdout == markdown


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--junit", "tool.sh/a.xml"], "cannot write tool.sh/a.xml: tool.sh is not a folder"),
        (["--markdown", "."], "cannot write .: Is a directory"),
        (["--markdown", "a", "--junit", "./a"], "each report needs a file of its own"),
    ],
)
def test_a_place_that_cannot_be_written_is_refused_before_the_run(project, flags, why):
    done = project.phonerack("run", "--virtual", 1, *flags)
    assert (done.returncode, done.stderr, (home() / "phonerack.db").exists()) == (2, f"phonerack: {why}\n", False)


def test_an_earlier_report_does_not_outlive_a_run_that_never_started(project):
    project.write({"junit.xml": "<testsuites/>"})
    assert project.phonerack("run", "no-such-revision", "--junit", "junit.xml").returncode == 2
    assert not (project.path / "junit.xml").exists()
