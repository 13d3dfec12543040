"""How much a model may claim. A few bytes of a file can ask for any amount of memory or time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess.errors import ResourceExhaustedError

MAX_RANK = 64  # That of NumPy.
MAX_CONSTANT_BYTES = 4 << 30  # A file holds at most 2 GiB, but it can repeat an element.
MAX_TENSOR_BYTES = 64 << 30  # For the result of any op, folded or not.
MAX_LIST_LENGTH = 1 << 16  # The tensors that an attribute such as `N` or `num_split` asks for.
MAX_EXTRA_OUTPUTS = 250_000  # In one import, beyond the first of each node.
MAX_INLINED_NODES = 500_000  # That the function calls of one run come to.
MAX_PLAN_TENSORS = 1_000_000
MAX_NESTING = 100  # Of calls, and of loops.


def require_size(what: str, shape: Sequence[int], item_size: int, limit: int) -> None:
    """Even an empty array needs its other extents to have a product that NumPy can hold."""
    if len(shape) > MAX_RANK:
        raise ResourceExhaustedError.of(f"{what} has {len(shape)} axes; the limit is {MAX_RANK}")
    size = math.prod(shape) * item_size
    if size > limit or (not size and math.prod(filter(None, shape)) * item_size >= 1 << 63):
        raise ResourceExhaustedError.of(
            f"{what} has the shape {list(shape)}, which is over the limit of {limit >> 30} GiB"
        )
