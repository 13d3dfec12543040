"""Where a program's buffers lie in the one block of device memory that a run works in.

    | upload: address table, small feeds | download: small fetches | large ones | scratch |

The upload and the download have their images in pinned memory at the same offsets; see
`transfers.py`. Arrays that the caller keeps on the device stay where they are: kernels find them
through the address table, so that one captured graph serves whatever arrays a run brings.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from gpusess.compiler.function import Function
from gpusess.compiler.kernel import Buffer
from gpusess.primitives import Dtype, Shape, Value
from gpusess_gpu.codegen.schedule import ALIGNMENT

ADDRESS_BYTES = 8
# A larger array is copied from or to where it is, as the driver then overlaps staging and transfer.
MOST_PACKED_BYTES = 1 << 20


class Slot(NamedTuple):
    """An input or output. For one on the device, `offset` is that of its entry in the table."""

    route: Literal["packed", "direct", "device"]
    offset: int
    shape: Shape
    dtype: Dtype
    nbytes: int


class Arena:
    def __init__(self, function: Function, scratch_bytes: int) -> None:
        values = function.inputs + function.outputs
        on_host = function.inputs_on_host + function.outputs_on_host
        inputs, outputs = range(len(function.inputs)), range(len(function.inputs), len(values))
        routes = list(map(_route, values, on_host))
        offsets = [0] * len(values)
        self.nbytes = 0

        def place(numbers: range, route: str) -> int:
            for number in numbers:
                if routes[number] == route:
                    offsets[number] = self.nbytes
                    size = ADDRESS_BYTES if route == "device" else _aligned(values[number].nbytes)
                    self.nbytes += size
            self.nbytes = _aligned(self.nbytes)
            return self.nbytes

        self.table_end = place(range(len(values)), "device")
        self.upload_end = place(inputs, "packed")
        self.download_end = place(outputs, "packed")
        self.scratch_start = place(range(len(values)), "direct")
        self.nbytes += scratch_bytes
        slots = [
            Slot(route, offset, value.shape, value.dtype, value.nbytes)
            for route, offset, value in zip(routes, offsets, values, strict=True)
        ]
        self.inputs, self.outputs = slots[: len(inputs)], slots[len(inputs) :]

    def slot_of(self, buffer: Buffer) -> Slot | None:
        slots = {"input": self.inputs, "output": self.outputs}.get(buffer.kind)
        return slots[buffer.place] if slots else None


def _route(value: Value, on_host: bool) -> Literal["packed", "direct", "device"]:
    if not on_host:
        return "device"
    return "packed" if value.nbytes <= MOST_PACKED_BYTES else "direct"


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
