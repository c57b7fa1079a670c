"""Checks that a build which carries a Vulkan driver ran on that driver, and names the one that ran.

The evidence that a driver was used, by loader:

- Khronos: in each launch, the loader's own line for each device that is created. `VK_LOADER_DEBUG` asks for it, on both
  sides.
- Android: in one launch, usually the warm-up, a process that maps this driver and no other, and the GPU's memory, and
  neither OpenCL nor OpenGL ES.

The check, by what was seen:

- The carried driver was used: a notice, `driver_ran`.
- The program took another driver, or the loader could not load this one: fails, `driver_not_loaded`.
- The driver was loaded, and no device was created: unknown, `driver_not_loaded`.
- Nothing, as when the program holds its device for under a second on Android: unknown, `no_evidence`.
"""

from collections.abc import Iterator, Sequence

from workers.measure.launch.launcher import Observation
from workers.measure.variant import Variant
from workers.protocol import Check, CheckCode, CheckStatus

_USE_VULKAN = "make the program use Vulkan, or remove `driver` from its build"
_SHOW_IT = (
    "leave the program's stderr and environment alone, and let it keep its Vulkan device for a second or more;"
    " or remove `driver` from its build"
)


def check_driver(variant: Variant, launches: Sequence[Observation]) -> Iterator[Check]:
    """Another side whose driver did not run leaves the comparison without a verdict. Only the head fails."""
    watched = [seen.driver for seen in launches if seen.driver]
    if not watched:
        return
    driver, is_head, uses = watched[0].carried, variant.role == "head", [one.use for one in watched]
    worked = [seen.driver for seen in launches if seen.driver and seen.reading]

    def check(status: CheckStatus, code: CheckCode, words: str, advice: str | None, detail: str | None = None) -> Check:
        return Check(
            name="driver",
            status="unknown" if status == "failed" and not is_head else status,
            code=code,
            side=None if is_head else variant.role,
            message=words if is_head else f"in {variant.title}, {words}",
            advice=advice,
            detail=detail,
        )

    proof = next((one for one in worked if one.use.used), None)
    if driver:
        # Android's loader takes one driver, and the carried one is mapped whether it is taken or not.
        ran = [path for use in uses for path in (*use.used, *(use.loaded if driver.loader == "android" else ()))]
        if other := min((path for path in ran if not driver.is_at(path)), default=None):
            advice = "see that the program opens libvulkan.so, and sets no variable that chooses a driver"
            words = f"the driver {driver.title} was not used: the program took {watched[0].name(other)}"
            yield check("failed", "driver_not_loaded", words, advice)
            return
        if error := next((use.error for use in uses if use.error), None):
            advice = "`add` any library that it needs to the build, or leave out the phones whose GPU it does not serve"
            yield check("failed", "driver_not_loaded", f"the driver {driver.title} did not load", advice, error)
            return
        if any(one.use.loader_told and not one.use.used for one in worked):
            words = f"the program created no Vulkan device, so the driver {driver.title} did no work"
            yield check("unknown", "driver_not_loaded", words, _USE_VULKAN)
            return
        if worked and not proof:
            yield check("unknown", "no_evidence", f"nothing shows that the driver {driver.title} was used", _SHOW_IT)
    if proof and is_head:
        yield check("notice", "driver_ran", f"Vulkan ran with {proof.names}", None)
