"""Convolutions and their gradients through cuDNN's graph API."""

from __future__ import annotations

import ctypes
import functools
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from gpusess.primitives import Shape, Window
from gpusess_gpu import cudnn_api as api
from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.libraries import Convolution, Prepared
from gpusess_gpu.cudnn_api import Attribute, Descriptor, Kind
from gpusess_gpu.native import Library, LibraryError

_logger = logging.getLogger("gpusess")

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 9}  # cudnnDataType_t
_ADD, _RELU = 0, 100  # cudnnPointwiseMode_t
_CROSS_CORRELATION = _PROPAGATE_NAN = 1
_HEURISTICS_A = 3
# Of cudnnBackendNumericalNote_t. Those in the set lose precision, or differ from run to run.
_TENSOR_CORES, _MOST_NOTES = 0, 32
_DOWN_CONVERTS, _REDUCED_PRECISION, _FFT, _NONDETERMINISTIC = 1, 2, 3, 4
_INEXACT = frozenset({_DOWN_CONVERTS, _REDUCED_PRECISION, _FFT, _NONDETERMINISTIC})

_MOST_ENGINES = 128
_MOST_WORKSPACE_BYTES = 1 << 30
_ALIGNMENT = 16

# For each result, the operation and the first of its attributes, which run on in one order.
_OPERATIONS = {
    "y": (Kind.FORWARD, 700),
    "x": (Kind.BACKWARD_DATA, 706),
    "filters": (Kind.BACKWARD_FILTER, 712),
}
_OPERANDS = {"y": ("x", "filters"), "x": ("y", "filters"), "filters": ("x", "y")}


class Cudnn:
    """Belongs to the device that is current when it is made. One thread may enqueue at a time.

    Given cuDNN's JSON description of a device, it needs no GPU, and can plan but not run.
    """

    def __init__(self, library: Library, allows_tf32: bool, description: bytes = b"") -> None:
        self._library = library
        self._allows_tf32 = allows_tf32
        self._plans: dict[Convolution, Descriptor | None] = {}
        self._handle = ctypes.c_void_p()
        self._where: dict[Kind, dict[Attribute, Any]]
        if description:
            device = Descriptor(library, Kind.DEVICE_PROPERTIES, {api.DEVICE_JSON: description})
            self._where = {
                Kind.HEURISTICS: {api.HEURISTICS_DEVICE: device},
                Kind.PLAN: {api.PLAN_DEVICE: device},
            }
        else:
            library.call("cudnnCreate", ctypes.byref(self._handle))
            library.destroy_with(self, "cudnnDestroy", self._handle)
            self._where = {
                Kind.GRAPH: {api.GRAPH_HANDLE: self._handle},
                Kind.PLAN: {api.PLAN_HANDLE: self._handle},
            }

    def _shuns_tensor_cores(self, problem: Convolution) -> bool:
        return problem.dtype.name == "float32" and not self._allows_tf32

    def is_suited_to(self, problem: Convolution) -> bool:
        """A 1 by 1 convolution is a matrix product as it lies. Without tensor cores, cuDNN has no
        tuned engine for it, or one that transposes all the tensors, so it is left to cuBLAS."""
        if max(problem.window.sizes) == 1 and self._shuns_tensor_cores(problem):
            return False
        padding = [width for ends in problem.window.padding for width in ends]
        return problem.dtype.name in _DATA_TYPES and len(problem.x) <= 5 and min(padding) >= 0

    def prepare(self, problem: Convolution) -> Prepared | None:
        if problem not in self._plans:
            try:
                self._plans[problem] = self._plan(problem) if self.is_suited_to(problem) else None
            except LibraryError as error:
                _logger.info("cuDNN has no plan for %s: %s", problem, error)
                self._plans[problem] = None
        plan = self._plans[problem]
        if plan is None:
            return None
        return Prepared(functools.partial(self._enqueue, plan), _workspace_bytes(plan))

    def _make(self, kind: Kind, attributes: dict[Attribute, Any]) -> Descriptor:
        return Descriptor(self._library, kind, self._where.get(kind, {}) | attributes)

    def _plan(self, problem: Convolution) -> Descriptor | None:
        """The first acceptable engine that the heuristics offer. Nothing is timed, so every
        process chooses the same one and gets the same bits."""
        operations = _Operations(self._library, _at_least_2d(problem)).all()
        graph = self._make(Kind.GRAPH, {api.GRAPH_OPERATIONS: operations})
        for config in self._acceptable_configs(graph, problem):
            try:
                plan = self._make(Kind.PLAN, {api.PLAN_CONFIG: config})
            except LibraryError:  # The heuristics also offer engines that then refuse.
                continue
            if _workspace_bytes(plan) <= _MOST_WORKSPACE_BYTES:
                return plan
        return None

    def _acceptable_configs(self, graph: Descriptor, problem: Convolution) -> Iterator[Descriptor]:
        refused = _INEXACT | {_TENSOR_CORES} if self._shuns_tensor_cores(problem) else _INEXACT
        heuristics = self._make(
            Kind.HEURISTICS, {api.HEURISTICS_GRAPH: graph, api.HEURISTICS_METHOD: _HEURISTICS_A}
        )
        offered = heuristics.descriptors(api.HEURISTICS_RESULTS, Kind.ENGINE_CONFIG, _MOST_ENGINES)
        for config in offered:
            (engine,) = config.descriptors(api.CONFIG_ENGINE, Kind.ENGINE, 1)
            if refused.isdisjoint(engine.numbers(api.ENGINE_NOTES, _MOST_NOTES)):
                yield config

    def _enqueue(self, plan: Descriptor, stream: Any, addresses: Sequence[int]) -> None:
        *tensors, workspace = addresses
        pack = self._make(
            Kind.VARIANT_PACK,
            {
                api.PACK_IDS: range(1, len(tensors) + 1),
                api.PACK_ADDRESSES: tensors,
                api.PACK_WORKSPACE: workspace,
            },
        )
        self._library.call("cudnnSetStream", self._handle, ctypes.c_void_p(stream.ptr))
        self._stream = stream  # It must live for as long as the handle points to it.
        self._library.call("cudnnBackendExecute", self._handle, plan, pack)


