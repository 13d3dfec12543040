"""The table of ops, and the way from a node to the Python function that runs it.

    @op("BiasAdd")
    def bias_add(value: Value, bias: Value, *, data_format: str) -> Value: ...

Positional parameters are the op's inputs; one that stands for several tensors is a list. The result
is the output, or a tuple of them, in which a list stands for its items.

Keyword-only parameters are attributes, by name. One that the op type lacks takes the parameter's
default, so one function can serve several versions of an op. A string attribute comes as `str` and
a type as a NumPy dtype, unless the annotation says `bytes` or `DType`. The name `node` is special,
and gives the NodeContext.

`@op` functions take and give Values, handles (`resources.Resource`) and `resources.Composite`s.
`@host_op` functions take NumPy arrays in place of Values, and never write to them. They are for
strings, tables and results whose shape depends on the data. Each cuts the compiled program in two.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from gpusess import ops
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.formats import attrs as attr_values
from gpusess.formats.op_defs import OpSignature
from gpusess.formats.schema import Message
from gpusess.ops.resources import ResourceManager


@dataclass(frozen=True)
class NodeContext:
    """The node that an op function is running for. `name` is unique within the session."""

    name: str
    type: str
    output_dtypes: Sequence[DType]
    resources: ResourceManager


class Bound(NamedTuple):
    """A function with a node's attributes. Calling it leads from flat inputs to flat outputs."""

    function: Callable[..., Any]
    keywords: dict[str, Any]
    groups: list[int | slice]  # The inputs for each parameter, if any parameter takes a list.

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        function, keywords, groups = self
        arguments = [inputs[group] for group in groups] if groups else inputs
        return flat_outputs(function(*arguments, **keywords))


@dataclass(frozen=True)
class Lowering:
    """How an op type runs.

    on_host:   The function takes NumPy arrays.
    anywhere:  It computes nothing from its inputs' contents, so they need not be copied to it.
    stateful:  A host op that must run even if its inputs are constants. An op that TensorFlow calls
               stateful, or that takes a handle, does so anyway.
    uses_blas: A host op that has to be kept within the session's threads, which takes time.
    """

    function: Callable[..., Any]
    on_host: bool = False
    anywhere: bool = False
    stateful: bool = False
    uses_blas: bool = False

    @functools.cached_property
    def _keywords(self) -> dict[str, str]:
        """Each keyword-only parameter, with its annotation as text."""
        if not isinstance(self.function, FunctionType):  # One of NumPy's own.
            return {}
        code = self.function.__code__
        names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        return {name: str(self.function.__annotations__.get(name, "")) for name in names}

    def bind(
        self, signature: OpSignature | None, attrs: Mapping[str, Message], node: NodeContext
    ) -> Bound:
        keywords: dict[str, Any] = {}
        for name, annotation in self._keywords.items():
            if name == "node":
                keywords[name] = node
            elif signature and name in signature.attr_types:
                try:
                    decoded = attr_values.decode(signature.attr(attrs, name))
                except (ValueError, TypeError) as error:
                    raise InvalidArgumentError.of(str(error)) from None
                keywords[name] = _as_annotated(decoded, annotation)
        groups: list[int | slice] = []
        if signature and any(argument.is_list for argument in signature.inputs):
            start = 0
            for argument in signature.inputs:
                end = start + signature.count(attrs, argument)
                groups.append(slice(start, end) if argument.is_list else start)
                start = end
        return Bound(self.function, keywords, groups)


def _as_annotated(attr: Any, annotation: str) -> Any:
    if isinstance(attr, list):
        return [_as_annotated(item, annotation) for item in attr]
    if isinstance(attr, bytes) and "bytes" not in annotation:
        return attr.decode(errors="replace")
    if isinstance(attr, DType) and "DType" not in annotation:
        return attr.storage
    return attr


def flat_outputs(result: Any) -> list[Any]:
    if not isinstance(result, (tuple, list)):
        return [] if result is None else [result]
    outputs: list[Any] = []
    for part in result:
        outputs += part if isinstance(part, list) else [part]
    return outputs


_LOWERINGS: dict[str, Lowering] = {}
_COMMON_FAMILIES = ("plumbing", "math", "array", "nn", "state", "containers")


def _registrar[Function: Callable[..., Any]](
    op_types: Sequence[str], **options: bool
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op_type in op_types:
            if op_type in _LOWERINGS:
                raise ValueError(f"The op {op_type} is registered already")
            _LOWERINGS[op_type] = Lowering(function, **options)
        return function

    return register


def op[Function: Callable[..., Any]](
    *op_types: str, anywhere: bool = False
) -> Callable[[Function], Function]:
    """Register a function over Values."""
    return _registrar(op_types, anywhere=anywhere)


def host_op[Function: Callable[..., Any]](
    *op_types: str, stateful: bool = False, uses_blas: bool = False
) -> Callable[[Function], Function]:
    """Register a function over NumPy arrays."""
    return _registrar(op_types, on_host=True, stateful=stateful, uses_blas=uses_blas)


@functools.cache
def lowerings() -> Mapping[str, Lowering]:
    """Every op that has a function. The runtime itself runs `runtime.nodes.STRUCTURAL_OPS`."""
    _import_all_of(ops.__name__)
    return _LOWERINGS


def find_lowering(op_type: str) -> Lowering | None:
    """Most models need only the common families, and start sooner without the others."""
    for family in _COMMON_FAMILIES:
        if op_type not in _LOWERINGS:
            _import_all_of(f"{ops.__name__}.{family}")
    return _LOWERINGS.get(op_type) or lowerings().get(op_type)


@functools.cache
def _import_all_of(name: str) -> None:
    for module in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        _import_all_of(f"{name}.{module.name}")
