"""Rewrites primitives into those that `lowering` has loops for."""

from __future__ import annotations

import math

import numpy as np

from gpusess import primitives as p
from gpusess.compiler import winograd
from gpusess.compiler.fusion import is_fusible
from gpusess.compiler.simplify import uniform_constant
from gpusess.primitives.convolution import CONV, CONV_FILTER_GRADIENT, CONV_TRANSPOSE, POOL
from gpusess.primitives.elementwise import CAST
from gpusess.primitives.fourier import FOURIER
from gpusess.primitives.indexing import SCATTER
from gpusess.primitives.movement import CONCAT
from gpusess.primitives.reduction import ARGSORT, COMBINING_PRIMITIVE, CONTRACT, SCAN
from gpusess.primitives.value import Primitive, Value
from gpusess_gpu.codegen import fourier, linalg
from gpusess_gpu.codegen.expressions import can_render, has_c_type, is_short_float
from gpusess_gpu.codegen.libraries import Libraries, convolution_of, is_worth_a_library

# A scan this short sums each prefix on its own.
_SHORT_SCAN = 16

# Winograd's method takes three more passes over memory, and weights four times the size.
_LEAST_WINOGRAD_PRODUCTS = 1 << 30
_LEAST_WINOGRAD_PIXELS = 1024
_LEAST_WINOGRAD_CHANNELS = 64

MERGE_RUNS = Primitive("merge_runs", lambda keys, order, *, run: (order.shape, order.dtype))
APPLY_UPDATES = Primitive("apply_updates", lambda x, *_, combiner: (x.shape, x.dtype))

CONVOLUTIONS = (CONV, CONV_TRANSPOSE, CONV_FILTER_GRADIENT)
_CALLS = (*CONVOLUTIONS, CONTRACT, POOL, SCAN, MERGE_RUNS, APPLY_UPDATES, winograd.TILE_TRANSFORM)


def generates(value: Value) -> bool:
    if not _has_c_types(value):
        return False
    if value.primitive.is_elementwise:
        return can_render(value.primitive.name, value.inputs[-1].dtype)
    return is_fusible(value) or value.primitive in _CALLS


def _has_c_types(value: Value) -> bool:
    return all(has_c_type(x.dtype) for x in (value, *value.inputs))


def rewrite(value: Value, libraries: Libraries) -> Value | None:
    primitive = value.primitive
    if not _has_c_types(value):
        return None
    if primitive is CONV:
        return _with_padding_in_window(value)
    if primitive is POOL:
        return value
    if primitive in (CONV_TRANSPOSE, CONV_FILTER_GRADIENT):
        return value if _has_plan(value, libraries) else None
    if primitive is CAST:
        return _on_tensor_cores(value, libraries)
    if primitive is SCAN and value.shape[value.params["axis"]] > _SHORT_SCAN:
        return _scan_by_blocks(*value.inputs, **value.params)
    if primitive is ARGSORT and value.inputs[0].dtype.kind != "c":
        return _merge_sort(*value.inputs)
    if primitive is SCATTER:
        x, indices, updates = value.inputs
        order = p.argsort(indices)
        return APPLY_UPDATES(x, p.take(indices, order), order, updates, **value.params)
    if primitive is FOURIER:
        return fourier.transform(*value.inputs, **value.params)
    return linalg.unrolled(value)


def fast_form(value: Value, libraries: Libraries) -> tuple[Value, Value] | None:
    if not winograd.applies_to(value) or libraries.uses_tensor_cores(value.dtype):
        return None
    (x, filters), pixels = value.inputs, math.prod(value.shape[:-1])
    is_large = (
        pixels >= _LEAST_WINOGRAD_PIXELS and pixels * filters.size >= _LEAST_WINOGRAD_PRODUCTS
    )
    if not is_large or min(filters.shape[-2:]) < _LEAST_WINOGRAD_CHANNELS:
        return None
    return winograd.convolve(x, filters, value.params["window"], side=4)


def _with_padding_in_window(conv: Value) -> Value:
    """Zeros that were joined to a spatial axis need not be stored: the window can skip them."""
    (x, filters), window = conv.inputs, conv.params["window"]
    if x.primitive is not CONCAT or not 0 < (axis := x.params["axis"]) < x.ndim - 1:
        return conv
    kept = [i for i, piece in enumerate(x.inputs) if uniform_constant(piece) != 0]
    if len(kept) != 1:
        return conv
    lengths, (place,), padding = [y.shape[axis] for y in x.inputs], kept, list(window.padding)
    before, after = padding[axis - 1]
    padding[axis - 1] = before + sum(lengths[:place]), after + sum(lengths[place + 1 :])
    return CONV(x.inputs[place], filters, window=window._replace(padding=tuple(padding)))


def _has_plan(value: Value, libraries: Libraries) -> bool:
    shapes = [x.shape for x in value.inputs]
    problem = convolution_of(value.primitive, value.params, shapes, value.shape, value.dtype)
    return is_worth_a_library(problem.products) and libraries.convolution(problem) is not None


def _on_tensor_cores(narrowed: Value, libraries: Libraries) -> Value | None:
    """A product of 16-bit floats without the casts around it. It is still summed in float32."""
    (wide,) = narrowed.inputs
    if not is_short_float(narrowed.dtype) or wide.primitive not in (CONTRACT, *CONVOLUTIONS):
        return None
    if not all(x.primitive is CAST and x.inputs[0].dtype == narrowed.dtype for x in wide.inputs):
        return None
    narrow = wide.primitive(*(x.inputs[0] for x in wide.inputs), **wide.params)
    needs_plan = wide.primitive in (CONV_TRANSPOSE, CONV_FILTER_GRADIENT)
    return None if needs_plan and not _has_plan(narrow, libraries) else narrow


def _scan_by_blocks(x: Value, *, combiner: p.Combiner, axis: int) -> Value:
    """Scan short blocks, scan their totals, and combine each block with the total before it."""
    identity = p.identity_of(combiner, x.dtype)
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    untouched = [(0, 0)] * axis
    padded = p.pad(x, [*untouched, (0, -size % _SHORT_SCAN)], identity)
    blocks = p.reshape(padded, (*before, -1, _SHORT_SCAN, *after))
    within = SCAN(blocks, combiner=combiner, axis=axis + 1)
    totals = SCAN(p.index_axis(within, axis + 1, slice(-1, None)), combiner=combiner, axis=axis)
    carried = p.pad(totals, [*untouched, (1, -1)], identity)
    whole = getattr(p, COMBINING_PRIMITIVE[combiner])(carried, within)
    return p.index_axis(p.reshape(whole, padded.shape), axis, slice(size))


def _merge_sort(keys: Value) -> Value:
    size = keys.shape[-1]
    order = p.broadcast_to(p.iota(size, np.int32), keys.shape)
    for level in range((size - 1).bit_length()):
        order = MERGE_RUNS(keys, order, run=1 << level)
    return order
