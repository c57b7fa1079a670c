"""A program that follows a release's docs keeps working, or the changelog says what to do.

Each release has a record here, written once with `record.as_text(public_names(desk))`. No record is ever edited.
"""

import hashlib
import zipfile
from pathlib import Path

import pytest

from tests.support.coordinator import OWNER, open_coordinator
from tests.support.projects import home
from tests.support.release import RELEASES
from tests.surface.names import ROOT, public_names, signature
from tests.surface.record import REQUIRED, from_text, unexplained, upgrade_steps, with_parents

RECORDS = {"0.1.0": "2ff9ae41d7d4a713"}


def recorded(release):
    text = (Path(__file__).parent / f"{release}.txt").read_text()
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == RECORDS[release], "add an upgrade step; leave the record"
    return from_text(text)


def test_no_public_name_has_gone_without_an_upgrade_step(project, monkeypatch):
    with zipfile.ZipFile(RELEASES / "0.1.0-sqlite.zip") as archive:
        archive.extractall(home())
    with open_coordinator(project) as coordinator:
        monkeypatch.setenv("PHONERACK_URL", coordinator.url)
        monkeypatch.setenv("PHONERACK_TOKEN", OWNER)
        today = public_names(coordinator)
    for release in RECORDS:
        steps = upgrade_steps((ROOT / "CHANGELOG.md").read_text(), release)
        lost = unexplained(recorded(release), today, steps)
        assert lost == [], "keep these, or name each in backticks under '### Upgrading' in CHANGELOG.md"


def changelog(step):
    return f"## Unreleased\n\n### Upgrading\n\n- Other.\n- {step}\n\n### Fixed\n\n## 0.1.0\n"


@pytest.mark.parametrize(
    ("name", "step", "near_miss"),
    [
        ("commands > worker > --drain", "`worker --drain TIME` is gone.", "`serve --drain`.\n- `worker`."),
        ("commands > noise", "`phonerack noise` is gone.", "`noise --pairs` is slow."),
        ("commands > report > --format > (values) > csv", "`report --format csv` is gone.", "No more csv."),
        ("settings > PHONERACK_KEEP", "Unset `PHONERACK_KEEP`.", "`PHONERACK_KEEPS`"),
        ("config > suites > (each) > measure > warmup", "Remove `measure.warmup`.", "`measure`"),
        ("runtimes > command > run", "Rename `run: COMMAND`.", "`rerun`"),
        ("routes > GET /runs > limit", "`GET /runs` takes no `limit`.", "`GET /runs`"),
        ("routes > POST /alerts/ID/decide > (body) > reason", "Send no `reason`.", "`--reason`"),
        ("json > plan > jobs > other_phones", "`other_phones` is gone.", "`phones`"),
        ("exit codes > run > inconclusive > 3", "Exit status `3` is now 4.", "`13`"),
        ("action > inputs > strict", "Remove `strict`.", "`--strict`"),
        ("python > workers.runtimes > Place > fill", "`Place.fill()` is gone.", "`Place`"),
    ],
)
def test_the_guard_fails_until_a_step_names_what_has_gone(name, step, near_miss):
    then, lost = recorded("0.1.0"), tuple(name.split(" > "))
    now = {path for path in then if path[: len(lost)] != lost}
    for text in (changelog(near_miss), changelog("None.") + f"### Upgrading\n- {step}", f"### Fixed\n- {step}"):
        assert unexplained(then, now, upgrade_steps(text, "0.1.0")) == [name]
    assert unexplained(then, now, upgrade_steps(changelog(step), "0.1.0")) == []


def test_a_new_requirement_breaks_old_callers_and_a_new_option_does_not():
    then = recorded("0.1.0")
    assert (
        unexplained(then, then | with_parents({("commands", "run", "--why"), ("commands", "new", "-x", REQUIRED)}), [])
        == []
    )
    assert unexplained(then, then | with_parents({("commands", "run", "--why", REQUIRED)}), []) != []


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, more=2, *, c=2, d=3: 0, True),
        (lambda a=0, b=1, c=2: 0, True),
        (lambda b=1, a=0, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, /, b=1, *, c=2: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_a_signature_must_accept_the_old_calls(changed, fits):
    then, now = (with_parents(set(signature(one, ("python", "f")))) for one in (lambda a, b=1, *, c=2: 0, changed))
    assert (unexplained(then, now, []) == []) == fits
