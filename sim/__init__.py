"""The simulating links and the cocotb testbenches."""
