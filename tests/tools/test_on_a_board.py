"""Whisper, through the real `fpga` link."""

import pytest
from boards import TINY_FLAGS, ModelBoard, answering, on_terminal, virtual_board_process
from cgla.fpga._target import Target
from cgla.tools._simulation import whisper_trace
from cgla.tools._speech import DEMO_WORDS, demo_clip
from processes import cgla, failure


@pytest.mark.slow
def test_speech_is_transcribed_on_a_board_the_size_of_the_ulx3s():
    board = ModelBoard(Target.of("ulx3s-85f"))
    with on_terminal(answering(board)) as port:
        result = cgla(
            "transcribe", demo_clip(), "--backend", "fpga", "--port", port, "--", "-ac", "256"
        )
    assert result.stdout == DEMO_WORDS + "\n", result.stderr
    assert "on the lane, 0 on the host" in result.stderr
    assert board.line_bytes > 10**7


@pytest.mark.slow
def test_whispers_dot_products_replay_on_the_virtual_board(tmp_path):
    with virtual_board_process(*TINY_FLAGS) as (_, port):
        flags = ["--trace", whisper_trace(), "--backend", "fpga", "--port", port]
        result = cgla("sim", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "q8_0" in result.stdout
    assert "f16" in result.stdout


def test_a_virtual_board_needs_a_board():
    assert "name a board" in failure(cgla("virtual-board"))
