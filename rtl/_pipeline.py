"""The lane's latencies and queues. The RTL is built to them, and the timing model reads them."""

from ._isa import COMMANDS_PER_FETCH

DECODE_CLOCKS = 8  # From the start of a step in the loops to its first slot on the line.
PE_STAGES = (
    *("index", "access", "select"),
    *("convert", "multiply", "align", "add", "normalise", "round", "write"),
)
PE_CLOCKS = len(PE_STAGES) - 1  # From a slot to its write, send or store.

COMMANDS_AHEAD = 3 * COMMANDS_PER_FETCH  # At most so many are requested and not yet begun.
WALKER_CLOCKS = 3  # From a run's turn in the walker's loops to its place in a queue.
ADDRESS_CLOCKS = 2  # From there to its address on the bus.
READ_RUNS = 64  # Those that can wait for their data, which hides memory's latency.
WRITE_RUNS = 4
LOAD_CLOCKS = 3  # From the slicer to the write in the first unit, or in a memory of the head.
DRAIN_CLOCKS = 7  # From the slicer to the bus, besides a clock for each unit.
UNANSWERED_WRITES = 1 << 15  # So many bursts can wait for their responses.
