"""What surrounds the lanes on a board, in Amaranth: clock, memory and host bridge."""
