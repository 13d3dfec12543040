"""The unit of compilation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpusess.primitives.value import Value, topological_order


@dataclass(frozen=True)
class Function:
    """A graph of primitives with its boundary.

    An input is a parameter, or any value whose array comes from an earlier function. The flags say
    which arrays arrive in, and must be delivered in, the host's memory and not the device's.
    `origins` names the graph's node for some of the values, for profiles.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    inputs_on_host: tuple[bool, ...]
    outputs_on_host: tuple[bool, ...]
    origins: Mapping[Value, str] = field(default_factory=dict)

    def computed(self) -> list[Value]:
        """The values between the boundary and the constants, inputs first."""
        given = set(self.inputs)

        def is_leaf(value: Value) -> bool:
            return value.is_constant or value in given

        return [value for value in topological_order(self.outputs, is_leaf) if not is_leaf(value)]

    def all_origins(self) -> dict[Value, str]:
        """A value inside an op belongs to the node of the values computed from it."""
        origins = dict(self.origins)
        for value in reversed(self.computed()):
            for x in value.inputs:
                origins.setdefault(x, origins.get(value, ""))
        return origins
