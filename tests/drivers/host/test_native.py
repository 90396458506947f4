import ctypes

import pytest
from cgla.drivers._host.errors import CglaError
from cgla.drivers._host.native import shared_library

MAIN = '#include "value.h"\nextern "C" int answer() { return VALUE + EXTRA; }'


def answer(header, *flags):
    path = shared_library({"main.cpp": MAIN, "value.h": header}, "main.cpp", flags)
    return ctypes.CDLL(str(path)).answer()


def test_a_changed_header_or_flag_is_compiled_again():
    assert answer("#define VALUE 10", "-DEXTRA=1") == 11
    assert answer("#define VALUE 20", "-DEXTRA=1") == 21
    assert answer("#define VALUE 20", "-DEXTRA=2") == 22


def test_a_compiler_error_is_one_line():
    with pytest.raises(CglaError, match=r"^compiling main.cpp .* failed: .*error.*EXTRA.*\Z"):
        answer("#define VALUE 10")
