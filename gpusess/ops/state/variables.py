"""Making, reading and assigning variables."""

from __future__ import annotations

from typing import Any

from gpusess import primitives as p
from gpusess.errors import NotFoundError, OutOfRangeError
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, host_op, op
from gpusess.ops.resources import Variable
from gpusess.ops.state import access
from gpusess.ops.state.access import Handle, RunVariable, SessionVariable
from gpusess.primitives import Dtype, Value
from gpusess.tensor_shape import TensorShape

# The shared name by which TensorFlow asks for a new variable each time that the node runs.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


@op("VarHandleOp", "Variable", "VariableV2", anywhere=True)
def variable(
    *, node: NodeContext, container: str, shared_name: str, dtype: Dtype, shape: TensorShape
) -> Handle:
    is_ref = node.type != "VarHandleOp"
    if node.type == "Variable" and shape.rank == 0:  # Its way of saying that the shape is unknown.
        shape = TensorShape(None)
    if shared_name == _ANONYMOUS:
        return RunVariable(node.name, dtype, shape, is_ref)
    name = shared_name or node.name
    key = f"{name} ({'reference' if is_ref else 'resource'} variable)"  # Each kind has its names.
    return node.resources.find_or_create(
        container, key, SessionVariable, lambda: SessionVariable(name, dtype, shape, is_ref)
    )


@op("TemporaryVariable", anywhere=True)
def temporary_variable(
    *, node: NodeContext, var_name: str, dtype: Dtype, shape: TensorShape
) -> RunVariable:
    require(shape.is_fully_defined(), f"the shape must be fully known, got {shape}")
    zeros = p.zeros([size or 0 for size in shape], dtype)
    return RunVariable(var_name or node.name, dtype, shape, True, zeros)


@op("DestroyTemporaryVariable", anywhere=True)
def destroy_temporary_variable(ref: Handle, *, var_name: str) -> Value:
    if not isinstance(ref, RunVariable) or ref.name != var_name or ref.value is None:
        raise NotFoundError.of(f"there is no temporary variable {var_name!r}")
    value, ref.value = ref.value, None
    return value


@host_op("DestroyResourceOp")
def destroy_resource(resource: Any, *, node: NodeContext, ignore_lookup_error: bool) -> None:
    """Compiled programs hold on to a variable, so it is emptied and keeps its place."""
    with node.resources.lock:
        if isinstance(resource, Variable):
            existed = resource.array is not None
            resource.assign(None)
        elif isinstance(resource, RunVariable):
            existed, resource.value = resource.value is not None, None
        else:
            existed = False
            for held in node.resources.containers.values():
                for name in [name for name, found in held.items() if found is resource]:
                    del held[name]
                    existed = True
    if not existed and not ignore_lookup_error:
        raise NotFoundError.of("the resource to destroy does not exist")


@op("ReadVariableOp")
def read_variable(resource: Handle, *, dtype: Dtype) -> Value:
    access.require_dtype(resource, dtype)
    return access.read(resource)


@op("_ReadVariablesOp")
def read_variables(resources: list[Handle], *, dtypes: list[Dtype]) -> list[Value]:
    require(len(resources) == len(dtypes), "there must be one dtype for each variable")
    return [read_variable(x, dtype=dtype) for x, dtype in zip(resources, dtypes, strict=True)]


@op("DisableCopyOnRead", anywhere=True)
def disable_copy_on_read(resource: Handle) -> None:
    """Reads never copy here."""


@op("IsVariableInitialized", "VarIsInitializedOp", anywhere=True)
def is_initialized(handle: Handle) -> Value:
    return p.constant(access.shape_of(handle) is not None)


@op("VariableShape", anywhere=True)
def variable_shape(resource: Handle, *, out_type: Dtype) -> Value:
    shape = access.shape_of(resource)
    return p.constant(access.look_up(resource).shape if shape is None else shape, out_type)


@op("Assign", "AssignVariableOp")
def assign(
    handle: Handle, value: Value, *, node: NodeContext, validate_shape: bool
) -> Handle | None:
    require(isinstance(value, Value), "a variable cannot hold a handle")
    if validate_shape:
        present = access.shape_of(handle)
        expected = TensorShape(present)
        if present is None and handle.is_ref:
            expected = handle.declared_shape
        require(
            expected.is_compatible_with(value.shape),
            f"cannot assign a value of shape {list(value.shape)} "
            f"to the variable {handle.name!r} of shape {expected}",
        )
    access.write(handle, value)
    return access.result(handle, node)


@op("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp")
def assign_add(handle: Handle, value: Value, *, node: NodeContext) -> Handle | None:
    present = access.look_up(handle)
    require(
        present.shape == value.shape,
        f"cannot update the variable {handle.name!r} of shape {list(present.shape)} "
        f"by a value of shape {list(value.shape)}",
    )
    access.write(handle, present + value if "Add" in node.type else present - value)
    return access.result(handle, node)


@op("CountUpTo", "ResourceCountUpTo")
def count_up_to(handle: Handle, *, limit: int) -> Value:
    count = access.look_up(handle)
    require(count.ndim == 0, f"the counter must be a scalar, got shape {list(count.shape)}")
    effects.check(p.cast(count, "int64") < limit, f"Reached limit of {limit}", OutOfRangeError)
    access.write(handle, count + 1)
    return count
