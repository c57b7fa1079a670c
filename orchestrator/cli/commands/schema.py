"""Print the JSON Schema of phonerack.yml, for editors."""

from typing import Annotated

import typer

from orchestrator.cli.support.output import write
from orchestrator.config.json_schema import schema_text


def schema(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    write(schema_text())
