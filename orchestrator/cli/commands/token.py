"""Create, list and revoke a farm's tokens."""

import json
from typing import Annotated

import typer

from orchestrator.api_models.farm import TokenRole
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell, write
from orchestrator.reports.terminal_tables import table

token = typer.Typer(no_args_is_help=True)


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    role: Annotated[TokenRole, typer.Option(help="What it may do.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a new token. It cannot be shown again."""

    with connect() as client:
        created = json.loads(client.call("POST", "/tokens", json.dumps({"name": name, "role": role}).encode()))
    if as_json:
        print_json(created)
    else:
        write(f"{created['token']}\n")


@token.command("list")
def list_tokens(as_json: JsonFlag = False) -> None:
    """List tokens, without their secrets."""

    with connect() as client:
        found = client.pages("/tokens")
    if as_json:
        print_json(found)
    elif found:
        rows = [(one["name"], one["role"], one["created_at"][:10], (one["revoked_at"] or "")[:10]) for one in found]
        show(lambda console: console.print(table(("name", "role", "created", "revoked"), rows)))
    else:
        tell("There are no tokens.")


@token.command()
def revoke(name: str) -> None:
    """Revoke a token, with immediate effect."""

    with connect() as client:
        client.call("DELETE", f"/tokens/{segment(name)}")
    tell(f"The token '{name}' is revoked.")
