"""Limits the rate of requests with token buckets."""

import ipaddress
import math
import time
from collections import OrderedDict
from collections.abc import Hashable

from fastapi import HTTPException
from starlette.requests import HTTPConnection

_MOST_KEYS = 10_000


class RateLimit:
    """A token bucket for each key, which allows `burst` requests at once and then `per_s` a second.

    It is not thread-safe: only the event loop's thread may use it.
    """

    def __init__(self, what: str, per_s: float, burst: float) -> None:
        self._what = what
        self._per_s = per_s
        self._burst = burst
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def count(self, key: Hashable) -> None:
        """Counts one request, or raises a 429 if the key is over its limit. A refused request does not count."""
        moment = time.monotonic()
        left, then = self._buckets.pop(key, (self._burst, moment))
        left = min(self._burst, left + (moment - then) * self._per_s)
        self._buckets[key] = (left - 1 if left >= 1 else left), moment
        if len(self._buckets) > _MOST_KEYS:
            self._buckets.popitem(last=False)
        if left < 1:
            wait_s = math.ceil((1 - left) / self._per_s)
            raise HTTPException(429, f"too many {self._what}; try again in {wait_s} s", {"Retry-After": str(wait_s)})


def address_of(request: HTTPConnection) -> str:
    """Returns the client's IP address as a rate-limit key. For IPv6 it is the /64, all of which one host can use."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return ""
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
