"""`repro` and `report --redact`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.adbd import BUNDLED_ADB

PROMPT = "Summarise Mira's $(medical) history for the insurer"
SECRETS = [
    "Mira",
    "medical",
    "insurer",
    "hunter2",
    "hf_abcdefghijklmnop",
    "/home/",
    "jdoe",
    "clients",
    "TEST0001",
    "confidential",
    "s3cr3t",
    "Ada",
    "weights|",
]
CONFIG = f"""
models: {{m: {{path: my model.bin}}}}
builds: {{b: {{dir: bin}}}}
suites:
  s:
    build: b
    runtime: command
    with: {{run: "sh link {{model}} {{prompt}} {{n}}", model: m, env: {{API: hunter2}}, cores: big}}
    matrix: {{n: [1, 2], prompt: ["{PROMPT}", Hello]}}
    expect: {{output: {{contains: confidential}}}}
    measure: {{launches: 1, warmup: 0}}
"""
TOOL = """
echo "$(cat "$1")|$2|$3|$API|$VIRTUAL_CORES"
[ "$3" = 2 ] || exit 0
[ "$2" != Hello ] || exit 4
echo "usage: --api-key s3cr3t /Volumes/Ada/m.bin" >&2
echo "tokens of: ${2#Summarise}" >&2
echo "cannot open /home/jdoe/clients/x/model.gguf with hf_abcdefghijklmnop and $API" >&2
exit 4
"""


@pytest.mark.slow
def test_a_failed_run_can_be_repeated_with_plain_adb_and_shown_to_strangers(project, attach_phone):
    attach_phone()
    project.write({"phonerack.yml": CONFIG, "bin/a tool": TOOL, "my model.bin": "weights"})
    (project.path / "bin/link").symlink_to("a tool")
    project.run(expect=1)

    def repeat(*arguments):
        commands = project.phonerack("repro", *arguments).stdout
        path = f"{Path(BUNDLED_ADB).parent}:{os.environ['PATH']}"
        done = subprocess.run(
            ["bash"], input=commands, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=60
        )
        return done.returncode, done.stdout.splitlines()[-1]

    assert repeat() == (0, f"weights|{PROMPT}|1|hunter2|c0")
    assert repeat("1", "n=2 prompt=Hello") == (4, "weights|Hello|2|hunter2|c0")
    assert "did you mean" in project.phonerack("repro", "last", "run n=3 prompt=Hello").stderr

    for kind in ("text", "json", "html"):
        full, short = (project.phonerack("report", "--format", kind, *flag).stdout for flag in ([], ["--redact"]))
        assert all(secret in full for secret in ("Mira", "jdoe"))
        assert [secret for secret in [*SECRETS, os.environ["PHONERACK_HOME"]] if secret in short] == []
        assert all(kept in short for kept in ("SM8750", "exited with status 4", "cannot open", "model.gguf"))
    assert "model.gguf with [redacted]" in project.phonerack("report", "--format", "md", "--redact").stdout
    labels = [
        case["label"]
        for case in json.loads(project.phonerack("report", "--json", "--redact").stdout)["jobs"][0]["cases"]
    ]
    assert len(set(labels)) == 4
