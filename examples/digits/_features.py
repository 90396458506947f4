"""MFCCs on the lane. The host only cuts the samples into frames and designs the filters."""

from collections.abc import Sequence

import numpy as np
from cgla.drivers import Device
from cgla.drivers.kernels import Stream, Value, kernel, log
from numpy.lib.stride_tricks import sliding_window_view

from ._audio import RATE

FRAME, HOP = RATE * 25 // 1000, RATE * 10 // 1000
CEPSTRA = 13
FEATURES = 3 * CEPSTRA  # With their first and second differences.
_BINS, _MELS = 128, 24
_REACH = 4  # Frames on each side that the second difference needs.
_EMPHASIS = 0.97
_FLOOR = 1e-7  # Near the energy of 16-bit rounding, so that digital silence is just quiet.


@kernel
def power(real: Stream, imaginary: Stream) -> Value:
    return real**2 + imaginary**2


@kernel
def log_energy(energy: Stream) -> Value:
    return log(energy + _FLOOR)


def mfccs(device: Device, recordings: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`float32[frames, FEATURES]` for each recording."""
    frames = [_windows(samples, FRAME // 2)[::HOP] for samples in recordings]
    ends = np.cumsum([len(each) for each in frames])[:-1]
    spectra = device.matmul(_fourier(), np.concatenate(frames), "f32")
    powers = device.run(power, *np.split(spectra, 2, axis=1))
    mels = device.run(log_energy, device.matmul(_mel_filters(), powers, "f32"))
    context = np.concatenate([_windows(each, _REACH) for each in np.split(mels, ends)])
    return np.split(device.matmul(_cepstra(), context.reshape(len(mels), -1), "f32"), ends)


def _windows(x: np.ndarray, reach: int) -> np.ndarray:
    """A last axis with each row and its neighbours."""
    padded = np.pad(x, [(reach, reach)] + [(0, 0)] * (x.ndim - 1), mode="edge")
    return sliding_window_view(padded, 2 * reach + 1, axis=0)


def _fourier() -> np.ndarray:
    """Pre-emphasis, a Hamming window and the DFT, as one matrix."""
    emphasis = np.eye(FRAME, FRAME + 1, 1) - _EMPHASIS * np.eye(FRAME, FRAME + 1)
    dft = np.fft.rfft(np.hamming(FRAME)[:, None] * emphasis, 2 * _BINS, axis=0)[:_BINS]
    return np.concatenate([dft.real, dft.imag]).astype(np.float32)


def _mel_filters() -> np.ndarray:
    mels = np.log1p(np.arange(_BINS) * RATE / (2 * _BINS) / 700)
    centres, spacing = np.linspace(mels[2], mels[-1], _MELS + 2, retstep=True)
    return np.maximum(1 - np.abs(mels - centres[1:-1, None]) / spacing, 0).astype(np.float32)


def _cepstra() -> np.ndarray:
    """The DCT of a frame's log energies and of their differences, as one matrix."""
    dct = np.cos(np.pi / _MELS * np.outer(np.arange(CEPSTRA), np.arange(_MELS) + 0.5))
    slope = np.arange(-2, 3) / 10
    taps = np.pad([1], _REACH), np.pad(slope, _REACH - 2), np.convolve(slope, slope)
    return np.concatenate([np.kron(dct / _MELS**0.5, each) for each in taps]).astype(np.float32)
