"""Made-up inputs, for compiling and timing a model when there is no real data at hand."""

from __future__ import annotations

import numpy as np

from gpusess import dtypes
from gpusess.formats.signatures import TensorSignature
from gpusess.primitives import Array


def type_of(signature: TensorSignature) -> str:
    """Such as `float32[?, 64]`, or `float32[...]` if the rank is unknown."""
    sizes = ["?" if n is None else str(n) for n in signature.shape] if signature.shape else ["..."]
    return f"{signature.dtype.name if signature.dtype else ''}[{', '.join(sizes)}]"


def made_up(key: str, signature: TensorSignature, batch_size: int = 1) -> Array:
    """Floats from 0 to 1, the same each time. Integers are 0, an index that is always valid."""
    dtype, shape = signature.dtype, signature.shape
    assert dtype
    if dtype is dtypes.string or not shape or None in shape.as_list()[1:]:
        raise ValueError(
            f"Cannot make up a value for the input {key!r}, which is {type_of(signature)}. "
            "Give an example of it."
        )
    sizes = [batch_size if size is None else size for size in shape]
    if dtype.is_floating or dtype.is_complex:
        return np.random.default_rng(0).random(sizes).astype(dtype.storage)
    return np.zeros(sizes, dtype.storage)


def with_shape(signature: TensorSignature, shape: list[int]) -> TensorSignature:
    assert signature.dtype
    stated = TensorSignature(signature.kind, signature.name, shape)
    return stated.resolve(signature.dtype, signature.shape)
