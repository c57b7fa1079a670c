"""What a lease asks for, and what it gives."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api_models.farm import DeviceView
from orchestrator.cli.support.output import tell
from workers.common.errors import LabError
from workers.common.text import duration
from workers.gateway.streams import Opener, ServiceRefused, Stream
from workers.protocol import PhoneFacts

_WORTH_TELLING_S, _TELL_AGAIN_S = 3, 30


@dataclass(frozen=True)
class Wanted:
    """The options of `phonerack lease`."""

    phones: Sequence[str]
    length: timedelta | None
    wait: timedelta
    reason: str | None


@dataclass(frozen=True)
class HeldLease:
    """A leased phone. `ended` gets the cause, if the lease ends before its holder gives it back."""

    phone: DeviceView
    until: datetime
    opener: Opener
    ended: Future[str]

    @property
    def about(self) -> dict[str, object]:
        return self.phone.model_dump(mode="json", include={*PhoneFacts.model_fields, "alias", "tags", "adb_serial"})

    def open(self, service: bytes) -> AbstractContextManager[Stream]:
        if self.ended.done():
            raise ServiceRefused(f"the lease has ended: {self.ended.result()}")
        return self.opener(service)


@dataclass
class Waiting:
    """Tells the user now and then what a lease waits for, and gives up after `limit`."""

    limit: timedelta
    _began: float = field(default_factory=time.monotonic)
    _tell_at_s: float = _WORTH_TELLING_S

    def because(self, cause: str, grace_s: float = 0) -> None:
        waited_s = time.monotonic() - self._began
        if waited_s > self.limit.total_seconds() + grace_s:
            raise LabError(f"no phone was free within {duration(self.limit)}: {cause}")
        if waited_s > self._tell_at_s:
            tell(f"Waiting: {cause}")
            self._tell_at_s = waited_s + _TELL_AGAIN_S
