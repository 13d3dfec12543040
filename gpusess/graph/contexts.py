"""The inside of a `cond` branch or of a `while_loop`, while it is being built.

A tensor from outside comes in through a gate: a Switch for a branch, an Enter for a loop. A node
that no gate holds back gets a control edge from the context's pivot.
"""

from __future__ import annotations

from collections.abc import Callable

from gpusess.errors import InaccessibleTensorError
from gpusess.graph.operation import Operation, Tensor


class Context:
    def __init__(self, outer: Context | None, gate: Callable[[Tensor], Tensor]) -> None:
        self.outer = outer
        self.pivot: Operation | None = None
        self._gate = gate
        self._captured: dict[Tensor, Tensor] = {}

    def adopt(self, operation: Operation) -> None:
        """Route the edges of a new node, which has this context already."""
        operation.inputs = tuple(map(self.capture, operation.inputs))
        controls = [self._capture_control(source) for source in operation.control_inputs]
        sources = [tensor.op for tensor in operation.inputs] + controls
        if self.pivot and all(map(_is_always_alive, sources)):
            controls.append(self.pivot)
        operation.control_inputs = controls

    def capture(self, tensor: Tensor) -> Tensor:
        if tensor.op.context is self:
            return tensor
        if tensor not in self._captured:
            outside = self.outer.capture(tensor) if self.outer else require_outermost(tensor)
            with tensor.graph.scopes.changed(context=None, control_inputs=()):
                self._captured[tensor] = self._gate(outside)
            self._captured[tensor].op.context = self
        return self._captured[tensor]

    def _capture_control(self, source: Operation) -> Operation:
        """A control edge cannot pass a gate, so a constant that waits for its source does."""
        from gpusess.graph.building import constant, op

        if source.context is self:
            return source
        scopes = source.graph.scopes
        with source.graph.as_default():
            with scopes.changed(context=self.outer, control_inputs=[source]):
                token = constant(True, name="control")
            with scopes.changed(context=self, control_inputs=()):
                return op("Identity", token, name="control").op


def _is_always_alive(source: Operation) -> bool:
    return source.type.endswith("Enter") and bool(source.get_attr("is_constant"))


def require_outermost(tensor: Tensor) -> Tensor:
    if tensor.op.context is not None:
        raise InaccessibleTensorError(
            f"{tensor.name!r} was made inside a cond or a while_loop, and cannot be used outside"
        )
    return tensor
