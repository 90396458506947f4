"""One build for one board, and its Verilog."""

from dataclasses import dataclass

from ..drivers._host import CglaError
from ..rtl import Config
from ..rtl._verilog import design_text, module_text, without_initial_zeros
from ._board import Board
from ._boards import find_board
from .gateware._board_top import BOARD_MODULE, BoardTop

# The PLL makes these from every board's oscillator, exactly up to 160 and within 0.5% above that.
# Each leaves a UART bit six clocks.
CLOCKS_MHZ = range(20, 201, 5)


@dataclass(frozen=True)
class Target:
    name: str
    board: Board
    config: Config
    clock_mhz: int

    @classmethod
    def of(cls, name: str, config: Config | None = None, clock_mhz: int | None = None) -> "Target":
        """What is left unset is the board's own."""
        board = find_board(name)
        if clock_mhz is not None and clock_mhz not in CLOCKS_MHZ:
            raise CglaError(
                f"the clock must be a multiple of {CLOCKS_MHZ.step} MHz from {CLOCKS_MHZ[0]} to"
                f" {CLOCKS_MHZ[-1]}, not {clock_mhz}"
            )
        return cls(name, board, config or board.config, clock_mhz or board.clock_mhz)

    def sources(self) -> dict[str, str]:
        """The Verilog that both synthesis and the virtual board take."""
        top = BoardTop(
            self.config,
            memory_bytes=self.board.memory_kb * 1024,
            oscillator_mhz=round(self.board.platform().default_clk_frequency / 1e6),
            clock_mhz=self.clock_mhz,
        )
        text = without_initial_zeros(module_text(top, BOARD_MODULE))
        return {"cgla.v": design_text(self.config), f"{BOARD_MODULE}.v": text}
