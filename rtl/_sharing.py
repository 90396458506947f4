"""Keeps an expression that is used twice as one piece of logic.

Amaranth 0.5 walks expressions as trees, so each use gets its own copy, and a chain of shifts grows
exponentially. Remembering what each walk made of a node makes the Verilog several times shorter.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from amaranth.hdl import _ast, _xfrm

_WALKS = (
    (_xfrm.DomainLowerer, "on_value"),
    (_xfrm.DomainCollector, "on_value"),
    (_ast.Operator, "shape"),
    (_ast.SwitchValue, "shape"),
)


@contextmanager
def shared_expressions() -> Iterator[None]:
    with ExitStack() as patches:
        for owner, name in _WALKS:
            patches.enter_context(patch.object(owner, name, _remembering(getattr(owner, name))))
        yield


def _remembering(method: Callable[..., Any]) -> Callable[..., Any]:
    results: dict[tuple[int, ...], tuple[Any, Any]] = {}

    def remembered(*arguments: Any) -> Any:
        key = tuple(map(id, arguments))  # Values cannot be hashed. The entry keeps the ids taken.
        if key not in results:
            results[key] = method(*arguments), arguments
        return results[key][0]

    return remembered
