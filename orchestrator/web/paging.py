"""Lists come in pages, each starting after a key, so that new rows do not shift the pages that follow."""

from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from fastapi import Query

from orchestrator.api_models.farm import Page

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[str | None, Query(max_length=1000)]
USUAL_LIMIT = 100


def page_of(items: Iterable[T], key: Callable[[T], str], limit: int, after: str | None) -> Page[T]:
    """For lists that are small enough to be read whole."""
    return first_page(sorted((item for item in items if after is None or key(item) > after), key=key), key, limit)


def first_page(items: list[T], key: Callable[[T], str], limit: int) -> Page[T]:
    """`items` are in order, and have one more than `limit` if there is another page."""
    return Page(items=items[:limit], next=key(items[limit - 1]) if len(items) > limit else None)
