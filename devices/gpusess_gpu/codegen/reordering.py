"""Changes the order in which kernels store their results, where that saves a launch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.compiler.kernel import Access, Buffer, Call, Kernel
from gpusess.primitives.layout import Layout, compose, row_major
from gpusess.primitives.reduction import CONTRACT
from gpusess_gpu.codegen.nests import constant, split_axis
from gpusess_gpu.codegen.tiles import NARROWEST


def without_transposing_copies(kernels: Sequence[Kernel]) -> list[Kernel]:
    """A kernel stores its results where the copy that follows would have put them."""
    uses = Counter(x.buffer for kernel in kernels for x in (kernel.store, *kernel.reads()))
    writers = {kernel.store.buffer: number for number, kernel in enumerate(kernels)}
    kept = dict(enumerate(kernels))
    for number, kernel in enumerate(kernels):
        if [step.op for step in kernel.expression.steps] != ["load"]:
            continue
        ((buffer, layout),), target = kernel.expression.loads, kernel.store
        if buffer.kind != "scratch" or uses[buffer] != 2 or writers[buffer] not in kept:
            continue
        axes = [axis for axis, size in enumerate(layout.shape) if size > 1]
        order = sorted(axes, key=lambda axis: -layout.strides[axis])
        is_permutation = layout.permuted(order).is_row_major and layout.size == buffer.size
        # Stores that are not neighbours would cost the writer more than the copy does.
        if is_permutation and order and target.layout.strides[order[-1]] == 1:
            writer = kept[writers[buffer]]
            if moved := compose(writer.store.layout, target.layout.permuted(order)):
                kept[writers[buffer]] = writer._replace(store=Access(target.buffer, moved))
                del kept[number]
    return list(kept.values())


def with_gates_interleaved(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Where a thin product is cut into equal slices that are then combined, as the gates of a
    recurrent cell are, the columns that meet become neighbours. One block can then finish them."""
    result = list(kernels)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    for number, kernel in enumerate(kernels):
        for read in kernel.reads():
            readers[read.buffer].add(number)
    for number, kernel in enumerate(kernels):
        buffer, call = kernel.store.buffer, kernel.anchor
        if not isinstance(call, Call) or call.primitive is not CONTRACT:
            continue
        left, (weights, layout) = call.operands
        width = _slice_width(kernel, [kernels[reader] for reader in readers[buffer]])
        if weights.value is None or width is None:
            continue
        last, gates = len(layout.shape) - 1, kernel.shape[-1] // width
        order = [*range(last), last + 1, last]
        interleaved = p.view(weights.value, split_axis(layout, last, gates, width).permuted(order))
        right = Access(constant(interleaved).buffer, row_major(layout.shape))
        result[number] = kernel._replace(anchor=call._replace(operands=(left, right)))
        for reader in readers[buffer]:
            expression = result[reader].expression
            loads = [_gate(x, gates) if x.buffer is buffer else x for x in expression.loads]
            result[reader] = result[reader]._replace(
                expression=expression._replace(loads=tuple(loads))
            )
    return result


def _slice_width(product: Kernel, readers: Sequence[Kernel]) -> int | None:
    (buffer, stored), (*rows, columns) = product.store, product.shape
    is_plain = len(product.expression.steps) == 1 and buffer.kind == "scratch"
    if not is_plain or buffer.size != stored.size or not stored.is_row_major:
        return None
    if stored.size >= NARROWEST * columns or not readers or any(x.anchor for x in readers):
        return None
    width = readers[0].shape[-1] if readers[0].shape else 1
    if not 1 < width < columns or columns % width:
        return None
    slices = {Layout.of((*rows, width), stored.strides, at) for at in range(0, columns, width)}
    is_gathered = any(step.op == "gather" for x in readers for step in x.expression.steps)
    layouts = {read.layout for x in readers for read in x.reads() if read.buffer is buffer}
    return width if layouts <= slices and not is_gathered else None


def _gate(access: Access, gates: int) -> Access:
    shape, strides, offset = access.layout
    return Access(access.buffer, Layout(shape, (*strides[:-1], gates), offset // shape[-1]))
