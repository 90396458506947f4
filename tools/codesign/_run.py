"""A profile with the assumptions that turn its clocks into time and energy."""

from dataclasses import dataclass

from ...drivers._recording import Costs, Profile, Row
from ._energy import Energy, Power
from ._findings import total_seconds


@dataclass(frozen=True)
class ProfiledRun:
    name: str
    profile: Profile
    power: Power
    clock_mhz: float

    @property
    def lane_rows(self) -> list[Row]:
        """Most clocks first."""
        rows = (row for row in self.profile.ops if row.where == "lane" and row.cycles)
        return sorted(rows, key=lambda row: -row.cycles)

    def seconds(self, part: Costs | None = None) -> float:
        return total_seconds(part or self.profile, self.clock_mhz)

    def energy(self, part: Costs | None = None) -> Energy:
        part = part or self.profile
        return self.power.energy(
            self.profile.config,
            cycles=part.cycles,
            bytes_moved=part.bytes_moved,
            seconds=self.seconds(part),
        )
