"""What commit d8adbd8 released. These tests only grow.

They use public names alone, and pin no count of clocks and no version of the ISA.
"""

import pytest
from cgla.drivers import open_device


@pytest.fixture(scope="module")
def device():
    with open_device("model", units=4) as device:
        yield device
