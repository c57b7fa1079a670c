"""The public API for writing an instrument: something that wraps or watches each launch.

The built-in instruments implement the same interface.
"""

from workers.device.launch_spec import LaunchSpec, Wrapper
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Subject

__all__ = ["Collected", "Instrument", "Launch", "LaunchSpec", "Outcome", "Subject", "Wrapper"]
