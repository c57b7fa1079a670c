"""Run a farm's coordinator.

Any --host but loopback needs --proxy or PHONERACK_PRIVATE_NETWORK=1. PHONERACK_ADMIN_TOKEN and PHONERACK_WORKER_TOKEN,
of at least 24 characters, become its first tokens.
"""

import ipaddress
import sys
import time
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

import typer

from orchestrator.cli.support import interrupts
from orchestrator.cli.support.options import DAY, span, time_option
from orchestrator.config.settings import USUAL_RATE_LIMIT, Settings
from orchestrator.hosting.serve import ServeOptions, coordinating
from orchestrator.scheduling.timing import Timing
from workers.common.errors import UsageError
from workers.common.logging import log_to


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", envvar="PHONERACK_HOST", help="The address to listen on; 0.0.0.0 for all.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", envvar="PHONERACK_PORT", help="The port to listen on.")
    ] = 8470,
    open_reading: Annotated[
        bool, typer.Option("--open-reading", envvar="PHONERACK_OPEN_READING", help="Let anyone read, with no token.")
    ] = False,
    lease: Annotated[
        timedelta,
        time_option(envvar="PHONERACK_LEASE", least_s=3, most=DAY, help="How long a silent worker keeps its jobs."),
    ] = span("90s"),
    absence: Annotated[
        timedelta,
        time_option(envvar="PHONERACK_ABSENCE", least_s=1, most=DAY, help="How long a job waits for an absent phone."),
    ] = span("10m"),
    quarantine: Annotated[
        timedelta,
        time_option(
            envvar="PHONERACK_QUARANTINE",
            least_s=1,
            most=DAY,
            help="The length of a phone's first quarantine. Each later one is twice as long.",
        ),
    ] = span("5m"),
    longest_lease: Annotated[
        timedelta,
        time_option(
            envvar="PHONERACK_LONGEST_LEASE",
            least_s=1,
            most=30 * DAY,
            help="The longest that `lease` may keep a phone.",
        ),
    ] = span("8h"),
    keep: Annotated[
        timedelta, time_option(envvar="PHONERACK_KEEP", help="How long a run's builds, models and logs are kept.")
    ] = span("30d"),
    rate_limit: Annotated[
        int,
        typer.Option(
            min=1, max=10**6, metavar="N", envvar="PHONERACK_RATE_LIMIT", help="Requests a second for each token."
        ),
    ] = USUAL_RATE_LIMIT,
    proxy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS", envvar="PHONERACK_PROXY", help="A proxy that adds TLS and X-Forwarded-For. Repeatable."
        ),
    ] = None,
) -> None:
    for address in proxy or ():
        try:
            ipaddress.ip_network(address)
        except ValueError:
            raise UsageError(
                f"--proxy takes an IP address, or a network such as 10.0.0.0/24, not '{address}'"
            ) from None
    log_to(sys.stderr)
    timing = replace(Timing.of_farm(lease, absence, quarantine), longest_lease=longest_lease)
    options = ServeOptions(host, port, open_reading, timing, keep, rate_limit, proxy or ())
    with coordinating(Settings.from_environment(), options, interrupts.arrived) as check:
        interrupts.defer()
        while not interrupts.arrived():
            check()
            time.sleep(0.1)
