"""Parsing tf.train.SequenceExample: a context, which is like an Example, and lists of features."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np

from gpusess.formats.schema import Message
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.ops.text import features
from gpusess.ops.text.arrays import as_sparse, elements, flattened, row_splits
from gpusess.ops.text.features import FeatureMap, Outputs, Row, as_keys, paired
from gpusess.primitives import Array, Dtype
from gpusess.tensor_shape import TensorShape


class _Batch:
    """Parsed SequenceExamples. One that came as a scalar gives tensors without a batch axis."""

    def __init__(self, serialized: Array, names: Array) -> None:
        require(
            names.size in (0, serialized.size), "there must be a name for each example, or none"
        )
        examples = features.parse("SequenceExample", serialized)
        self.is_batch = serialized.ndim == 1
        self.contexts: list[FeatureMap] = [x.context.feature for x in examples]
        self._lists: list[Message] = [x.feature_lists.feature_list for x in examples]

    def context(
        self, sparse: Iterable[tuple[str, Dtype]], dense: Iterable[tuple[str, TensorShape, Array]]
    ) -> Outputs:
        return features.sparse_and_dense(self.contexts, self.is_batch, sparse, dense)

    def _steps(self, key: str, dtype: Dtype) -> tuple[list[list[Row]], list[Row]]:
        """The steps of each example, and those of all in one list."""
        found = [lists[key].feature if key in lists else () for lists in self._lists]
        steps = [features.values_of(listed, key, dtype, ()) for listed in found]
        return steps, steps[0] if len(steps) == 1 else [row for rows in steps for row in rows]

    def lists(
        self,
        sparse: Iterable[tuple[str, Dtype]],
        dense: Iterable[tuple[str, Dtype, TensorShape]],
        may_be_missing: Container[str],
    ) -> tuple[Outputs, list[Array]]:
        """The tensors of the feature lists, and the number of steps in each dense one."""
        outputs, lengths = Outputs([], [], [], []), []
        for key, dtype in sparse:
            outputs.add_sparse(self._sparse(key, dtype))
        for key, dtype, shape in dense:
            require(
                key in may_be_missing or all(key in lists for lists in self._lists),
                f"Feature list '{key}' is required but could not be found.",
            )
            values, counts = self._dense(key, dtype, shape)
            outputs.dense_values.append(values if self.is_batch else values[0])
            lengths.append(counts if self.is_batch else counts.reshape(()))
        return outputs, lengths

    def _sparse(self, key: str, dtype: Dtype) -> tuple[Array, Array, Array]:
        steps, rows = self._steps(key, dtype)
        indices, values, matrix_shape = as_sparse(rows, dtype)
        if not self.is_batch:
            return indices, values, matrix_shape
        # Number the steps within their examples, as the values are numbered within their steps.
        step_indices, _, shape = as_sparse([range(len(x)) for x in steps], np.int64)
        indices = np.concatenate([step_indices.take(indices[:, 0], 0), indices[:, 1:]], 1)
        return indices, values, np.concatenate([shape, matrix_shape[1:]])

    def _dense(self, key: str, dtype: Dtype, shape: TensorShape) -> tuple[Array, Array]:
        require(shape.is_fully_defined(), f"the shape of {key} is {shape}, which is not known")
        dims = [size or 0 for size in shape]
        steps, rows = self._steps(key, dtype)
        features.require_counts(rows, key, math.prod(dims))
        counts = list(map(len, steps))
        longest = max(counts, default=0)
        joined = [[value for row in example for value in row] for example in steps]
        fill = b"" if dtype.kind == "O" else 0
        matrix = features.padded(joined, longest * math.prod(dims), fill, dtype)
        return matrix.reshape(len(steps), longest, *dims), np.array(counts, np.int64)

    def ragged_lists(self, wanted: Iterable[tuple[str, Dtype, Dtype]]) -> Sequence[list[Array]]:
        values, outer_splits, inner_splits = [], [], []
        for key, dtype, splits_dtype in wanted:
            steps, rows = self._steps(key, dtype)
            values.append(flattened(rows, dtype))
            outer_splits.append(row_splits(steps, splits_dtype))
            inner_splits.append(row_splits(rows, splits_dtype))
        return values, outer_splits, inner_splits


@host_op("ParseSequenceExampleV2")
def parse_sequence_example_v2(
    serialized: Array,
    names: Array,
    context_sparse_keys: Array,
    context_dense_keys: Array,
    context_ragged_keys: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    missing_assumed_empty: Array,
    context_defaults: list[Array],
    *,
    context_sparse_types: list[Dtype],
    context_dense_shapes: list[TensorShape],
    context_ragged_value_types: list[Dtype],
    context_ragged_split_types: list[Dtype],
    feature_list_sparse_types: list[Dtype],
    feature_list_dense_types: list[Dtype],
    feature_list_dense_shapes: list[TensorShape],
    feature_list_ragged_value_types: list[Dtype],
    feature_list_ragged_split_types: list[Dtype],
) -> tuple[list[Array], ...]:
    batch = _Batch(serialized, names)
    context = batch.context(
        paired(as_keys(context_sparse_keys), context_sparse_types),
        paired(as_keys(context_dense_keys), context_dense_shapes, context_defaults),
    )
    context_ragged = paired(
        as_keys(context_ragged_keys), context_ragged_value_types, context_ragged_split_types
    )
    flags = paired(as_keys(dense_keys), elements(missing_assumed_empty))
    lists, lengths = batch.lists(
        paired(as_keys(sparse_keys), feature_list_sparse_types),
        paired(as_keys(dense_keys), feature_list_dense_types, feature_list_dense_shapes),
        {key for key, may_be_missing in flags if may_be_missing},
    )
    ragged = paired(
        as_keys(ragged_keys), feature_list_ragged_value_types, feature_list_ragged_split_types
    )
    return (
        *context,
        *features.ragged(batch.contexts, context_ragged),
        *lists,
        lengths,
        *batch.ragged_lists(ragged),
    )


@host_op("ParseSequenceExample")
def parse_sequence_example(
    serialized: Array,
    names: Array,
    context_defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: list[str],
    context_sparse_keys: list[str],
    context_dense_keys: list[str],
    feature_list_sparse_keys: list[str],
    feature_list_dense_keys: list[str],
    context_sparse_types: list[Dtype],
    context_dense_shapes: list[TensorShape],
    feature_list_sparse_types: list[Dtype],
    feature_list_dense_types: list[Dtype],
    feature_list_dense_shapes: list[TensorShape],
) -> tuple[list[Array], ...]:
    require_rank(serialized, 1, "serialized")
    batch = _Batch(serialized, names)
    context = batch.context(
        paired(context_sparse_keys, context_sparse_types),
        paired(context_dense_keys, context_dense_shapes, context_defaults),
    )
    lists, lengths = batch.lists(
        paired(feature_list_sparse_keys, feature_list_sparse_types),
        paired(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes),
        feature_list_dense_missing_assumed_empty,
    )
    return *context, *lists, lengths


@host_op("ParseSingleSequenceExample")
def parse_single_sequence_example(
    serialized: Array,
    missing_assumed_empty: Array,
    context_sparse_keys: list[Array],
    context_dense_keys: list[Array],
    sparse_keys: list[Array],
    dense_keys: list[Array],
    context_defaults: list[Array],
    name: Array,
    *,
    context_sparse_types: list[Dtype],
    context_dense_shapes: list[TensorShape],
    feature_list_sparse_types: list[Dtype],
    feature_list_dense_types: list[Dtype],
    feature_list_dense_shapes: list[TensorShape],
) -> tuple[list[Array], ...]:
    require_rank(serialized, 0, "serialized")
    batch = _Batch(serialized, name)
    context = batch.context(
        paired(as_keys(context_sparse_keys), context_sparse_types),
        paired(as_keys(context_dense_keys), context_dense_shapes, context_defaults),
    )
    lists, _ = batch.lists(
        paired(as_keys(sparse_keys), feature_list_sparse_types),
        paired(as_keys(dense_keys), feature_list_dense_types, feature_list_dense_shapes),
        as_keys(missing_assumed_empty),
    )
    return *context, *lists
