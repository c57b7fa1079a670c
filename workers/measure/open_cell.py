"""The base class of a cell that a job has begun, with the steps by which the job moves it forward."""

from abc import ABC, abstractmethod

from workers.measure.checks import crashes
from workers.measure.choose_variants import Variants
from workers.measure.launch.launcher import Launcher
from workers.measure.launch.setup import LaunchSetup
from workers.measure.profile_plan import ProfilePlan
from workers.measure.schedule import Outlook
from workers.protocol import CaseResult, LaunchRecord, Role


class OpenCell(ABC):
    """One cell's files and launches. The steps that only timed cells need do nothing by default."""

    def __init__(self, sides: Variants, setups: dict[Role, LaunchSetup], launcher: Launcher) -> None:
        variants = [sides.head, *sides.others]
        self._launcher = launcher
        self.cell = sides.head.cell
        self.setups = setups
        self.trees = [variant.tree for variant in variants]
        self.files = {one.folder_of(option): file for one in variants for option, file in one.files.items()}

    @property
    def launches(self) -> list[LaunchRecord]:
        return [seen.launch for seen in self._launcher.observations]

    @property
    def failures(self) -> int:
        return len(crashes.failures(self._launcher.observations))

    @abstractmethod
    def outlook(self, seconds: float) -> Outlook | None:
        """What further launches are for, or None if none is worth making within `seconds`."""

    @abstractmethod
    def step(self, seconds: float) -> None:
        """Makes the next launches."""

    @abstractmethod
    def cases(self, job_lacks_s: float = 0) -> list[CaseResult]:
        """The cell's results as they stand. `job_lacks_s` is the further time that would settle the whole job."""

    @property
    def reserved_s(self) -> float:
        """The time of the launches that the cell makes whatever happens."""
        return 0

    @property
    def signs_of_failure(self) -> int:
        """A count that grows when the cell may have failed, and it is not too early to tell."""
        return 0

    def lacking_s(self) -> float:
        """The further time that would settle the comparisons which the budget cut short."""
        return 0

    def run_control(self) -> None:  # noqa: B027
        """Launches the base, if the head is suspected of rebooting this phone. These launches give no samples."""

    def first_look(self) -> None:  # noqa: B027
        """Makes the launches that come before any other cell's further ones."""

    def sustain(self) -> None:  # noqa: B027
        """Launches each side back to back."""

    def plan_profile(self, cases: list[CaseResult]) -> ProfilePlan | None:
        return None

    def with_profile(self, plan: ProfilePlan, cases: list[CaseResult]) -> list[CaseResult]:
        return cases
