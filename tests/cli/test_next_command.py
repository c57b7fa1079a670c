"""The command that a report ends with is typed as it stands, and works."""

import re
import shlex

import pytest

from tests.support.projects import CONFIG

pytestmark = pytest.mark.slow


def follow(project, report):
    command = re.search(r"^Next, .*\n  phonerack (.*)", report.stdout, re.M)
    assert command, report.stdout + report.stderr
    return command[1], project.phonerack(*shlex.split(command[1]))


def test_a_first_run_leads_to_a_baseline_and_slower_uncommitted_work_to_its_commit(project):
    config = CONFIG.replace("better: higher", "better: higher, deterministic: true")
    project.git("mv", "phonerack.yml", "my app.yml")
    project.commit({"my app.yml": config})
    flags = "--virtual", 1, "--config", "my app.yml"
    assert follow(project, project.phonerack("run", *flags))[1].returncode == 0
    culprit = project.commit({"tool.sh": "echo GOPS=70", "notes.txt": ""}, "Simplify")
    project.write({"tool.sh": "echo GOPS=70 # still"})

    command, found = follow(project, project.phonerack("run", *flags))
    assert re.fullmatch(r"bisect \w{12} \w{12} --config 'my app.yml' --virtual 1", command)
    assert found.returncode == 0, found.stderr
    assert found.stdout.startswith(f"{culprit[:12]}  Simplify\n  Author: Test\n  Changed: notes.txt, tool.sh\n")


def test_a_run_that_ran_out_of_time_is_given_enough(project):
    config = CONFIG.replace("launches: 2", "budget_s: 0.5")
    project.commit({"phonerack.yml": config, "tool.sh": "sleep 0.2; echo GOPS=100"})
    project.write({"tool.sh": "sleep 0.2; echo GOPS=100 # the same"})
    command, again = follow(project, project.phonerack("run", "--base", "HEAD", "--virtual", 1))
    assert re.fullmatch(r"rerun 1 --longer \d+ --virtual 1", command)
    assert (again.returncode, again.stdout.splitlines()[-1]) == (0, "Nothing is left to do."), again.stdout
