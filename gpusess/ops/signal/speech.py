"""The features that speech models start from. As in TensorFlow, the work is done in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.registry import op
from gpusess.primitives import Array, Value
from gpusess.primitives.fourier import fourier

_LEAST_ENERGY = 1e-12  # Keeps the logarithm of silence finite.


@op("AudioSpectrogram")
def spectrogram(audio: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> Value:
    """From `[samples, channels]` to `[channels, frames, frequencies]`."""
    require_rank(audio, 2, "input")
    require(window_size > 1, f"window_size must be at least 2, got {window_size}")
    require(stride > 0, f"stride must be positive, got {stride}")
    channels = p.expand_dims(p.transpose(p.cast(audio, np.float64), (1, 0)), -1)
    frames = p.windows(channels, p.Window((window_size,), (stride,), (1,), ((0, 0),)))
    periodic_hann = np.hanning(window_size + 1)[:-1]
    length = 1 << (window_size - 1).bit_length()
    spectrum = fourier("rfft", p.reshape(frames, frames.shape[:-1]) * periodic_hann, (length,))
    real, imaginary = p.real(spectrum), p.imag(spectrum)
    power = p.cast(real * real + imaginary * imaginary, np.float32)
    return power if magnitude_squared else p.sqrt(power)


def _mel(hertz: ArrayLike) -> Array:
    mels: Array = 1127 * np.log1p(np.asarray(hertz) / 700)
    return mels


def _mel_filters(bins: range, bin_width: float, low: float, high: float, count: int) -> Array:
    """`[bins, count]`: triangles that each reach from one neighbour's peak to the other's."""
    peaks, spacing = np.linspace(_mel(low), _mel(high), count + 2, retstep=True)
    distances = np.abs(_mel(np.array(bins) * bin_width)[:, None] - peaks[1:-1])
    filters: Array = np.maximum(1 - distances / spacing, 0)
    return filters


def _cosine_transform(inputs: int, outputs: int) -> Array:
    angles = np.outer(np.arange(inputs) + 0.5, np.arange(outputs)) * (np.pi / inputs)
    matrix: Array = np.sqrt(2 / inputs) * np.cos(angles)
    return matrix


@op("Mfcc")
def mfcc(
    power: Value,
    sample_rate: Value,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    """Mel-frequency cepstral coefficients of a spectrogram of squared magnitudes."""
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    require_rank(power, 3, "spectrogram")
    require_rank(sample_rate, 0, "sample_rate")
    rate, frequencies = static_int(sample_rate, "sample_rate"), power.shape[2]
    require(rate > 0, f"sample_rate must be positive, got {rate}")
    require(frequencies > 1, f"the spectrogram needs at least 2 frequencies, got {frequencies}")
    require(0 <= low < high < np.inf, f"frequency limits must rise from 0 up, got {low}, {high}")
    require(
        0 < dct_coefficient_count <= bands,
        f"dct_coefficient_count must be in [1, {bands}], got {dct_coefficient_count}",
    )
    bin_width = 0.5 * rate / (frequencies - 1)
    bins = range(int(1.5 + low / bin_width), int(high / bin_width) + 1)
    require(bins.stop <= frequencies, f"upper_frequency_limit {high} is over half the rate {rate}")

    used = p.index_axis(power, 2, slice(bins.start, bins.stop))
    filters = p.constant(_mel_filters(bins, bin_width, low, high, bands))
    energies = p.contract(p.sqrt(p.cast(used, np.float64)), filters)
    cosines = p.constant(_cosine_transform(bands, dct_coefficient_count))
    return p.cast(p.contract(p.log(p.maximum(energies, _LEAST_ENERGY)), cosines), np.float32)
