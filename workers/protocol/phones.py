"""The data that a worker reads from a phone: fixed facts, sensor readings and status."""

from workers.protocol.base import Message

READY = "ready"
HELD_PREFIX = 12


class Cluster(Message):
    """A CPU cluster: its core numbers and its highest clock speed."""

    cores: list[int]
    max_mhz: int | None


class PhoneFacts(Message):
    """The properties of a phone that stay the same across reboots. None means unknown."""

    id: str
    serial: str | None = None
    model: str | None = None
    soc: str | None = None
    gpu: str | None = None
    gpu_driver: str | None = None
    vulkan_features: list[str] = []  # and extensions
    abi: str | None = None
    machines: list[str] = []  # the CPU architectures whose programs it runs
    android: str | None = None
    os_build: str | None = None
    features: list[str] = []
    clusters: list[Cluster] = []
    memory_mb: int | None = None
    virtual: bool = False

    @property
    def all_features(self) -> set[str]:
        return {name.casefold() for name in (*self.features, *self.vulkan_features)}

    @property
    def target(self) -> str:
        return "host" if self.virtual else f"android-{self.abi or 'arm64-v8a'}"


class Sensors(Message):
    """One reading of a phone's temperatures, battery, load, clocks and memory. None means unknown."""

    temperature_c: float | None = None
    temperature_source: str | None = None
    thermal_status: int | None = None
    battery_percent: int | None = None
    plugged_in: bool | None = None
    charging: bool | None = None
    battery_saver: bool | None = None
    load_percent: int | None = None  # of all cores, and only before a launch
    cpu_c: float | None = None
    gpu_c: float | None = None
    clocks_mhz: list[int | None] = []  # this and the caps are by cluster
    caps_mhz: list[int | None] = []
    memory_mb: float | None = None


class SensorSample(Sensors):
    """A sensor reading taken `at_s` seconds into a launch."""

    at_s: float


class DeviceStatus(Message):
    """The status of one entry in a host's adb device list. Only a ready phone has facts.

    `holds` has the hash prefixes of the largest files that are stored on the phone.
    """

    adb_serial: str
    state: str
    problem: str | None = None
    storage_full: bool = False
    facts: PhoneFacts | None = None
    sensors: Sensors = Sensors()
    boot_id: str | None = None
    holds: list[str] = []


def is_wireless(adb_serial: str) -> bool:
    return (":" in adb_serial and not adb_serial.startswith("usb:")) or "._tcp" in adb_serial
