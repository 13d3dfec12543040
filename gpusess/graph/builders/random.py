"""As `tf.random`. Seeds are derived as TensorFlow derives them, so the numbers are the same."""

from __future__ import annotations

from typing import Any

from gpusess import dtypes
from gpusess.graph.builders import math
from gpusess.graph.builders.math import Builder
from gpusess.graph.building import name_scope, op
from gpusess.graph.graph import get_default_graph
from gpusess.graph.operation import Tensor

_DEFAULT_GRAPH_SEED = 87654321
_SEED_LIMIT = 2**31 - 1


def set_random_seed(seed: int | None) -> None:
    get_default_graph().seed = seed


def get_seed(op_seed: int | None) -> tuple[int, int] | tuple[None, None]:
    """An op's `seed` and `seed2`. Without any seed, its numbers differ between sessions."""
    graph = get_default_graph()
    if graph.seed is None and op_seed is None:
        return None, None
    first = (_DEFAULT_GRAPH_SEED if graph.seed is None else graph.seed) % _SEED_LIMIT
    second = (graph.next_op_seed() if op_seed is None else op_seed) % _SEED_LIMIT
    return (first, second) if first or second else (0, _SEED_LIMIT)  # Two zeros mean unseeded.


def _draw(op_type: str, *inputs: Any, seed: int | None, **options: Any) -> Tensor:
    first, second = get_seed(seed)
    return op(op_type, *inputs, seed=first, seed2=second, **options)


def _extents(shape: Any) -> Any:
    return shape if isinstance(shape, Tensor) or len(shape) else math.range(0)


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    dtype = dtypes.as_dtype(dtype)
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as scope:
        if not dtype.is_integer:
            unit = _draw("RandomUniform", _extents(shape), seed=seed, dtype=dtype)
            return math.add(unit * ((1 if maxval is None else maxval) - minval), minval, scope)
        if maxval is None:
            raise ValueError(f"Random {dtype.name} values need a maxval")
        bounds = _extents(shape), minval, maxval
        return _draw("RandomUniformInt", *bounds, seed=seed, Tout=dtype, name=scope)


def _bell_curve(op_type: str, default_name: str) -> Builder:
    def build(
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        seed: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        with name_scope(name, default_name, [shape, mean, stddev]) as scope:
            unit = _draw(op_type, _extents(shape), seed=seed, dtype=dtype)
            return math.add(unit * stddev, mean, scope)

    return build


normal = _bell_curve("RandomStandardNormal", "random_normal")
truncated_normal = _bell_curve("TruncatedNormal", "truncated_normal")


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    return _draw("RandomShuffle", value, seed=seed, name=name)
