"""Finds the secrets that an attempt could expose, and masks them in its results."""

import os
from typing import Any

from workers.build.environment import passed_variables
from workers.common.secret_masking import SecretMasker, has_secret_name
from workers.protocol import BuildOrder, CaseResult, JobOrder, Order

# A variable that the work was not given is masked only if it cannot be an ordinary word or a path.
_SHORTEST_OF_THE_HOST = 10
_PROSE, _FIXED_WORDS = (
    ("not_measured", "checks", "conditions", "differences", "drivers"),
    ("name", "status", "code", "metric", "side", "failure"),
)


def secrets_of_the_host(token: str) -> list[tuple[str, str]]:
    secrets = [
        ("PHONERACK_TOKEN", token),
        *((name, value) for name, value in os.environ.items() if has_secret_name(name)),
    ]
    return [(name, value) for name, value in secrets if len(value) >= _SHORTEST_OF_THE_HOST and value[0] != "/"]


def redactor_for(order: Order, token: str) -> SecretMasker:
    if isinstance(order, JobOrder):
        return order.redactor
    of_host = secrets_of_the_host(token)
    if not isinstance(order, BuildOrder):
        return SecretMasker(of_host)
    written = [(name, value) for name, value in order.recipe.env.items() if value]
    return SecretMasker([*of_host, *written], passed_variables(order).items())


def masked_case(case: CaseResult, redactor: SecretMasker) -> CaseResult:
    """Masks secrets in a case's messages. Its output was masked when read, and its parameters when planned."""

    def masked(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: value if key in _FIXED_WORDS else masked(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(masked, node))
        return redactor.text(node) if isinstance(node, str) else node

    data = case.model_dump()
    return CaseResult.model_validate(data | {key: masked(data[key]) for key in _PROSE})
