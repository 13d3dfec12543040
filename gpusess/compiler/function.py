"""The unit of compilation."""

from __future__ import annotations

from dataclasses import dataclass

from gpusess.primitives.value import Value, topological_order


@dataclass(frozen=True)
class Function:
    """A graph of primitives with its boundary.

    An input is a parameter, or any value whose array comes from an earlier function. The flags say
    which arrays arrive in, and must be delivered in, the host's memory and not the device's.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    inputs_on_host: tuple[bool, ...]
    outputs_on_host: tuple[bool, ...]

    def computed(self) -> list[Value]:
        """The values between the boundary and the constants, inputs first."""
        given = set(self.inputs)

        def is_leaf(value: Value) -> bool:
            return value.is_constant or value in given

        return [value for value in topological_order(self.outputs, is_leaf) if not is_leaf(value)]
