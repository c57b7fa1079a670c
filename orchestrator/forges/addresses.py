"""Works out a forge's server and a repository's path from the repository's git URL."""

import re

from orchestrator.config.settings import is_web_address
from workers.common.errors import UsageError

_REPOSITORY = re.compile(
    r"(?:(?P<web>https?://[^/@]+)/|ssh://(?:[^/@]+@)?(?P<ssh>[^/:]+)(?::\d+)?/|[^/@]+@(?P<scp>[^/:]+):/?)"
    r"(?P<path>(?:[\w.+-]+/)+[\w.+-]+?)(?:\.git)?/?",
    re.A,
)


def split_repository(repo: str, forge: str, example: str, *, nested: bool = True) -> tuple[str, str]:
    """Returns the server's address and the repository's path on it. An SSH URL means HTTPS on the same host.

    Unless `nested`, the path must be OWNER/NAME.
    """
    found = _REPOSITORY.fullmatch(repo)
    if not found or {".", "..", "-"} & set(parts := found["path"].split("/")) or (len(parts) > 2 and not nested):
        raise UsageError(f"{repo} is not the address of a {forge} repository, such as {example}")
    return (found["web"] or f"https://{found['ssh'] or found['scp']}").lower(), found["path"]


def api_address(api: str, forge: str, example: str) -> str:
    if not is_web_address(api) or "@" in api:
        raise UsageError(f"the address of {forge}'s API must be like {example}")
    return api.rstrip("/")
