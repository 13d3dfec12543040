"""What the `with` blocks around a thread say about the nodes that it adds to a graph."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gpusess.backend.device_spec import DeviceSpec

if TYPE_CHECKING:
    from gpusess.graph.contexts import Context
    from gpusess.graph.operation import Operation

COLOCATION_PREFIX = b"loc:@"

type DeviceFunction = Callable[[Operation], str | DeviceSpec | None]


class Scopes(threading.local):
    name = ""  # Empty, or ending in a slash.
    container = ""
    devices: Sequence[DeviceSpec | DeviceFunction] = ()  # The innermost first.
    control_inputs: Sequence[Operation] = ()
    colocated: Sequence[Operation] = ()
    context: Context | None = None  # The branch or loop that is being built.

    @contextlib.contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        outer = {key: getattr(self, key) for key in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(outer)

    def place(self, operation: Operation) -> None:
        """Write the device and the colocation that the scopes ask for into a new node."""
        node = operation.node_def
        for request in self.devices:
            if isinstance(request, DeviceSpec):
                spec = request.make_merged_spec(DeviceSpec.from_string(node.device))
            else:
                spec = as_device_spec(request(operation) or "")
            node.device = spec.to_string()
        if self.colocated:
            groups = {group for peer in self.colocated for group in peer.colocation_groups()}
            listed = node.attr["_class"].list.s
            listed[:] = sorted(groups.union(listed))
            node.device = node.device or self.colocated[-1].device


def as_device_spec(device: Any) -> DeviceSpec:
    """From a string, a DeviceSpec or TensorFlow's DeviceSpec."""
    return DeviceSpec.from_string(device if isinstance(device, str) else device.to_string())
