"""Ops that pass a tensor's bits on: under another type, or after a look for NaN and infinity."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value


def _unsigned(itemsize: int) -> Dtype:
    return np.dtype(f"u{itemsize}")


def _regroup(words: Value, itemsize: int) -> Value:
    """A vector of little-endian unsigned words, as words of another size."""
    narrow, wide = sorted((words.dtype.itemsize, itemsize))
    shifts = p.constant(range(0, 8 * wide, 8 * narrow), _unsigned(wide))
    if itemsize == narrow:
        pieces = p.right_shift(p.expand_dims(words, 1), shifts)
        return p.reshape(p.cast(pieces, _unsigned(narrow)), [-1])
    pieces = p.cast(p.reshape(words, (-1, shifts.size)), _unsigned(wide))
    return p.reduce("sum", p.left_shift(pieces, shifts), [1])


@op("Bitcast")
def bitcast(x: Value, *, type: Dtype) -> Value:
    if x.dtype.itemsize == type.itemsize:
        return p.bitcast(x, type)
    if x.dtype.itemsize > type.itemsize:
        shape = (*x.shape, x.dtype.itemsize // type.itemsize)
    else:
        count, shape = type.itemsize // x.dtype.itemsize, x.shape[:-1]
        require(
            x.shape[-1:] == (count,),
            f"Cannot bitcast from {x.dtype} to {type}: shape {list(x.shape)} must end in {count}",
        )
    if x.dtype.kind == "c":  # No integer is as wide as the widest complex type.
        x = p.stack([p.real(x), p.imag(x)], -1)
    words = p.bitcast(p.reshape(x, [-1]), _unsigned(x.dtype.itemsize))
    if type.kind != "c":
        return p.reshape(p.bitcast(_regroup(words, type.itemsize), type), shape)
    part = np.finfo(type).dtype
    pairs = p.reshape(p.bitcast(_regroup(words, part.itemsize), part), (*shape, 2))
    return p.make_complex(p.index_axis(pairs, -1, 0), p.index_axis(pairs, -1, 1))


@op("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    def complaint() -> str:
        masks = {"Inf": np.isinf(x.array), "NaN": np.isnan(x.array)}
        found = [name for name, mask in masks.items() if mask.any()]
        return f"{message} : Tensor had {' and '.join(found)} values"

    effects.check(p.absolute(x) < np.inf, complaint)
    return x
