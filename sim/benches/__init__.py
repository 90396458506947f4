"""The cocotb testbenches that `cgla sim` runs."""
