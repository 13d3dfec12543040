"""Ragged tensors as variants, which is how `tf.map_fn` takes them apart and puts them together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require
from gpusess.ops.containers.items import Variants
from gpusess.ops.registry import host_op
from gpusess.ops.resources import Composite
from gpusess.primitives import Array, Dtype


@dataclass(frozen=True, eq=False)
class Ragged(Composite):
    """Only host ops look inside, so it holds arrays. The outermost splits come first."""

    splits: Sequence[Array]
    values: Array

    def map(self, convert: Callable[[Any], Any]) -> Ragged:
        return self

    @property
    def row_count(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def row(self, index: int) -> Ragged:
        if not self.splits:
            return Ragged([], self.values[index, ...])
        start, end = self.splits[0][index : index + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return Ragged(inner, self.values[start:end])


@host_op("RaggedTensorToVariant")
def to_variant(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Composite:
    whole = Ragged(nested_splits, values)
    if not batched_input:
        return whole
    require(values.ndim, "a batch's values must be at least a vector")
    require(all(x.ndim == 1 and x.size for x in nested_splits), "splits must be vectors")
    counts = [len(x) - 1 for x in nested_splits[1:]] + [len(values)]
    for splits, count in zip(nested_splits, counts, strict=False):
        require(
            splits[0] == 0 and splits[-1] <= count and np.all(splits[:-1] <= splits[1:]),
            f"splits must rise from 0 to at most {count}",
        )
    return Variants(tuple(map(whole.row, range(whole.row_count))))


def _as_ragged(variant: Any, rank: int, value_dtype: Dtype) -> Ragged:
    if not isinstance(variant, Ragged):
        raise InvalidArgumentError.of(f"a {type(variant).__name__} is not a ragged tensor")
    require(len(variant.splits) == rank, f"the ragged rank is {len(variant.splits)}, not {rank}")
    require(variant.values.dtype == value_dtype, f"the values are not of type {value_dtype}")
    return variant


@host_op("RaggedTensorFromVariant")
def from_variant(
    encoded: Any, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: Dtype, Tsplits: Dtype
) -> tuple[list[Array], Array]:
    rank = max(output_ragged_rank - encoded.ndim, 0)
    require(input_ragged_rank in (-1, rank), f"input_ragged_rank must be {rank} here")
    if not isinstance(encoded, Variants):
        whole = _as_ragged(encoded, rank, Tvalues)
        return [splits.astype(Tsplits) for splits in whole.splits], whole.values
    rows = [_as_ragged(variant, rank, Tvalues) for variant in encoded.items]
    if not rows:
        return [np.zeros(1, Tsplits)] * output_ragged_rank, np.zeros(0, Tvalues)
    pieces = [row.values if output_ragged_rank else row.values[np.newaxis] for row in rows]
    require(
        all(x.ndim and x.shape[1:] == pieces[0].shape[1:] for x in pieces),
        "the values of all rows must agree in every axis but the first",
    )
    lengths = [[row.row_count for row in rows]] if output_ragged_rank else []
    lengths += [[n for row in rows for n in np.diff(row.splits[axis])] for axis in range(rank)]
    splits = [np.array([0, *itertools.accumulate(level)], Tsplits) for level in lengths]
    return splits, np.concatenate(pieces)
