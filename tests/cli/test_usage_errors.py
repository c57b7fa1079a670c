"""Each mistake gives one clear message and the right exit status."""

import pytest

from tests.support.projects import CONFIG, home, phonerack, started_by_this_test
from workers.virtual.transport import Faults


def refusal(done, status=2):
    assert (done.returncode, done.stdout) == (status, "")
    [line] = done.stderr.splitlines()
    return line


def test_no_phone(project):
    done = project.phonerack("run")
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout.startswith("Inconclusive: nothing ran: no phone is attached")
    assert done.stdout.count("no phone") == 1
    assert started_by_this_test() == []  # it had to start an adb server, so it stopped it


def test_an_unauthorized_phone(project, attach_phone):
    phone = attach_phone(faults=Faults(state="unauthorized"))
    result = project.run(expect=3)
    assert f"{phone.adb_serial} is unauthorized: unlock it and accept the USB debugging prompt" in result["reason"]
    assert (result["status"], result["builds"]) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "unknown revision 'nonesuch' in "),
        (["--base=--output=x"], "unknown revision '--output=x' in "),
        (["--suite", "mian"], "no suite is called 'mian'; did you mean 'main'?"),
        (["--config", "absent.yml"], "cannot read absent.yml: No such file"),
        (["--virtual", "0"], "must be from 1 to 64"),
        (["--virtual", "1", "--phone", "virtual-flagshp"], "did you mean 'virtual-flagship'?"),
    ],
)
def test_wrong_arguments(project, arguments, message):
    assert message in refusal(project.phonerack("run", *arguments))


def test_a_missing_model(project):
    config = "models:\n  m: {path: models/absent.gguf}" + CONFIG.replace("      run:", "      model: m\n      run:")
    project.commit({"phonerack.yml": config})
    message = refusal(project.phonerack("run", "--virtual", 1))
    assert message == f"phonerack: phonerack.yml:2: models.m: there is no file {project.path}/models/absent.gguf"
    assert started_by_this_test() == []


def test_a_broken_config(project):
    project.write({"phonerack.yml": CONFIG.replace("runtime:", "runtim:")})
    message = refusal(project.phonerack("run"))
    assert message == "phonerack: phonerack.yml:6: suites.main.runtim: unknown key; did you mean 'runtime'?"


def test_no_config(tmp_path):
    assert "no phonerack.yml in" in refusal(phonerack("run", cwd=tmp_path))


def test_an_unknown_run():
    assert "there is no run '7'" in refusal(phonerack("report", 7))


def test_a_damaged_database_is_named_and_kept():
    home().mkdir()
    (home() / "phonerack.db").write_text("not a database, but somebody's file" * 100)
    assert "file is not a database" in refusal(phonerack("runs"), status=3)
    assert (home() / "phonerack.db").read_text().startswith("not a database")


@pytest.mark.parametrize(
    ("name", "value", "status", "message"),
    [
        ("PHONERACK_HOME", "/dev/null/home", 2, "PHONERACK_HOME: cannot use"),
        ("PHONERACK_DATABASE_URL", "nonsense", 2, "not a database URL"),
        ("PHONERACK_BROKER_URL", "localhost", 2, "must start with redis://"),
        ("PHONERACK_BROKER_URL", "redis+socket:///nonexistent/redis.sock", 3, "cannot reach the broker"),
        ("ANDROID_ADB_SERVER_PORT", "five", 2, "must be a port number"),
    ],
)
def test_wrong_settings(project, monkeypatch, name, value, status, message):
    monkeypatch.setenv(name, value)
    assert message in refusal(project.phonerack("run"), status)
