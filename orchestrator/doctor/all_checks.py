"""Runs every check of `phonerack doctor`, and returns the results in the order shown."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from orchestrator.config.home import open_home
from orchestrator.config.settings import Settings, WrongSettings, home_folder
from orchestrator.doctor import host
from orchestrator.doctor.broker import START_REDIS, check_broker
from orchestrator.doctor.database import DATABASE_ADVICE, check_database
from orchestrator.doctor.farm import REACH_FARM, check_farm, check_workers
from orchestrator.doctor.phones import PhoneChecks
from orchestrator.doctor.runner import Pending
from orchestrator.hosting.find_coordinator import find_farm
from workers.checkup.results import DoctorCheck, failure
from workers.common.errors import UsageError


def _settings(spare_home: Path) -> tuple[Settings, dict[str, str]]:
    """Returns the valid settings, and an error message for each invalid one that was left out."""
    wrong, home = {}, home_folder()
    try:
        open_home(home)
    except UsageError as error:
        wrong["home"], home = str(error), spare_home
    while True:  # leaving one out can make another wrong
        try:
            return Settings.from_environment(home, ignoring=wrong), wrong
        except WrongSettings as error:
            wrong |= error.problems


def check_setup(config: Path | None, virtual: Sequence[str], with_adb: bool = True) -> list[DoctorCheck]:
    with tempfile.TemporaryDirectory(prefix="phonerack-") as spare_home:
        settings, wrong = _settings(Path(spare_home))
        farm = find_farm(settings)
        tools = [
            Pending("git", host.git, host.INSTALL_GIT),
            Pending("compiler", host.compiler, host.INSTALL_COMPILER),
            Pending("NDK", host.ndk, host.INSTALL_NDK),
            Pending("cmake", host.cmake, host.INSTALL_CMAKE),
        ]
        others = []
        if "home" not in wrong:
            others.append(Pending("home", partial(host.home, settings.home), host.MAKE_ROOM))
        if "broker_url" not in wrong:
            others.append(Pending("broker", partial(check_broker, settings.broker_url), START_REDIS))
        if settings.database_url or not (settings.url or "home" in wrong):
            others.append(Pending("database", partial(check_database, settings), DATABASE_ADVICE))
        if farm:
            others.append(Pending("farm", partial(check_farm, *farm), REACH_FARM))
        others.append(Pending("workers", partial(check_workers, settings), "Check who owns PHONERACK_HOME."))
        checks = PhoneChecks(settings, virtual, has_farm=bool(farm))
        phones = checks.check() if with_adb else []
        needs = partial(host.config, config, checks.ready, builds_here=bool(virtual) or not farm)
        project = Pending("config", needs, "Correct it, and run `phonerack doctor` again.")
        later = [finding for check in (*tools, project, *others) for finding in check.findings()]
        wrongs = [
            failure("settings", why, f"Correct PHONERACK_{name.upper()}, or unset it.") for name, why in wrong.items()
        ]
        return [*wrongs, *phones, *later]
