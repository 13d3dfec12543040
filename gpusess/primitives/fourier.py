"""Discrete Fourier transforms over the last axes, which the array library computes."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from gpusess.primitives import movement
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Dtype, Primitive, Value

type Transform = Literal["fft", "ifft", "rfft", "irfft"]


def spectrum_shape(lengths: Shape) -> Shape:
    """The part of a real signal's spectrum that does not follow from the rest by symmetry."""
    return (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)


def _infer(x: Value, *, transform: Transform, lengths: Shape) -> tuple[Shape, Dtype]:
    batch = x.shape[: x.ndim - len(lengths)]
    if transform == "rfft":
        return (*batch, *spectrum_shape(lengths)), np.result_type(x.dtype, np.complex64)
    return (*batch, *lengths), np.finfo(x.dtype).dtype if transform == "irfft" else x.dtype


def _evaluate(xp: Any, x: Any, *, transform: Transform, lengths: Shape) -> Any:
    if len(lengths) == 1:  # The general functions take longer to start than a short transform.
        return getattr(xp.fft, transform)(x, lengths[0])
    return getattr(xp.fft, f"{transform}n")(x, lengths, tuple(range(-len(lengths), 0)))


FOURIER = Primitive("fourier", _infer, _evaluate)


def fourier(transform: Transform, x: Value, lengths: Shape) -> Value:
    """NumPy's transform of that name, for a signal that is cut or padded with 0 to the lengths."""
    if x.size == 0:
        return movement.zeros(*_infer(x, transform=transform, lengths=lengths))
    return FOURIER(x, transform=transform, lengths=lengths)
