"""Adds an op from outside the package. For a device, see `gpusess.backend`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpusess.errors import AlreadyExistsError
from gpusess.formats import schema
from gpusess.formats.op_defs import op_defs
from gpusess.ops import registry


def register_op[Function: Callable[..., Any]](
    op_type: str, op_def: str | None = None, *, on_host: bool = False
) -> Callable[[Function], Function]:
    """A decorator that makes a function run the nodes of an op type.

    `op_def` is the OpDef in text form, without its name, for an op that TensorFlow does not define.
    Register such an op before importing graphs that use it. The function takes Values and calls
    `gpusess.primitives`, or with `on_host` takes NumPy arrays; see `gpusess.ops.registry`.
    """
    from google.protobuf import text_format  # Slow to import.

    if op_type in registry.lowerings():
        raise AlreadyExistsError.of(f"The op {op_type} is registered already")
    if (op_def is None) != (op_type in op_defs()):
        needs = "needs an op_def" if op_def is None else "has an op_def already"
        raise ValueError(f"The op {op_type} {needs}")
    if op_def is not None:
        op_defs()[op_type] = text_format.Parse(op_def, schema.message_class("OpDef")(name=op_type))
    return (registry.host_op if on_host else registry.op)(op_type)
