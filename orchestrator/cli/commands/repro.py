"""Print plain adb commands that repeat one launch of a case.

The default is the first case that failed.
"""

from typing import Annotated

import typer

from orchestrator.api_models.runs import ReproView
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.options import RunName
from orchestrator.cli.support.output import JsonFlag, print_json, tell, write
from orchestrator.config.settings import Settings
from workers.client.transfers import download
from workers.common.blobs import BlobStore
from workers.common.text import plural
from workers.protocol import Side


def repro(
    run: RunName = "last",
    case: Annotated[str | None, typer.Argument(metavar="CASE", help="Words from the case's name in reports.")] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="The case's suite.")] = None,
    phone: Annotated[str | None, typer.Option(metavar="NAME", help="The phone's alias, serial or id.")] = None,
    side: Annotated[Side, typer.Option(help="Which side's launch to repeat.")] = "head",
    as_json: JsonFlag = False,
) -> None:
    settings = Settings.from_environment()
    blobs = BlobStore(settings.blobs)
    asked = {"case": case, "suite": suite, "phone": phone, "side": side, "folder": str(blobs.root)}
    with connect(settings) as client:
        found = ReproView.model_validate_json(client.call("GET", f"/runs/{segment(run)}/repro", query=asked))
        if absent := [sha256 for sha256 in found.blobs if not blobs.has(sha256)]:
            tell(f"fetching {plural(len(absent), 'file')}")
        for sha256 in absent:
            download(client, sha256, blobs)
    if found.others:
        tell(f"For one of the {plural(found.others, 'other')}, name a case or give --suite or --phone.")
    if as_json:
        print_json({"title": found.title, "script": found.script})
    else:
        write(found.script)
