"""What all messages share."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

VERSION = 2
API = "/api/v1"
TASK = "phonerack.attempt"

Side = Literal["base", "head"]
# The head is compared with any of the other three.
Role = Literal["head", "base", "baseline", "reference"]
# What a launch was for: a comparison with that role, or neither.
Phase = Literal["base", "baseline", "reference", "alone", "sustained"]
Verdict = Literal["better", "worse", "same", "inconclusive"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
WORKER_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
Params = dict[str, JsonValue]


def queue_of(worker: str) -> str:
    return f"phonerack.{worker}"


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)
