"""Finds what changed since the last poll, in a list that a forge sorts by update time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from http import HTTPStatus
from itertools import chain
from typing import Any

from orchestrator.forges.rest import RestApi, server_time
from orchestrator.store.tables import Json

# Polls overlap by this much, because a list can lag behind its items' update times.
_OVERLAP = timedelta(minutes=2)


def recently_updated(api: RestApi, path: str, cursor: Json | None) -> tuple[list[Json], Json]:
    """Returns the items that were updated since `cursor`, and the next cursor. `path` lists the latest first.

    Times are the server's, since our clock may differ.
    """
    pages = api.pages(path, (cursor or {}).get("etag"))
    first = next(pages)
    if cursor and first.status_code == HTTPStatus.NOT_MODIFIED:
        return [], cursor
    moment, found = server_time(first), list[Json]()
    since = datetime.fromisoformat(cursor["since"]) if cursor else moment

    def dated(items: Any) -> Iterator[tuple[bool, Json]]:
        return ((datetime.fromisoformat(item["updated_at"]) >= since, item) for item in items if item)

    for page in chain([first], pages):
        listed = api.read(page, lambda items: list(dated(items)))
        found += [item for is_recent, item in listed if is_recent]
        if not listed or not listed[-1][0]:
            break
    return found, {"etag": first.headers.get("etag"), "since": max(since, moment - _OVERLAP).isoformat()}
