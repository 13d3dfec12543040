"""`tensor[...]`, as one StridedSlice."""

from __future__ import annotations

import numbers
from typing import Any

from gpusess import dtypes
from gpusess.graph.builders.math import cast
from gpusess.graph.building import name_scope, op, tensors_in
from gpusess.graph.operation import Tensor
from gpusess.graph.operators import Operators

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def subscript(tensor: Any, key: Any) -> Tensor:
    masks = dict.fromkeys(_MASKS, 0)
    rows: list[tuple[Any, Any, Any]] = []  # Begin, end and stride.
    with name_scope(None, "strided_slice", [tensor]) as scope:
        for position, item in enumerate(key if isinstance(key, tuple) else (key,)):
            bit = 1 << position
            if item is Ellipsis or item is None:
                masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
                rows.append((0, 0, 1))
            elif isinstance(item, slice):
                masks["begin_mask"] |= bit * (item.start is None)
                masks["end_mask"] |= bit * (item.stop is None)
                rows.append((_index(item.start, 0), _index(item.stop, 0), _index(item.step, 1)))
            else:
                masks["shrink_axis_mask"] |= bit
                index = _index(item, 0)
                rows.append((index, index + 1, 1))
        is_wide = any(x.dtype.base_dtype is dtypes.int64 for x in tensors_in(rows))
        dtype = dtypes.int64 if is_wide else dtypes.int32
        columns = [
            [cast(row[i], dtype) if isinstance(row[i], Operators) else row[i] for row in rows]
            for i in range(3)
        ]
        return op("StridedSlice", tensor, *columns, Index=dtype, name=scope, **masks)


def _index(item: Any, default: int) -> Any:
    if item is None:
        return default
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    dtype = getattr(item, "dtype", None)
    if isinstance(item, Operators) and dtypes.as_dtype(dtype).is_integer and not item.shape.rank:
        return item
    raise TypeError(f"Indices are integers, slices, ..., None or scalar tensors, not {item!r}")
