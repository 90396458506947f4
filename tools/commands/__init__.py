"""Each module `_NAME` holds the command `NAME`, as a function of that name.

A module's `SETTINGS`, if it has any, go to Typer's `command`. All are imported at start-up, so
each imports what it needs only when it runs.
"""