def _workspace_bytes(plan: Descriptor) -> int:
    return plan.numbers(api.PLAN_WORKSPACE_BYTES, 1)[0]


def _at_least_2d(problem: Convolution) -> Convolution:
    if len(problem.x) > 3:
        return problem
    x, filters, y = ((shape[0], 1, *shape[1:]) for shape in (problem.x, problem.filters, problem.y))
    sizes, strides, dilations, padding = problem.window
    window = Window((1, *sizes), (1, *strides), (1, *dilations), ((0, 0), *padding))
    return problem._replace(x=x, filters=filters, y=y, window=window)


class _Operations:
    """Describes a problem. Tensors in memory are numbered from 1, in the order of the addresses."""

    def __init__(self, library: Library, problem: Convolution) -> None:
        self._describe = functools.partial(Descriptor, library)
        self._problem = problem
        self._precision = _DATA_TYPES[widened(problem.dtype).name]
        self._ids = itertools.count(1)
        self._virtual_ids = itertools.count(100)

    def all(self) -> list[Descriptor]:
        problem = self._problem
        tensors = {name: self._tensor(getattr(problem, name)) for name in _OPERANDS[problem.result]}
        epilogue: list[tuple[int, Descriptor | None]] = []
        if problem.adds_residual:
            epilogue.append((_ADD, self._tensor(problem.y)))
        if problem.adds_bias:
            epilogue.append((_ADD, self._tensor((*[1] * (len(problem.y) - 1), problem.y[-1]))))
        if problem.rectifies:
            epilogue.append((_RELU, None))
        shape = getattr(problem, problem.result)
        results = [*(self._tensor(shape, is_virtual=True) for _ in epilogue), self._tensor(shape)]
        operations = [self._convolution(tensors | {problem.result: results[0]})]
        for (function, other), ends in zip(epilogue, itertools.pairwise(results), strict=True):
            operations.append(self._pointwise(function, other, *ends))
        return operations

    def _tensor(self, shape: Shape, is_virtual: bool = False) -> Descriptor:
        """cuDNN lists the channels second, wherever they lie in memory."""
        order = (0, len(shape) - 1, *range(1, len(shape) - 1))
        stored_type = _DATA_TYPES[self._problem.dtype.name]
        attributes = {
            api.TENSOR_ID: next(self._virtual_ids if is_virtual else self._ids),
            api.TENSOR_DATA_TYPE: self._precision if is_virtual else stored_type,
            api.TENSOR_SHAPE: [shape[axis] for axis in order],
            api.TENSOR_STRIDES: [math.prod(shape[axis + 1 :]) for axis in order],
            api.TENSOR_ALIGNMENT: _ALIGNMENT,
            api.TENSOR_IS_VIRTUAL: is_virtual,
        }
        return self._describe(Kind.TENSOR, attributes)

    def _convolution(self, tensors: dict[str, Descriptor]) -> Descriptor:
        window = self._problem.window
        before, after = zip(*window.padding, strict=True)
        geometry = {
            api.CONVOLUTION_PRECISION: self._precision,
            api.CONVOLUTION_FLIPPING: _CROSS_CORRELATION,
            api.CONVOLUTION_RANK: len(window.sizes),
            api.CONVOLUTION_PADDING_BEFORE: before,
            api.CONVOLUTION_PADDING_AFTER: after,
            api.CONVOLUTION_DILATIONS: window.dilations,
            api.CONVOLUTION_STRIDES: window.strides,
        }
        scalar = api.DOUBLE if self._problem.dtype.name == "float64" else api.FLOAT
        kind, first = _OPERATIONS[self._problem.result]
        return self._describe(
            kind,
            {
                Attribute(first, scalar): 1,
                Attribute(first + 1, scalar): 0,
                Attribute(first + 2, api.DESCRIPTOR): self._describe(Kind.CONVOLUTION, geometry),
                Attribute(first + 3, api.DESCRIPTOR): tensors["filters"],
                Attribute(first + 4, api.DESCRIPTOR): tensors["x"],
                Attribute(first + 5, api.DESCRIPTOR): tensors["y"],
            },
        )

    def _pointwise(
        self, function: int, other: Descriptor | None, x: Descriptor, result: Descriptor
    ) -> Descriptor:
        how = {api.POINTWISE_FUNCTION: function, api.POINTWISE_PRECISION: self._precision}
        if function == _RELU:
            how[api.POINTWISE_NAN] = _PROPAGATE_NAN
        attributes = {
            api.OPERATION_POINTWISE: self._describe(Kind.POINTWISE, how),
            api.OPERATION_FIRST: x,
            api.OPERATION_RESULT: result,
        }
        if other is not None:
            attributes[api.OPERATION_SECOND] = other
        return self._describe(Kind.POINTWISE_OPERATION, attributes)
