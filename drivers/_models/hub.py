"""Files from the Hugging Face hub, or from the user's own cache of it."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from .._host import CglaError
from .checkpoint import Absent, ModelSource

REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"  # A pattern for OWNER/NAME.
_Files = TypeVar("_Files")


def fetch(repository: str, gather: Callable[[ModelSource], _Files], folder: Path) -> _Files:
    """What `gather` takes from a model's repository. Downloads go to `folder`.

    If the hub client's own cache has all of it, that is used, and the network is not.
    """
    with suppress(Absent):
        files = gather(ModelSource(repository, partial(_cached, repository)))
        print(f"Taking {repository} from your Hugging Face cache", file=sys.stderr)
        return files
    print(f"Downloading {repository} from the Hugging Face hub", file=sys.stderr)
    return gather(ModelSource(repository, partial(_download, repository, folder)))


def _cached(repository: str, name: str) -> Path | None:
    # It takes long to import, and a warm cache of ours never needs it.
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repository, name)
    except ValueError as error:
        raise CglaError(f"{repository} is no name on the hub; write OWNER/NAME") from error
    return Path(found) if isinstance(found, str) else None


def _download(repository: str, folder: Path, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, logging

    logging.set_verbosity_error()  # It logs each retry.
    warnings.filterwarnings("ignore", "Not enough free disk space")  # The failure then says so.
    try:
        return Path(hf_hub_download(repository, name, local_dir=folder))
    except errors.RepositoryNotFoundError as error:
        raise CglaError(
            f"there is no model {repository} here or on the hub; check the name, and set HF_TOKEN"
            " if it is private or gated"
        ) from error
    except Exception as error:  # Its HTTP library's errors come through, and that has changed.
        for each in (error, error.__cause__):
            if getattr(getattr(each, "response", None), "status_code", None) == 404:
                return None
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise CglaError(
            f"cannot download {repository} ({cause}); check the network and the free space,"
            " or give the path of a model"
        ) from error
