"""Boards and hardware links."""
