"""As `tf.raw_ops`: a function for each op that gpusess runs, made from the op's signature."""

from __future__ import annotations

import collections
import functools
import keyword
from collections.abc import Callable
from typing import Any

from gpusess.formats.op_defs import OpSignature, find_signature
from gpusess.graph.building import operation
from gpusess.graph.operation import Operation
from gpusess.ops.registry import lowerings
from gpusess.runtime.functional import EXPANSIONS
from gpusess.runtime.nodes import STRUCTURAL_OPS

# Where the Python function calls an argument otherwise than the op does.
_PYTHON_NAMES = {"reduction_indices": "axis", "split_dim": "axis", "squeeze_dims": "axis"}
_PYTHON_NAMES_BY_OP = {
    "ExpandDims": {"dim": "axis"},
    "Select": {"t": "x", "e": "y"},
    "Where": {"input": "condition"},
}


def __dir__() -> list[str]:
    supported = {*lowerings(), *STRUCTURAL_OPS, *EXPANSIONS}
    return sorted(name for name in supported if name[0] != "_" and find_signature(name))


def __getattr__(name: str) -> Callable[..., Any]:
    signature = None if name.startswith("_") else find_signature(name)
    if signature is None or not (
        name in lowerings() or name in STRUCTURAL_OPS or name in EXPANSIONS
    ):
        raise AttributeError(f"gpusess does not support an op named {name!r}")
    return _function(signature)


@functools.cache
def _function(signature: OpSignature) -> Callable[..., Any]:
    renamed = _PYTHON_NAMES | _PYTHON_NAMES_BY_OP.get(signature.name, {})
    inputs = [formal.name for formal in signature.inputs]
    parameters = {
        f"{key}_" if keyword.iskeyword(key) else renamed.get(key, key): key
        for key in [*inputs, *signature.attr_types]
    }

    def build(*, name: str | None = None, **arguments: Any) -> Any:
        given = {parameters.get(key, key): value for key, value in arguments.items()}
        if missing := [
            key for key, own in parameters.items() if own in inputs and own not in given
        ]:
            raise TypeError(f"{signature.name} needs the inputs {', '.join(missing)}")
        tensors = [given.pop(key) for key in inputs]
        return _results(operation(signature.name, *tensors, name=name, **given), signature)

    build.__name__ = build.__qualname__ = signature.name
    build.__doc__ = f"Takes, by keyword: {', '.join([*parameters, 'name'])}."
    return build


def _results(added: Operation, signature: OpSignature) -> Any:
    """The operation if it has no output, its one output, or a named tuple of them."""
    results: list[Any] = []
    start = 0
    for formal in signature.outputs:
        end = start + signature.count(added.node_def.attr, formal)
        results.append(added.outputs[start:end] if formal.is_list else added.outputs[start])
        start = end
    if len(results) <= 1:
        return results[0] if results else added
    return _result_type(signature)(*results)


@functools.cache
def _result_type(signature: OpSignature) -> Any:
    return collections.namedtuple(signature.name, [x.name for x in signature.outputs], rename=True)
