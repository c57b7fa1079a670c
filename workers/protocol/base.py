"""The protocol version, and the types and base classes that all messages share."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

# Raise this with any change to a message. A worker and a coordinator of different versions do no work together.
VERSION = 7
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
    """The base class of immutable protocol data."""

    model_config = ConfigDict(frozen=True)


class StrictMessage(Message):
    """A whole request or reply between a worker and the coordinator. An unknown field is refused."""

    model_config = ConfigDict(extra="forbid")
