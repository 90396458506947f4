"""One file a board, found automatically. Each defines `BOARD`."""
