"""What all messages share."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

VERSION = 2
API = "/api/v1"
TASK = "phonerack.attempt"
DRIVER = " driver: "  # marks an entry of a case's `differences`
FROM_STDOUT = "stdout:\n"  # starts a check's `detail` that may be generated text

Side = Literal["base", "head"]
# The head is compared with any of the other three.
Role = Literal["head", "base", "baseline", "reference"]
# What a launch was for: a comparison with that role, or neither.
Phase = Literal["base", "baseline", "reference", "alone", "sustained"]
Verdict = Literal["better", "worse", "same", "inconclusive"]
CaseStatus = Literal["passed", "failed", "skipped", "inconclusive"]
CheckStatus = Literal["passed", "failed", "unknown", "notice", "known"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
WORKER_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
Params = dict[str, JsonValue]


def queue_of(worker: str) -> str:
    return f"phonerack.{worker}"


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)
