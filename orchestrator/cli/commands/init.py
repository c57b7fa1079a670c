"""Write a phonerack.yml for this folder and your phones.

It reads the folder, runs nothing in it, and asks no question. It knows llama.cpp, the prebuilt programs of other
runtimes, CMake and Make projects, C files and scripts. Sibling folders of one program become {rev}, and sibling models
a matrix. Programs get no arguments, so add any that yours needs.
"""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.farm import UNTRUSTED, DeviceView
from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.output import JsonFlag, print_json, write
from orchestrator.config.settings import Settings
from orchestrator.init.create_config import InitResult, config_name, start
from workers.common.errors import PhonerackError
from workers.common.text import printable
from workers.protocol import PhoneFacts


def init(
    force: Annotated[bool, typer.Option("--force", help="Replace this folder's existing config.")] = False,
    as_json: JsonFlag = False,
) -> None:
    config_name(Path.cwd(), force)  # fail on an existing config before the slow search for phones
    settings = Settings.from_environment()
    phones, problems = _phones(settings)
    started = start(Path.cwd(), force, phones, builds_here=not settings.url)
    started.notes.extend(problems)
    if as_json:
        print_json(started)
    else:
        write(printable(_describe(started)))


def _phones(settings: Settings) -> tuple[list[PhoneFacts], list[str]]:
    """Returns the phones that a run would use, and why others are unusable. A config can be written with none."""

    try:
        with connect(settings, phones=[], dry_run=True) as client:
            known = [DeviceView.model_validate(one) for one in client.pages("/devices")]
    except PhonerackError as error:
        return [], [f"cannot look for phones: {error}"]
    usable = [one for one in known if one.state in ("ready", "busy") and UNTRUSTED not in one.tags]
    return [*usable], [one.problem for one in known if one.problem and one.health == "unusable"]


def _describe(started: InitResult) -> str:
    sections = {
        "Found": started.found
        or ["nothing to measure, so the config runs a sample script; put your program in its place"],
        "Phones": list(dict.fromkeys(started.phones)) or ["none; a virtual one runs programs on this computer"],
        "Notes": started.notes,
        "Wrote": started.written,
        "First": started.before,
        "Next": started.next,
    }
    return "\n".join(
        f"{title}\n" + "".join(f"  {line}\n" for line in lines) for title, lines in sections.items() if lines
    )
