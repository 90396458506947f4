"""Makes one statement of stores that need only one loop."""

from dataclasses import replace

from .indexing import Axis, Index, Ref
from .loop_body import LoopBody
from .nodes import (
    Carry,
    Formula,
    Last,
    Lookup,
    MappingError,
    Node,
    Read,
    Role,
    Scatter,
    Upstream,
    Word,
    free_axes,
    rebuilt,
)
from .splitting import Stores
from .statements import Statement


def make_statement(
    stores: Stores, block: Axis | None, origin: str, features: tuple[str, ...]
) -> Statement:
    found = free_axes(node for _, node in stores)
    used = frozenset[Axis]().union(*found.values())
    targets = dict.fromkeys(axis for ref, _ in stores for axis in ref.axes if axis != block)
    in_order = {node.axis for node in found if isinstance(node, Carry | Last)}
    scattered = {ref.array for ref, node in stores if isinstance(node, Scatter)}
    loose = {axis for axis in used if axis.size > 1} - {*targets, block}
    if scattered:
        in_order |= loose
    if len(in_order) > 1 or (block and block in in_order):
        raise MappingError(
            f"a statement runs in order along one axis, at {origin}; assign part of it to an array"
        )
    is_reduced = scattered or any(isinstance(node, Last) for _, node in stores)
    if stray := loose - (in_order if is_reduced else set()):
        raise MappingError(
            f"an axis of {min(stray).size} is neither assigned along nor reduced, at {origin}"
        )
    parallel = [axis for axis in targets if axis.size > 1]
    inner = next(iter(in_order), parallel[-1] if parallel and not scattered else None)
    lines = {node.axis for node in found if isinstance(node, Upstream)}
    if len(lines) > 1 or inner in lines & in_order:
        raise MappingError(f"`upstream` needs one axis of its own, at {origin}")
    line = next(iter(lines), None)

    def word(role: Role, number: int, ref: Ref) -> Word:
        return Word(role, number, inner in ref.axes or ref.array in scattered)

    reads: dict[Ref, int] = {}

    def edit(node: Node) -> Node:
        if isinstance(node, Read | Lookup) and isinstance(ref := node.place, Ref):
            return replace(node, place=word(Role.READ, reads.setdefault(ref, len(reads)), ref))
        if isinstance(node, Carry):
            return Carry(node.initial, node.origin)
        return replace(node, axis=None) if isinstance(node, Last | Upstream) else node

    copies = rebuilt((node for _, node in stores), edit=edit)
    words = {word(Role.WRITE, n, ref): copies[node] for n, (ref, node) in enumerate(stores)}
    axes = tuple(dict.fromkeys(axis for axis in (*parallel, line, inner) if axis))
    return Statement(
        LoopBody.of(Formula(words, origin), features),
        tuple(map(_simplified, reads)),
        tuple(_simplified(ref) for ref, _ in stores),
        axes or (Axis(1),),  # A tile needs an axis, even for a single value.
        inner,
        block,
        line,
    )


def _simplified(ref: Ref) -> Ref:
    """An axis of one point moves nothing."""
    indices = (Index(tuple(t for t in ix.terms if t[0].size > 1), ix.offset) for ix in ref.indices)
    return ref._replace(indices=tuple(indices))
