"""A graph as it ran, with all that its clocks on another lane depend on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...rtl import Config
from .._compiler import Graph, Launch, Plan, graphs_as_data, graphs_from_data, retailored
from .._runtime import ADDRESS_COLUMN, ALIGNMENT, Counters, Job, time_lists


@dataclass(frozen=True, eq=False)
class Placed:
    """`offsets` has a byte for each of the graph's arrays: its address, modulo the widest beat."""

    graph: Graph
    offsets: bytes

    def on(self, config: Config) -> "Placed":
        """With the kernels that the library would have chosen for that lane."""
        graph, offsets = retailored(self.graph, self.offsets, config)
        return Placed(graph, bytes(offsets))

    def predicted(self, plan: Plan) -> Counters:
        """The counters of a plan of its graph, without `ops`."""
        if not plan.sections:
            return Counters()
        if not any(self.offsets):
            return plan.timing.counters
        addresses = np.zeros(len(plan.views) + 2, np.uint32)  # The last two are for no view.
        addresses[: len(self.offsets)] = list(self.offsets)
        lists = [commands.relocated(addresses) for commands in plan.job.lists]
        return time_lists(lists, *plan.machine).counters


class Placer:
    """Finds where a plan's arrays are in each launch of one job, from a command that moves each."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self.job = job
        self._graph = plan.graph
        self._seen: dict[bytes, Placed] = {}
        theirs, ours = _Addresses.of(plan.job), _Addresses.of(job)
        arrays, commands = np.unique(theirs.arrays, return_index=True)
        is_given = (arrays >= 0) & (arrays < len(plan.graph.views))
        self._arrays, commands = arrays[is_given], commands[is_given]
        self._regions = ours.arrays[commands]
        self._shifts = ours.addresses[commands] - theirs.addresses[commands]

    def placed(self, launch: Launch) -> Placed:
        starts = np.array([*(region.address for region in launch.regions), 0, 0])
        offsets = np.zeros(len(self._graph.views), np.uint8)
        offsets[self._arrays] = (starts[self._regions] + self._shifts) % ALIGNMENT
        key = offsets.tobytes()
        return self._seen.get(key) or self._seen.setdefault(key, Placed(self._graph, key))


class _Addresses(NamedTuple):
    arrays: np.ndarray
    addresses: np.ndarray

    @classmethod
    def of(cls, job: Job) -> "_Addresses":
        addresses = np.concatenate([each.words[:, ADDRESS_COLUMN] for each in job.lists])
        return cls(np.concatenate([each.arrays for each in job.lists]), addresses.astype(np.int64))


def placed_as_text(runs: Sequence[Placed]) -> tuple[str, list[int]]:
    """JSON with each distinct one, and each run's place among those."""
    objects = list(dict.fromkeys(runs))
    data = graphs_as_data([each.graph for each in objects])
    keys = {each: (n, each.offsets.hex()) for each, n in zip(objects, data["graphs"], strict=True)}
    places = {key: place for place, key in enumerate(dict.fromkeys(keys.values()))}
    data |= {"graphs": [root for root, _ in places], "offsets": [text for _, text in places]}
    return json.dumps(data, separators=(",", ":")), [places[keys[each]] for each in runs]


def placed_from_text(text: str) -> list[Placed]:
    """Raises `ValueError` with the cause."""
    data = json.loads(text)
    pairs = zip(graphs_from_data(data), map(bytes.fromhex, data["offsets"]), strict=True)
    found = [Placed(*pair) for pair in pairs]
    if any(len(each.offsets) != len(each.graph.views) for each in found):
        raise ValueError("a graph's offsets do not match its arrays")
    return found
