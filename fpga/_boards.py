"""The boards, by name."""

import importlib
import pkgutil

from ..drivers._host import CglaError
from ..rtl import Config
from . import boards
from ._board import Board


def board_names() -> list[str]:
    modules = pkgutil.iter_modules(boards.__path__)
    return sorted(module.name.removeprefix("_").replace("_", "-") for module in modules)


def find_board(name: str) -> Board:
    if name not in board_names():
        raise CglaError(f"there is no board {name!r}; choose one of {', '.join(board_names())}")
    return importlib.import_module(f"{boards.__name__}._{name.replace('-', '_')}").BOARD


def board_config(name: str) -> Config:
    return find_board(name).config
