"""Reads files that users pass in against a schema, with one line for whatever is wrong."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

T = TypeVar("T")


def read_at_most(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ValueError(f"it is over the limit of {limit / (1 << 20):g} MB")
    return data


def versioned(schema: type[T], text: str, version: int, kind: str) -> T:
    """JSON `text` with a `format`. Raises `ValueError` with the cause."""
    try:
        document = from_json(text)
        found = document["format"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"it is damaged, or not a {kind}") from None
    if found != version:
        raise ValueError(f"it has format {found!r:.20}, and this version of cgla reads {version}")
    try:
        return validated(schema, document)
    except ValueError as error:
        raise ValueError(f"it is damaged ({error})") from None


def validated(schema: type[T], document: Any) -> T:
    """Raises `ValueError` with the first bad field."""
    try:
        return TypeAdapter(schema).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        raise ValueError(f"{place!r:.80}: {problem[0].lower()}{problem[1:200]}") from None
