"""A connected-digit recogniser, written with cgla's public API alone."""
