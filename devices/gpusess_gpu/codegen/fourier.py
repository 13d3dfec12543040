"""Fourier transforms as small matrix products, so that they stay inside the CUDA graph."""

from __future__ import annotations

import math

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Shape, Value
from gpusess.primitives.fourier import Transform, spectrum_shape

_RADIX = 16
_LARGEST_PRIME = 512  # The cost of a length grows with its largest prime factor.


def transform(x: Value, *, transform: Transform, lengths: Shape) -> Value | None:
    """None if a length has a large prime factor, which is work for cuFFT."""
    if any(max(_radices(length), default=1) > _LARGEST_PRIME for length in lengths):
        return None
    first, last = x.ndim - len(lengths), x.ndim - 1
    wanted = spectrum_shape(lengths) if transform == "irfft" else lengths
    widths = [(0, length - size) for length, size in zip(wanted, x.shape[first:], strict=True)]
    x = p.cast(p.pad(x, [(0, 0)] * first + widths), np.result_type(x.dtype, np.complex64))
    sign = 1 if transform in ("ifft", "irfft") else -1
    for axis in range(first, x.ndim):
        if transform == "irfft" and axis == last:
            mirrored = p.index_axis(x, last, slice((lengths[-1] - 1) // 2, 0, -1))
            x = p.concat([x, p.conj(mirrored)], last)
        x = p.move_axis(_along_last_axis(p.move_axis(x, axis, last), sign), last, axis)
    if transform == "rfft":
        return p.index_axis(x, last, slice(spectrum_shape(lengths)[-1]))
    if transform == "fft":
        return x
    return (p.real(x) if transform == "irfft" else x) * (1 / math.prod(lengths))


def _radices(length: int) -> list[int]:
    if length == 1:
        return []
    candidates = (*range(_RADIX, 1, -1), *range(_RADIX + 1, min(length, _LARGEST_PRIME + 1)))
    radix = next((n for n in candidates if length % n == 0), length)
    return [radix, *_radices(length // radix)]


def _roots(rows: int, columns: int, period: int, sign: int, like: Value) -> Value:
    """Powers of a root of unity. Those on the axes are exact."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % period / period
    roots = np.exp(sign * 2j * np.pi * turns)
    return p.constant(np.where(turns % 0.25 == 0, roots.round(), roots), like.dtype)


def _along_last_axis(x: Value, sign: int) -> Value:
    """Cooley and Tukey's step: transform every `rest`-th sample, twist, and transform the rest."""
    length = x.shape[-1]
    if length == 1:
        return x
    radix = _radices(length)[0]
    rest = length // radix
    strided = p.transpose(p.reshape(x, (-1, radix, rest)), (0, 2, 1))
    spectra = p.contract(strided, _roots(radix, radix, radix, sign, x))
    if rest > 1:
        twisted = p.transpose(spectra * _roots(rest, radix, length, sign, x), (0, 2, 1))
        spectra = p.transpose(_along_last_axis(twisted, sign), (0, 2, 1))
    return p.reshape(spectra, x.shape)
