"""Finds where a thread can take neighbouring elements together, with one load or store."""

from __future__ import annotations

from collections.abc import Iterable

from gpusess.compiler.kernel import Access
from gpusess.primitives.layout import Layout, coalesce
from gpusess_gpu.codegen.nests import Axes, Guard

PACK = 4
PACK_BYTES = 16  # The widest access. Every buffer starts at a multiple of this.


def step_in_pack(layout: Layout, axes: Axes) -> int | None:
    """The distance between the elements of a pack along some axes, if all packs have just one."""
    part = layout.permuted(axes)
    sizes, (strides,) = coalesce(part.shape, [part.strides])
    return strides[-1] if sizes and sizes[-1] % PACK == 0 else None


def is_one_access(access: Access, axes: Axes) -> bool:
    """Whether each pack along the axes is contiguous and aligned."""
    buffer, layout = access
    if step_in_pack(layout, axes) != 1 or PACK * buffer.dtype.itemsize > PACK_BYTES:
        return False
    part = layout.permuted(axes)
    _, (strides,) = coalesce(part.shape, [part.strides])
    others = [stride for axis, stride in enumerate(layout.strides) if axis not in axes]
    return not any(x % PACK for x in (*strides[:-1], *others, layout.offset))


def can_pack(accesses: Iterable[Access], axes: Axes, guards: Iterable[Guard] = ()) -> bool:
    """Whether packs along the axes are possible, and save accesses."""
    accesses = list(accesses)
    return (
        any(is_one_access(access, axes) for access in accesses)
        and all(step_in_pack(access.layout, axes) is not None for access in accesses)
        and all(step_in_pack(guard.coordinate, axes) == 0 for guard in guards)
    )


def last_step(layout: Layout, axes: Axes) -> int:
    """The distance in memory between neighbouring indices of some axes."""
    return next((abs(layout.strides[i]) for i in reversed(axes) if layout.shape[i] > 1), 0)


def lies_along(layout: Layout, axes: Axes, others: Axes) -> bool:
    """Whether neighbours along `axes` are closer in memory than those along `others`."""
    return 0 < last_step(layout, axes) < (last_step(layout, others) or 2)
