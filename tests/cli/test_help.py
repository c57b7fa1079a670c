"""`--help` and shell completion."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

from orchestrator.cli import commands
from tests.support.helpers import require

HEAVY = """
    adbutils alembic celery fastapi httpx huggingface_hub jinja2 kombu numpy PIL pydantic rich ruamel sqlalchemy uvicorn
"""


def test_help_lists_every_command_first_steps_first_and_loads_no_heavy_library():
    command = [sys.executable, "-P", "-X", "importtime", "-m", "orchestrator", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    loaded = set(re.findall(r"\| +(\w+)[\w.]*$", done.stderr, re.M))
    assert "typer" in loaded
    assert loaded & set(HEAVY.split()) == set()
    listed = re.findall(r"^  (\w+)  ", done.stdout, re.M)
    assert listed[:3] == ["demo", "compare", "init"]
    assert set(listed) == {module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__)}


def test_bash_completes_commands_and_flags():
    require(shutil.which("bash"), "bash")
    script = """
        source <(phonerack --show-completion); : "the shell is told by its process, which must stay"
        completer=$(complete -p phonerack | grep -o '_phonerack\\w*')
        COMP_WORDS=(phonerack pl) COMP_CWORD=1; $completer phonerack; echo "${COMPREPLY[@]}"
        COMP_WORDS=(phonerack plan --vi) COMP_CWORD=2; $completer phonerack; echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True, timeout=60) == "plan\n--virtual\n"
