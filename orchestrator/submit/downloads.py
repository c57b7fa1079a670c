"""Downloads files from a URL or from Hugging Face."""

from pathlib import Path

import httpx

from workers.common.blobs import CHUNK, BlobStore, HashMismatch
from workers.common.deadline import Deadline
from workers.common.errors import LabError, UsageError

_TOTAL_S = 6 * 3600


def download_url(url: str, sha256: str | None, into: BlobStore) -> Path:
    deadline = Deadline(_TOTAL_S, f"downloading {url}")
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                raise UsageError(f"{url} answered {response.status_code} {response.reason_phrase}")
            with into.writing(sha256) as writer:
                for chunk in response.raise_for_status().iter_bytes(CHUNK):
                    writer.write(chunk)
                    deadline.check()
    except (HashMismatch, httpx.InvalidURL) as error:
        raise UsageError(f"{url}: {error}") from error
    except httpx.HTTPError as error:
        raise LabError(f"cannot download {url}: {str(error).splitlines()[0] if str(error) else repr(error)}") from error
    return into.path(writer.hash.hexdigest())


def cached_from_hugging_face(name: str, revision: str | None) -> Path | None:
    """The copy that an earlier download left. The hub is not asked whether it is still the newest."""
    from huggingface_hub import errors, try_to_load_from_cache

    owner, repository, file = name.split("/", 2)
    try:
        found = try_to_load_from_cache(f"{owner}/{repository}", file, revision=revision)
    except errors.HFValidationError as error:
        raise UsageError(str(error)) from error
    return Path(found) if isinstance(found, str) else None


def download_hugging_face(name: str, revision: str | None) -> Path:
    """Downloads a file with the hub's own client, so that its token, mirror and cache settings all apply."""
    from huggingface_hub import errors, hf_hub_download

    owner, repository, file = name.split("/", 2)
    absent = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.RemoteEntryNotFoundError)
    try:
        return Path(hf_hub_download(f"{owner}/{repository}", file, revision=revision))
    except absent as error:
        at = f" at {revision}" if revision else ""
        raise UsageError(f"Hugging Face has no {name}{at}; a private or gated one needs HF_TOKEN") from error
    except errors.HFValidationError as error:
        raise UsageError(str(error)) from error
    except Exception as error:  # the client lets its HTTP library's errors through
        raise LabError(f"cannot download {name} from Hugging Face: {str(error).partition(chr(10))[0]}") from error
