"""Runs a user's kernel over the rows of NumPy arrays."""
