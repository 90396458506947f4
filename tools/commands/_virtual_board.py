"""`cgla virtual-board`."""

import sys
from contextlib import closing

from .._board_options import ClockMhz, chosen_target
from .._lane_options import LaneOptions, with_lane_options


@with_lane_options(backend=None)
def virtual_board(lane: LaneOptions, clock_mhz: ClockMhz = None) -> None:
    """Simulate a board's whole design until interrupted, and print its serial port."""
    from ...sim._board import VirtualBoard, pseudo_terminal

    target = chosen_target(lane, clock_mhz)
    with closing(VirtualBoard(target)) as board, pseudo_terminal() as (terminal, port):
        print(port, flush=True)
        print(f"Use --backend fpga --port {port}; Ctrl-C ends the board", file=sys.stderr)
        board.serve(terminal)
