"""Runs one op's function on stand-ins, to learn the shapes of its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from gpusess.errors import InvalidArgumentError
from gpusess.ops import effects
from gpusess.ops.registry import NodeContext, find_lowering
from gpusess.ops.resources import ResourceManager
from gpusess.primitives.value import NeedsConcrete, Value, depends_on, parameter

if TYPE_CHECKING:
    from gpusess.graph.operation import Operation


class _NoChecks:
    """No op that takes a handle is probed, so a check is the only effect that can come."""

    def defer_check(self, holds: Value) -> None:
        pass


def can_probe(operation: Operation) -> bool:
    """Host ops need arrays, and an op without inputs has all its shapes in its attributes."""
    if not operation.inputs or not operation.outputs or operation.signature is None:
        return False
    takes_ref = any(formal.is_ref for formal in operation.signature.inputs)
    if takes_ref or any(x.dtype.base_dtype.is_handle for x in operation.inputs):
        return False
    lowering = find_lowering(operation.type)
    return lowering is not None and not lowering.on_host


def probe(operation: Operation, inputs: Sequence[Any]) -> list[Any] | None:
    """The outputs, or None if only a run can tell. InvalidArgumentError if the shapes are wrong."""
    try:
        return _call(operation, inputs)
    except NeedsConcrete:
        return None
    except InvalidArgumentError:
        pass
    # The fault may lie in the data, which is for a run to report. So hide all the contents that
    # the op does not ask for.
    stand_ins = [parameter(x.shape, x.dtype) if type(x) is Value else x for x in inputs]
    hidden = {x: i for i, x in enumerate(stand_ins) if type(x) is Value and inputs[i].is_constant}
    while True:
        try:
            return _call(operation, stand_ins)
        except NeedsConcrete as need:
            wanted = depends_on([need.value], hidden)
            if not wanted:
                return None
            for index in map(hidden.pop, wanted):
                stand_ins[index] = inputs[index]


def _call(operation: Operation, inputs: Sequence[Any]) -> list[Any] | None:
    dtypes = [tensor.dtype for tensor in operation.outputs]
    node = NodeContext(operation.name, operation.type, dtypes, ResourceManager())
    lowering = find_lowering(operation.type)
    assert lowering
    token = effects.recorder.set(cast(effects.Recorder, _NoChecks()))
    try:
        return lowering.bind(operation.signature, operation.node_def.attr, node)(inputs)
    except (InvalidArgumentError, NeedsConcrete):
        raise
    except Exception:  # Whatever else is wrong fails only the runs that need this node.
        return None
    finally:
        effects.recorder.reset(token)
