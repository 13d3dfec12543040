"""From TensorFlow's layout, stride and padding attributes to a channels-last `Window`."""

from __future__ import annotations

from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import NodeContext
from gpusess.primitives import Shape, Value, Window


def input_rank(node: NodeContext) -> int:
    """Of the convolution and pooling ops that come in a 2-D and a 3-D version."""
    return 5 if "3D" in node.type else 4


def is_channels_first(data_format: str) -> bool:
    require_supported(data_format != "NCHW_VECT_C", "the layout NCHW_VECT_C")
    return data_format in ("NCHW", "NCDHW", "CHANNELS_FIRST")


def channels_last(x: Value, data_format: str) -> Value:
    return p.move_axis(x, 1, -1) if is_channels_first(data_format) else x


def in_format(x: Value, data_format: str) -> Value:
    """The inverse of `channels_last`."""
    return p.move_axis(x, -1, 1) if is_channels_first(data_format) else x


def per_axis(entries: Sequence[int], rank: int, data_format: str, name: str) -> Shape:
    """A list with one entry for each axis of a tensor, in channels-last order."""
    require(len(entries) == rank, f"{name} must have {rank} entries, got {list(entries)}")
    if is_channels_first(data_format):
        return (entries[0], *entries[2:], entries[1])
    return tuple(entries)


def spatial(entries: Sequence[int], rank: int, data_format: str, name: str) -> Shape:
    """The spatial part of a list of window sizes, strides or dilations."""
    batch, *inner, channels = per_axis(entries, rank, data_format, name)
    require(min(entries) > 0, f"{name} must be positive, got {list(entries)}")
    require_supported(
        batch == channels == 1, f"{name} other than 1 along the batch or the channels"
    )
    return tuple(inner)


def explicit_padding(
    paddings: Sequence[int], rank: int, data_format: str
) -> tuple[tuple[int, int], ...]:
    """The spatial pairs of an `explicit_paddings` attribute."""
    require(
        len(paddings) == 2 * rank and min(paddings) >= 0,
        f"explicit_paddings must be {2 * rank} sizes that are not negative, got {list(paddings)}",
    )
    before, after = (per_axis(paddings[i::2], rank, data_format, "paddings") for i in (0, 1))
    batch, *inner, channels = zip(before, after, strict=True)
    require(batch == channels == (0, 0), "explicit_paddings cannot pad the batch or the channels")
    return tuple(inner)


def _same_padding(extent: int, span: int, stride: int) -> tuple[int, int]:
    positions = -(-extent // stride)
    total = max((positions - 1) * stride + span - extent, 0)
    return total // 2, total - total // 2


def sliding_window(
    shape: Shape,
    sizes: Shape,
    strides: Sequence[int],
    padding: str,
    *,
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Window:
    """The window of spatial `sizes` over a channels-last `shape`.

    The other lists are attributes as they come: with an entry for each axis, in `data_format`.
    """
    rank, extents = len(shape), shape[1:-1]
    require(min(sizes) > 0, f"a window must not be empty, got {list(sizes)}")
    window = Window(
        sizes,
        spatial(strides, rank, data_format, "strides"),
        spatial(dilations or [1] * rank, rank, data_format, "dilations"),
        ((0, 0),) * len(sizes),
    )
    if padding == "EXPLICIT":
        window = window._replace(padding=explicit_padding(explicit_paddings, rank, data_format))
    else:
        require(padding in ("SAME", "VALID"), f"unknown padding {padding!r}")
        require(not explicit_paddings, "explicit_paddings must be empty unless padding is EXPLICIT")
    if padding == "SAME":
        return window._replace(
            padding=tuple(map(_same_padding, extents, window.spans, window.strides))
        )
    for extent, ends, span, stride in zip(
        extents, window.padding, window.spans, window.strides, strict=True
    ):
        # A window that is only a little too large gives an empty output.
        require(
            span - extent - sum(ends) < 2 * stride,
            f"Computed output size would be negative: a window of {span} on an input of {extent}",
        )
    return window


def window_axes(window: Window) -> range:
    """The axes of `p.windows` that run over one window."""
    rank = len(window.sizes)
    return range(1 + rank, 1 + 2 * rank)
