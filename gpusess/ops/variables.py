"""Making, reading and assigning variables."""

from __future__ import annotations

from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.resources import Variable
from gpusess.primitives import Dtype, Value


@op("VarHandleOp", "Variable", "VariableV2", anywhere=True)
def variable(*, node: NodeContext, container: str, shared_name: str, dtype: Dtype) -> Variable:
    name = shared_name or node.name
    return node.resources.find_or_create(container, name, Variable, lambda: Variable(name, dtype))


@op("ReadVariableOp")
def read_variable(resource: Variable) -> Value:
    return effects.read(resource)


@op("AssignVariableOp")
def assign_variable(resource: Variable, value: Value, *, validate_shape: bool) -> None:
    shape = effects.shape_of(resource) if validate_shape else None
    require(
        shape in (None, value.shape),
        f"cannot assign shape {value.shape} to {resource.name!r}, of shape {shape}",
    )
    effects.write(resource, value)
