"""Watches which Vulkan driver one variant's launches use."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from workers.device.carried_driver import FOLDER, CarriedDriver, carries_driver, driver_of, why_unloadable
from workers.device.launch_spec import LaunchSpec
from workers.device.launching import LaunchResult
from workers.device.vulkan_use import TELLING_LOADER, VulkanUse, from_mapped, from_the_loader, read_mapped
from workers.instruments import Instrument, Launch
from workers.instruments.interface import Poll
from workers.instruments.sampler import Sampler
from workers.measure.context import JobContext
from workers.measure.launch.failures import NoVerdict
from workers.measure.variant import Variant
from workers.protocol import JobOrder


def compares_drivers(order: JobOrder) -> bool:
    """Whether any build of the job carries a driver. All its builds are then watched, so that sides stay alike."""
    return any(carries_driver(tree) for by_role in order.trees.values() for tree in by_role.values())


@dataclass(frozen=True)
class DriverSeen:
    """One launch's `use` of Vulkan, with the driver that its build `carried` and the version of the phone's own."""

    use: VulkanUse
    carried: CarriedDriver | None
    stock_version: str | None

    def name(self, path: str) -> str:
        """What to call the driver at a path."""
        if self.carried and self.carried.is_at(path):
            return self.carried.title
        version = self.stock_version if path.startswith(("/vendor/", "/odm/", "/apex/")) else None
        owner = "the build's" if "/phonerack/" in path else "the phone's"
        return " ".join(filter(None, [owner, posixpath.basename(path), version]))

    @property
    def names(self) -> str:
        """The drivers that the launch used, each with its GPU."""
        used = sorted(self.use.used.items())
        return " and ".join(self.name(path) + (f" on {gpu}" if gpu else "") for path, gpu in used)


class DriverWatch(Instrument):
    """Gathers the evidence of each launch. Raises NoVerdict if the phone cannot load the variant's own driver.

    Reading mapped files disturbs a program, so it ends once a carried driver is proven, or after one launch without.
    A dataset is not timed, and each launch's answers need a proof of their own.
    """

    def __init__(self, context: JobContext, variant: Variant, run_as: str | None) -> None:
        super().__init__(context.phone, ExitStack())
        self._driver = driver = driver_of(variant.tree, context.blobs)
        self._facts = facts = context.order.phone
        if driver and (why := why_unloadable(driver, variant.tree, self.phone, facts, as_app=bool(run_as))):
            raise NoVerdict(f"the driver {driver.title} of build {variant.cell.build} cannot be loaded: {why}")
        self._mapped: dict[str, set[frozenset[str]]] = {}
        self._needs_samples = True
        self._proves_once = not variant.cell.quality

    def wrap(self, launch: Launch) -> LaunchSpec:
        env = dict(launch.spec.env)
        for name, levels in TELLING_LOADER.items():
            env[name] = ",".join(filter(None, [env.get(name), levels]))
        return replace(launch.spec, env=env)

    @contextmanager
    def observe(self, launch: Launch) -> Iterator[Poll | None]:
        if not self._needs_samples:
            yield None
            return
        sampler = Sampler(lambda: read_mapped(self.phone, launch.spec.marker, launch.spec.run_as))
        yield sampler.poll
        self._mapped[launch.spec.marker] = {process for sample in sampler.finish() for process in sample}

    def seen_in(self, ended: LaunchResult) -> DriverSeen:
        mapped = self._mapped.pop(ended.marker, ())
        carried = f"/{FOLDER}/{self._driver.library}" if self._driver else None
        found = from_the_loader(f"{ended.stdout}\n{ended.stderr}") or from_mapped(mapped, carried)
        self._needs_samples &= bool(self._driver) and not ((found.used and self._proves_once) or found.loader_told)
        return DriverSeen(found, self._driver, self._facts.gpu_driver)
