"""A board's own top under Verilator."""

from .virtual_board import VirtualBoard, pseudo_terminal

__all__ = ["VirtualBoard", "pseudo_terminal"]
