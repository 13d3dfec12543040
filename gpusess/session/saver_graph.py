"""Adds the nodes that save and restore some variables, under the names that TensorFlow gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpusess import dtypes
from gpusess.formats.schema import Message, message_class
from gpusess.graph.building import constant, op, operation
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.variables import Variable

SaverDef = message_class("SaverDef")

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


class _Saved(NamedTuple):
    key: str
    slice_spec: str
    handle: Tensor

    @property
    def dtype(self) -> dtypes.DType:
        found: dtypes.DType = self.handle.op.get_attr("dtype")
        return found


def _describe(key: str | None, variable: Any) -> _Saved:
    handle = variable.handle if isinstance(variable, Variable) else variable
    if not isinstance(handle, Tensor) or handle.op.type not in _VARIABLE_OPS:
        raise TypeError(f"A Saver saves variables, and {variable!r} is not one")
    if part := getattr(variable, "save_slice_info", None):
        return _Saved(key or part.full_name, part.spec, handle)
    return _Saved(key or handle.op.name, "", handle)


def _list_saved(var_list: Mapping[str, Any] | Iterable[Any]) -> list[_Saved]:
    """A list in place of a variable is the parts of a partitioned one."""
    named = var_list.items() if isinstance(var_list, Mapping) else [(None, x) for x in var_list]
    saved = {
        _describe(key, part)
        for key, given in named
        for part in (given if isinstance(given, list | tuple) else [given])
    }
    if not saved:
        raise ValueError("No variables to save")
    if len({(x.key, x.slice_spec) for x in saved}) < len(saved):
        raise ValueError("At least two variables have the same name")
    if len({x.handle for x in saved}) < len(saved):
        raise ValueError("A variable cannot be saved under two names")
    return sorted(saved, key=lambda x: (x.key, x.slice_spec))


def _value(saved: _Saved) -> Tensor:
    if saved.handle.dtype.is_ref:
        return saved.handle
    return op("ReadVariableOp", saved.handle, dtype=saved.dtype)


def _assign(saved: _Saved, value: Tensor, reshape: bool) -> Operation:
    shape = saved.handle.op.get_attr("shape")
    if reshape:
        value = op("Reshape", value, np.array(shape.as_list(), np.int64))
    if saved.handle.dtype.is_ref:
        return operation("Assign", saved.handle, value, validate_shape=shape.is_fully_defined())
    return operation("AssignVariableOp", saved.handle, value)


def add_saver_nodes(
    var_list: Mapping[str, Any] | Iterable[Any], name: str | None, reshape: bool, version: int
) -> Message:
    """Gives the SaverDef that names the new nodes."""
    saved = _list_saved(var_list)
    graph = saved[0].handle.graph
    with graph.as_default(), graph.name_scope(name or "save"), graph.device(None):
        default = constant("model", name="filename")
        filename = op("PlaceholderWithDefault", default, shape=[], name="Const")
        keys = constant([x.key for x in saved], name="tensor_names")
        specs = constant([x.slice_spec for x in saved], name="shape_and_slices")
        save_type = "SaveSlices" if version == SaverDef.V1 else "SaveV2"
        save = operation(save_type, filename, keys, specs, list(map(_value, saved)))
        with graph.control_dependencies([save]):
            done = op("Identity", filename, name="control_dependency")
        read = operation("RestoreV2", filename, keys, specs, dtypes=[x.dtype for x in saved])
        pairs = zip(saved, read.outputs, strict=True)
        with graph.control_dependencies([_assign(x, value, reshape) for x, value in pairs]):
            restore = operation("NoOp", name="restore_all")
    # A loaded file can name these as its init op or as an output, so they get no more trust.
    graph.files.own_nodes -= {save.name, read.name}
    return SaverDef(
        filename_tensor_name=filename.name,
        save_tensor_name=done.name,
        restore_op_name=restore.name,
        version=version,
    )
