"""The flags that a user passes on to a ggml program."""

from collections.abc import Sequence
from itertools import pairwise


def value_of(flags: Sequence[str], *names: str) -> str | None:
    """What follows the last of `names`."""
    values = [value for flag, value in pairwise(flags) if flag in names]
    return values[-1] if values else None
