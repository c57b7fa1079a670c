"""Secrets are masked before anything is stored."""

import json
import os
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.adbd import BUNDLED_ADB
from tests.support.projects import home
from workers.common.secret_masking import SecretMasker, mask, shown_params

# In pieces, so that no scanner takes this file for a leak.
AWS_ID, HUB, FORGE = "AKIA" + "Q7" * 8, "hf_" + "aB3" * 11, "ghp_" + "x9Y" * 12


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("fetching https://me:{}@a.invalid/x", "p@ss:w0rd"),
        ("https://a.invalid/m.bin?sv=1&sig={}&se=2", "k3Jd%2Fq"),
        ("https://a.invalid/?X-Amz-Signature={}", "00ff00ff"),
        ("+ aws s3 cp --profile {} x", AWS_ID),
        ("+ AWS_SECRET_ACCESS_KEY={} aws", "made/Up+0123456789"),
        ("+ curl -H 'Authorization: Basic {}'", "bWU6cGFzcw=="),
        ("+ curl -u me:{} https://a.invalid", "made-up"),
        ("+ curl -H 'X-Api-Key: {}'", "madeupwords"),
        ('+ cc -DAPI_TOKEN=\\"{}\\"', "madeup123"),
        ("token {}.", HUB),
        ("'{}'", FORGE),
        ('{{"api_key": "{}"}}', "madeup"),
        ("serve --api-key {} -t 4", "s3cr3t"),
        ("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", "TUFERVVQ\nS0VZS0VZ"),
    ],
)
def test_what_has_the_shape_of_a_secret_is_masked(text, secret):
    masked = mask(text.format(secret))
    assert (secret in masked, "[redacted]" in masked, mask(masked)) == (False, True, masked)


def test_figures_and_ordinary_values_are_left_alone():
    env = {
        "DEVICES": "HTP0,HTP1",
        "N": "1",
        "MAX_TOKENS": "4096",
        "BACKEND": "vulkan",
        "LIBS": "/vendor/lib64/hardware",
    }
    text = "HTP0,HTP1 1 4096 vulkan /vendor/lib64/hardware eos_token_id=2 N_TOKEN=123456 ms per token: 12.3456 task-1"
    assert SecretMasker.of_params([{"env": env}]).text(text) == text


def test_a_known_secret_is_masked_however_it_is_spelt_or_cut():
    redactor = SecretMasker([("DB_PASSWORD", "it's a/secret")])
    for text in ("it's a/secret", "it'\\''s a/secret", "it%27s%20a%2Fsecret", "it's a/s…"):
        assert redactor.text(f"<{text}>").replace("…", "") == "<[redacted DB_PASSWORD]>"


@pytest.mark.parametrize(
    ("name", "value"), [("PIN_PASSWORD", "918273"), ("PW", "ab1de"), ("STOREPASS", "store"), ("UNLOCK", "Tr0ub&3!x")]
)
def test_a_short_or_odd_password_is_masked(name, value):
    assert SecretMasker([(name, value)]).text(f"with {value}.") == f"with [redacted {name}]."


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_passed_secret_is_masked_inside_base64_and_apart_from_its_url(user):
    redactor = SecretMasker(passed=[("HF_TOKEN", "made-up-value-123"), ("DB", "postgres://me:open-sesame@db/x")])
    header = b64encode(f"{user}:made-up-value-123".encode()).decode()
    assert len(redactor.text(header).replace("[redacted HF_TOKEN]", "")) <= 12
    assert redactor.text("me:open-sesame@db") == "me:[redacted DB]@db"


def test_outputs_and_parameters_that_differed_still_differ():
    assert SecretMasker().output(HUB) != SecretMasker().output(HUB + "x")
    redactor = SecretMasker([("API_KEY", "first"), ("API_KEY", "second")])
    assert redactor.output("first") != redactor.output("second")
    one, other = (shown_params({"env": {"N": n}, "args": ["--api-key", f"s3cr3t{n}"], "key": "long"}) for n in "12")
    assert (one["env"] != other["env"], one["args"] != other["args"], one["key"]) == (True, True, "long")
    assert ("s3cr3t" in str(one), shown_params(one)) == (False, one)


def test_no_log_or_report_has_a_suites_secrets_and_repro_still_works(project, attach_phone, tmp_path):
    attach_phone()
    secrets = ("made-up-value", HUB, "k3Jd0q")
    config = f"""
        builds: {{b: {{dir: bin}}}}
        suites:
          s:
            build: b
            runtime: command
            with: {{run: "sh tool {HUB} {{n}}", env: {{API_KEY: made-up-value, MODE: quiet7}}}}
            matrix: {{n: [0, 4]}}
            expect: {{output: {{contains: absent}}}}
            measure: {{launches: 1, warmup: 0}}
    """
    tool = 'echo "$API_KEY $1"; echo "$API_KEY https://a.invalid/?sig=k3Jd0q" >&2; exit $2'
    project.write({"phonerack.yml": config, "bin/tool": tool})
    run = project.run("--html", tmp_path / "r.html", "--junit", tmp_path / "r.xml", expect=1)
    shown = [json.dumps(run), (tmp_path / "r.html").read_text(), (tmp_path / "r.xml").read_text()]
    shown += [project.phonerack(*words).stdout for words in (["logs", "--all"], ["export"], ["plan", "--json"])]
    shown += [path.read_text() for path in (home() / "logs").glob("*.log")]
    assert [secret for secret in (*secrets, "quiet7") if secret in "".join(shown)] == []
    assert "[redacted API_KEY] https://a.invalid/?sig=[redacted]" in shown[3]
    env = os.environ | {"PATH": f"{Path(BUNDLED_ADB).parent}:{os.environ['PATH']}"}
    script = project.phonerack("repro").stdout
    done = subprocess.run(["sh"], input=script, env=env, capture_output=True, text=True, timeout=60)
    assert f"made-up-value {HUB}" in done.stdout
