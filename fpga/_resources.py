"""What a design takes of an ECP5, from the tools' own reports."""

from collections.abc import Mapping
from typing import Any

Usage = dict[str, int]

NOUNS = {
    "luts": "LUT4s",
    "flip_flops": "flip-flops",
    "multipliers": "multipliers",
    "block_rams": "block RAMs",
}
# By the end of a device's name.
_CAPACITIES = {
    "25F": (24_288, 24_288, 28, 56),
    "45F": (43_848, 43_848, 72, 108),
    "85F": (83_640, 83_640, 156, 208),
}
# Carry cells and distributed RAM are made of LUT4s too.
_CELLS = {
    "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
    "flip_flops": {"TRELLIS_FF": 1},
    "multipliers": {"MULT18X18D": 1},
    "block_rams": {"DP16KD": 1},
}
_SITES = ("TRELLIS_COMB", "TRELLIS_FF", "MULT18X18D", "DP16KD")


def capacity(device: str) -> Usage:
    return dict(zip(NOUNS, _CAPACITIES[device.rpartition("-")[2]], strict=True))


def synthesised(statistics: Mapping[str, Any]) -> Usage:
    """From a module, or the design, in Yosys's `stat -json`."""
    counts = statistics["num_cells_by_type"]
    return {
        resource: sum(counts.get(cell, 0) * size for cell, size in cells.items())
        for resource, cells in _CELLS.items()
    }


def placed(utilization: Mapping[str, Any]) -> Usage:
    """From nextpnr's report."""
    return {name: utilization[site]["used"] for name, site in zip(NOUNS, _SITES, strict=True)}
