"""Short kernels to learn from. Each runs alone, as `python -m examples.kernels.stencil` does."""
