"""Maps a model over the rows of Dask arrays."""

from __future__ import annotations

import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusess.model.rows import row_outputs
from gpusess.primitives import Array

try:
    import dask
    import dask.array
except ImportError as error:
    raise ImportError("Model.map needs Dask: pip install 'dask[array,distributed]'") from error

if TYPE_CHECKING:
    from gpusess.model.model import Model

_MODELS_KEPT_PER_PROCESS = 4
_loaded: OrderedDict[str, Model] = OrderedDict()
_loading = threading.Lock()


def map_rows(model: Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Blocks follow the first Dask array's rows, and are whole along the other axes."""
    split = {key: x for key, x in inputs.items() if isinstance(x, dask.array.Array) and x.ndim}
    whole = {key: x for key, x in inputs.items() if key not in split}
    if not split:
        raise TypeError("Model.map needs at least one input that is a Dask array")
    first = next(iter(split.values()))
    if np.isnan(first.shape[0]):
        raise ValueError("The number of rows is unknown; call compute_chunk_sizes() on the array")
    if len(lengths := {len(x) for x in split.values()}) > 1:
        raise ValueError(f"The Dask arrays must have the same length, not {sorted(lengths)}")
    rows = tuple(count for count in first.chunks[0] if count) or (0,)
    blocks = {
        key: x.rechunk((rows, *[-1] * (x.ndim - 1))).to_delayed().ravel()
        for key, x in split.items()
    }
    # One row, run here, gives the dtypes and shapes, and shows a mistake before the job starts.
    (one_row,) = dask.compute({key: x[:1] for key, x in split.items()} | whole)
    examples = row_outputs(model, one_row, min(len(first), 1))

    # The bytes are a task of their own and not scattered data, so that they reach each worker
    # once, and so that losing the workers that hold them does not lose them.
    pickled = pickle.dumps(model)
    token = f"gpusess-model-{dask.base.tokenize(pickled)}"
    payload = dask.delayed(pickled, name=token, traverse=False)
    shared, job = dask.delayed(whole), uuid.uuid4().hex
    results = [
        dask.delayed(_run_block)(
            token,
            payload,
            {key: parts[index] for key, parts in blocks.items()},
            shared,
            {name: example.shape[1:] for name, example in examples.items()},
            dask_key_name=(f"gpusess-run-{job}", index),
        )
        for index in range(len(rows))
    ]
    return {
        name: dask.array.concatenate(
            [
                dask.array.from_delayed(result[name], (count, *example.shape[1:]), example.dtype)
                for result, count in zip(results, rows, strict=True)
            ]
        )
        for name, example in examples.items()
    }


def _run_block(
    token: str,
    pickled: bytes,
    block: dict[str, Array],
    whole: dict[str, Any],
    row_shapes: dict[str, tuple[int, ...]],
) -> dict[str, Array]:
    with _loading:
        if token not in _loaded:
            _loaded[token] = pickle.loads(pickled)
            if len(_loaded) > _MODELS_KEPT_PER_PROCESS:
                _loaded.popitem(last=False)
        _loaded.move_to_end(token)
        model = _loaded[token]
    outputs = row_outputs(model, block | whole, len(next(iter(block.values()))))
    for name, array in outputs.items():
        if array.shape[1:] != row_shapes[name]:
            raise ValueError(
                f"The rows of the output {name!r} have shape {array.shape[1:]} in one block "
                f"and {row_shapes[name]} in another"
            )
    return outputs
