"""Accuracy and speed, on single digits and on strings joined from them."""

from collections.abc import Iterator, Sequence

import numpy as np
from cgla.drivers import Device

from ._audio import RATE
from ._corpus import Recording
from ._decoding import LEVELS, recognize
from ._model import Model

CLOCK_MHZ = 840  # That of IMAX's projected 28 nm chip.


def evaluate(device: Device, model: Model, corpus: Sequence[Recording]) -> Iterator[str]:
    """A line for each test. Each uses every recording once."""
    strings = list(_strings(corpus))
    tests = {
        "single digits": ([[each] for each in corpus], 0.0),
        "strings, no pauses": (strings, 0.0),
        "strings, 0.2 s pauses": (strings, 0.2),
    }
    for name, (utterances, pause) in tests.items():
        sounds = [
            np.concatenate([np.pad(each.samples, round(pause * RATE / 2)) for each in words])
            for words in utterances
        ]
        before = device.counters
        found = recognize(device, model, sounds)
        seconds = (device.counters - before).cycles / (CLOCK_MHZ * 1e6)
        spoken = ["".join(str(each.digit) for each in words) for words in utterances]
        errors = sum(map(_edit_distance, spoken, found))
        yield (
            f"{name}: {1 - errors / len(corpus):.1%} of {len(corpus)} digits right;"
            f" {sum(map(len, sounds)) / RATE / seconds:,.0f} s of audio a second"
            f" at a projected {CLOCK_MHZ} MHz"
        )


def _strings(corpus: Sequence[Recording]) -> Iterator[list[Recording]]:
    """Each speaker's recordings, shuffled and cut into strings of random lengths."""
    rng = np.random.default_rng(0)
    for speaker in sorted({each.speaker for each in corpus}):
        own = [corpus[n] for n in rng.permutation(len(corpus)) if corpus[n].speaker == speaker]
        while own:
            length = rng.integers(1, LEVELS + 1)
            yield own[:length]
            own = own[length:]


def _edit_distance(spoken: str, found: str) -> int:
    """Substitutions, deletions and insertions."""
    if not spoken or not found:
        return len(spoken + found)
    return min(
        _edit_distance(spoken[1:], found[1:]) + (spoken[0] != found[0]),
        _edit_distance(spoken[1:], found) + 1,
        _edit_distance(spoken, found[1:]) + 1,
    )
