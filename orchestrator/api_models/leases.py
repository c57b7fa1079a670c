"""API models for leases, which lend a phone to a user."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.api_models.farm import DeviceView, Words

USUAL_LENGTH = timedelta(hours=1)


class LeaseRequest(BaseModel):
    """A request for any one phone that matches `phones`: names, or terms such as `soc=sm8750`.

    A request that repeats an earlier one's `key` returns that lease. `seconds` defaults to an hour.
    """

    key: str = Field(pattern=r"^[\w-]{16,64}$")
    phones: list[Words] = Field([], max_length=100)
    seconds: float | None = Field(None, gt=0, le=30 * 86_400)
    reason: Words | None = None


class LeaseView(BaseModel):
    """A lease. `detail` says what it waits for, or why it ended."""

    id: int
    status: Literal["waiting", "starting", "held", "ended"]
    holder: str
    reason: str | None
    phones: list[str]
    phone: DeviceView | None
    created_at: datetime
    until: datetime | None
    detail: str
