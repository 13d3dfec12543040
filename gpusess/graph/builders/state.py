"""The default graph's collections, and the operations that initialize what is in them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gpusess import dtypes
from gpusess.graph.builders import arrays
from gpusess.graph.builders.control_flow import group
from gpusess.graph.building import constant, name_scope, op
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import get_default_graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.variables import Variable

__all__ = [
    "add_to_collection", "add_to_collections", "assign", "assign_add", "assign_sub",
    "colocate_with", "container", "control_dependencies", "get_collection", "get_collection_ref",
    "global_variables", "global_variables_initializer", "initialize_resources",
    "is_variable_initialized", "local_resources", "local_variables", "local_variables_initializer",
    "metric_variables", "metric_variables_initializer", "model_variables",
    "model_variables_initializer", "moving_average_variables", "register_resource",
    "report_uninitialized_resources", "report_uninitialized_variables", "savers",
    "shared_resources", "summaries", "table_initializers", "tables_initializer", "train_ops",
    "trainable_variables", "trainable_variables_initializer", "variables_initializer",
]  # fmt: skip


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    return get_default_graph().control_dependencies(control_inputs)


def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    return get_default_graph().colocate_with(op, ignore_existing)


def container(container_name: str) -> AbstractContextManager[None]:
    return get_default_graph().container(container_name)


def add_to_collection(name: Hashable, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: str | Iterable[Hashable], value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Hashable, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Hashable) -> list[Any]:
    return get_default_graph().get_collection_ref(key)


def _view(key: str) -> Callable[..., list[Any]]:
    def view(scope: str | None = None) -> list[Any]:
        return get_collection(key, scope)

    return view


global_variables = _view(GraphKeys.GLOBAL_VARIABLES)
local_variables = _view(GraphKeys.LOCAL_VARIABLES)
model_variables = _view(GraphKeys.MODEL_VARIABLES)
metric_variables = _view(GraphKeys.METRIC_VARIABLES)
trainable_variables = _view(GraphKeys.TRAINABLE_VARIABLES)
moving_average_variables = _view(GraphKeys.MOVING_AVERAGE_VARIABLES)
summaries = _view(GraphKeys.SUMMARIES)
savers = _view(GraphKeys.SAVERS)
table_initializers = _view(GraphKeys.TABLE_INITIALIZERS)
train_ops = _view(GraphKeys.TRAIN_OP)
shared_resources = _view(GraphKeys.RESOURCES)
local_resources = _view(GraphKeys.LOCAL_RESOURCES)


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    return group([x.initializer for x in var_list if x.initializer], name=name)


def _initializer(view: Callable[[], list[Any]]) -> Callable[[], Operation]:
    return lambda: variables_initializer(view())


global_variables_initializer = _initializer(global_variables)
local_variables_initializer = _initializer(local_variables)
model_variables_initializer = _initializer(model_variables)
metric_variables_initializer = _initializer(metric_variables)
trainable_variables_initializer = _initializer(trainable_variables)


def tables_initializer(name: str = "init_all_tables") -> Operation:
    return group(table_initializers(), name=name)


def _as_variable(ref: Any) -> Variable:
    """A variable, also if only the tensor of its node is given."""
    return ref if isinstance(ref, Variable) else Variable.from_handle(ref)


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: Any = None,
    name: str | None = None,
) -> Any:
    if validate_shape is False and ref.dtype.is_ref:
        return op("Assign", ref, value, validate_shape=False, name=name)
    return _as_variable(ref).assign(value, name=name)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    return _as_variable(ref).assign_add(value, name=name)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    return _as_variable(ref).assign_sub(value, name=name)


def is_variable_initialized(variable: Any) -> Tensor:
    return _as_variable(variable).is_initialized()


def _names_unless(names: Sequence[str], flags: Sequence[Tensor]) -> Tensor:
    listed = constant(names, dtypes.string)
    if not names:
        return listed
    return arrays.gather_nd(listed, arrays.where(~arrays.stack(flags)))


def report_uninitialized_variables(
    var_list: Sequence[Variable] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """The names of the variables, by default the global and local ones, that have no value."""
    variables = global_variables() + local_variables() if var_list is None else var_list
    with name_scope(name, None, variables):
        flags = [variable.is_initialized() for variable in variables]
        return _names_unless([variable.op.name for variable in variables], flags)


class RegisteredResource(NamedTuple):
    handle: Tensor
    create: Operation
    is_initialized: Tensor


def register_resource(
    handle: Tensor, create_op: Operation, is_initialized_op: Tensor, is_shared: bool = True
) -> None:
    key = GraphKeys.RESOURCES if is_shared else GraphKeys.LOCAL_RESOURCES
    handle.graph.add_to_collection(key, RegisteredResource(handle, create_op, is_initialized_op))


def initialize_resources(
    resource_list: Iterable[RegisteredResource], name: str = "init"
) -> Operation:
    return group([resource.create for resource in resource_list], name=name)


def report_uninitialized_resources(
    resource_list: Sequence[RegisteredResource] | None = None,
    name: str = "report_uninitialized_resources",
) -> Tensor:
    resources = shared_resources() + local_resources() if resource_list is None else resource_list
    with name_scope(name, None, resources):
        flags = [resource.is_initialized for resource in resources]
        return _names_unless([resource.handle.name for resource in resources], flags)
