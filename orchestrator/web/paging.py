"""Keyset pagination for API lists. Each page starts after a key, so new rows do not shift the later pages."""

from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from fastapi import Query

from orchestrator.api_models.farm import Page

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[str | None, Query(max_length=1000)]
USUAL_LIMIT = 100


def page_of(items: Iterable[T], key: Callable[[T], str], limit: int, after: str | None) -> Page[T]:
    """Sorts the items and returns the page that follows `after`. Use it for lists small enough to load whole."""
    return first_page(sorted((item for item in items if after is None or key(item) > after), key=key), key, limit)


def first_page(items: list[T], key: Callable[[T], str], limit: int) -> Page[T]:
    """Returns the first `limit` of the sorted `items`. Pass at least one more if there is a next page."""
    return Page(items=items[:limit], next=key(items[limit - 1]) if len(items) > limit else None)
