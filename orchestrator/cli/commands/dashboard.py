"""Browse runs, trends and phones.

Serves the dashboard for PHONERACK_HOME until Ctrl-C. With a farm, prints the address of the farm's dashboard.
"""

import time
from typing import Annotated

import typer

from orchestrator.cli.support import interrupts
from orchestrator.cli.support.output import tell, write
from orchestrator.config.settings import Settings
from orchestrator.hosting.embedded_api import own_pages
from orchestrator.hosting.find_coordinator import find_farm


def dashboard(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. Default: 8471, or else any free one."),
    ] = None,
) -> None:
    show_dashboard(Settings.from_environment(), port)


def show_dashboard(settings: Settings, port: int | None = None) -> None:
    """Serves the dashboard until Ctrl-C. If a farm serves it already, prints its address and returns."""

    if farm := find_farm(settings):
        tell("The farm's coordinator serves the dashboard. To sign in: phonerack token create NAME --role submit")
        write(f"{settings.url or settings.public_url or farm[0]}/\n")
        return

    with own_pages(settings, port) as (url, token):
        interrupts.defer()
        write(f"{url}/\n")
        tell(f"Sign in at {url}/sign-in#{token}\nCtrl-C stops the dashboard.")
        while not interrupts.arrived():
            time.sleep(0.1)
