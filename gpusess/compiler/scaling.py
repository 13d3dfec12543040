"""Moves the scale of a batch normalisation into the weights of the layer before it."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from gpusess import primitives as p
from gpusess.compiler.function import Function
from gpusess.compiler.simplify import substitute
from gpusess.primitives import Value
from gpusess.primitives.convolution import CONV
from gpusess.primitives.reduction import CONTRACT

_LEAST_SCALE, _GREATEST_SCALE = 2.0**-40, 2.0**20  # Far from taking a weight out of range.


def fold_scales_into_weights(function: Function) -> Function:
    """`(product + bias) * scale + offset` becomes a product and one addition."""
    computed = function.computed()
    uses = Counter([*function.outputs, *(x for value in computed for x in value.inputs)])

    def split(value: Value, name: str) -> tuple[Value, Value] | None:
        """The operands, if one is a constant for each channel and the other is used only here."""
        if value.primitive.name == name and value not in function.inputs:
            for x, vector in (value.inputs, value.inputs[::-1]):
                is_per_channel = vector.is_constant and vector.shape[-1:] == value.shape[-1:]
                if is_per_channel and math.prod(vector.shape[:-1]) == 1 and x.shape == value.shape:
                    return (x, p.reshape(vector, (-1,))) if uses[x] == 1 else None
        return None

    replacements: dict[Value, Value] = {}
    for value in computed:
        shifted = split(value, "add") if value.dtype.name in ("float32", "float64") else None
        if shifted and (scaled := split(shifted[0], "multiply")):
            (x, scale), offset = scaled, shifted[1]
            product, bias = split(x, "add") or (x, None)
            if product.primitive not in (CONV, CONTRACT) or product in function.inputs:
                continue
            left, weights = product.inputs
            if weights.is_constant and _is_moderate(scale.array):
                offset = offset if bias is None else bias * scale + offset
                product = product.primitive(left, weights * scale, **product.params)
                replacements[value] = product + offset
    return substitute(function, replacements) if replacements else function


def _is_moderate(scale: p.Array) -> bool:
    magnitudes = np.abs(scale[scale != 0])
    return bool(np.all((magnitudes >= _LEAST_SCALE) & (magnitudes <= _GREATEST_SCALE)))
