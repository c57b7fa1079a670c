"""Made-up history, posted to a desk."""

import json
import random
from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, 2, tzinfo=UTC)


def levels(*stretches, noise=0.005, seed=0):
    """Each stretch is a level and its length."""
    draw = random.Random(seed)
    return [level * draw.gauss(1, noise) for level, length in stretches for _ in range(length)]


def commit(night):
    return f"{night:07x}" + "c" * 33


def records(values, first=0, each=lambda night: {}, **shared):
    """One point and one commit a night."""
    subject = {"project": "kernels", "suite": "main", "build": "tool", "case": "tg", "params": {}}
    return [
        subject
        | {"metric": "decode_tps", "phone": "s25", "samples": [value], "commit": commit(night), "depth": night}
        | {"time": (START + timedelta(days=night)).isoformat()}
        | shared
        | each(night)
        for night, value in enumerate(values, first)
    ]


def post(coordinator, *batches):
    """Each record has the names of its series and the fields of its point, and the route picks from both."""
    series = [record | {"points": [record]} for batch in batches for record in batch]
    return coordinator.call("POST", "/points", json.dumps(series).encode())


def alerts(coordinator, **query):
    """The oldest first."""
    while coordinator.call("GET", "/trends/behind")["behind"]:
        pass
    return coordinator.client.pages("/alerts", query=query)[::-1]
