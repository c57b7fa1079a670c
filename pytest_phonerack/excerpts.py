"""Shortens a test's output."""


def ends(text: str, limit: int) -> str:
    """The start and the end of a long text. The end begins at a line's start, so a secret in it can still be masked."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[len(text) - limit // 2 :].partition("\n")[2]
    return f"{start}…\n[the middle is left out]\n{end}"
