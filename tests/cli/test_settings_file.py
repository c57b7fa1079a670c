"""Settings from a file in the home."""

import pytest

from orchestrator.cli.support import settings_file
from tests.support.commands import whole_command_line
from tests.support.coordinator import OWNER
from tests.support.projects import home, phonerack


def save(text, encoding="utf-8"):
    home().mkdir(exist_ok=True)
    (home() / "settings.env").write_bytes(text.encode(encoding))
    (home() / "settings.env").chmod(0o600)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_names_the_farm_unless_the_environment_does(coordinator, monkeypatch, tmp_path, encoding):
    coordinator.submit()
    monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "laptop"))
    save(
        f'# The farm\r\n\r\nexport PHONERACK_URL = {coordinator.url}\r\nPHONERACK_TOKEN="{OWNER}" # mine\r\n', encoding
    )
    assert '"id": 1' in phonerack("runs", "--json").stdout
    monkeypatch.setenv("PHONERACK_URL", "")
    assert phonerack("runs", "--json").stdout == "[]\n"
    monkeypatch.setenv("PHONERACK_URL", coordinator.url.replace("127.0.0.1", "localhost"))
    assert "a token is needed" in phonerack("runs").stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\nPHONERACK_TOKN=hunter2", "settings.env:3: no setting is called PHONERACK_TOKN; did you mean"),
        ("PHONERACK_TOKEN: hunter2", "settings.env:1: expected NAME=VALUE"),
        ("PHONERACK_HOME=/tmp", "set it in the environment"),
        ("#" * 70_000, "larger than the limit"),
        ("PHONERACK_LEASE=soon", "expected a time with its unit"),
    ],
    ids=["typo", "colon", "home", "large", "value"],
)
def test_a_mistake_is_named_and_no_value_is_shown(text, cause):
    save(text)
    done = phonerack("serve")
    assert (done.returncode, cause in done.stderr, "hunter2" in done.stderr) == (2, True, False)


def test_the_file_takes_the_variable_of_every_flag():
    def variables(command):
        own = {parameter.envvar for parameter in command.params if parameter.envvar}
        return own.union(*map(variables, getattr(command, "commands", {}).values()))

    assert variables(whole_command_line()) == set(settings_file._OF_FLAGS)
