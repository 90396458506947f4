"""Files from the Hugging Face hub."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._host import CglaError


def download(repository: str, names: Sequence[str], folder: Path) -> None:
    """Put the named files of a model's repository into `folder`."""
    # It takes long to import, and a warm cache never needs it.
    from huggingface_hub import hf_hub_download, logging

    logging.set_verbosity_error()  # It logs each retry.
    warnings.filterwarnings("ignore", "Not enough free disk space")  # The failure then says so.
    print(f"Downloading {repository} from the Hugging Face hub", file=sys.stderr)
    for name in names:
        try:
            hf_hub_download(repository, name, local_dir=folder)
        except Exception as error:  # Its HTTP library's errors come through, and that has changed.
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise CglaError(
                f"cannot download {repository} ({cause}); check the network and the free space,"
                " or give the path of a model"
            ) from error
