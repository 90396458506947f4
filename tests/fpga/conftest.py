from contextlib import closing

import pytest
from boards import TINY_TARGET
from cgla.sim._board.virtual_board import VirtualBoard


@pytest.fixture(scope="session")
def powered_board():
    with closing(VirtualBoard(TINY_TARGET)) as board:
        yield board


@pytest.fixture
def board(powered_board):
    powered_board.unsent.clear()
    powered_board.reset()
    return powered_board
