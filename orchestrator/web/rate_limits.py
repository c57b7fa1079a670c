"""Limits on the rate of requests, as token buckets."""

import ipaddress
import math
import time
from collections import OrderedDict
from collections.abc import Hashable

from fastapi import HTTPException, Request

_MOST_KEYS = 10_000


class RateLimit:
    """Allows each key a `burst`, and then `per_s`. Only the event loop's thread may use it."""

    def __init__(self, what: str, per_s: float, burst: float) -> None:
        self._what = what
        self._per_s = per_s
        self._burst = burst
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def count(self, key: Hashable) -> None:
        """Raises a 429 past the limit. A request that is refused does not count."""
        moment = time.monotonic()
        left, then = self._buckets.pop(key, (self._burst, moment))
        left = min(self._burst, left + (moment - then) * self._per_s)
        self._buckets[key] = (left - 1 if left >= 1 else left), moment
        if len(self._buckets) > _MOST_KEYS:
            self._buckets.popitem(last=False)
        if left < 1:
            wait_s = math.ceil((1 - left) / self._per_s)
            raise HTTPException(429, f"too many {self._what}; try again in {wait_s} s", {"Retry-After": str(wait_s)})


def address_of(request: Request) -> str:
    """The sender's. One IPv6 host can use all of its /64."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
