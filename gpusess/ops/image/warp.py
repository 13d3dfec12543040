"""Sampling images at positions that are data: crops of boxes, and projective transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.errors import OutOfRangeError
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, require_supported, static_shape
from gpusess.ops.image.resize import image_size, requested_size
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value


def _pixel_numbers(shape: Shape, image: Value, y: Value, x: Value) -> Value:
    """Counts through all the pixels of a batch. `y` and `x` are whole floats."""
    dtype = np.int32 if math.prod(shape[:3]) < 2**31 else np.int64
    return (p.cast(image, dtype) * shape[1] + p.cast(y, dtype)) * shape[2] + p.cast(x, dtype)


def _pixels(images: Value, image: Value, y: Value, x: Value) -> Value:
    """The channels at each position. A position outside its image gives some other pixel."""
    flat = p.reshape(images, (math.prod(images.shape[:3]), images.shape[3]))
    return p.take(flat, _pixel_numbers(images.shape, image, y, x))


def _per_channel(x: Value) -> Value:
    return p.expand_dims(x, -1)


def _lerp(start: Value, end: Value, fraction: Value) -> Value:
    return start + (end - start) * _per_channel(fraction)


def _round(x: Value) -> Value:
    """To the nearest whole number, with halves going away from zero."""
    below = p.floor(x)
    goes_up = p.select(x < 0, x - below > 0.5, x - below >= 0.5)
    return p.select(goes_up, below + 1, below)


def _is_inside(shape: Shape, y: Value, x: Value) -> Value:
    return _per_channel((y >= 0) & (y <= shape[1] - 1) & (x >= 0) & (x <= shape[2] - 1))


class _Grid(NamedTuple):
    """Where the pixels of crops come from. The fields broadcast to `[boxes, height, width]`."""

    image: Value
    y: Value
    x: Value

    def corners(self, images: Value) -> list[Value]:
        """The pixels around each position: top left, top right, bottom left, bottom right."""
        return [
            p.cast(_pixels(images, self.image, y, x), np.float32)
            for y in (p.floor(self.y), p.ceil(self.y))
            for x in (p.floor(self.x), p.ceil(self.x))
        ]

    def fractions(self) -> tuple[Value, Value]:
        return self.y - p.floor(self.y), self.x - p.floor(self.x)


def _sample_positions(boxes: Value, axis: int, extent: int, samples: int) -> Value:
    """`[boxes, samples]`, rounded as in TensorFlow: that decides whether the last lies inside."""
    start, end = (p.index_axis(boxes, 1, slice(i, i + 1)) for i in (axis, axis + 2))
    if samples == 1:
        return (start + end) * (0.5 * (extent - 1))
    step = (end - start) * (extent - 1) / (samples - 1)
    return start * (extent - 1) + p.iota(samples, np.float32) * step


def _crop_grid(shape: Shape, boxes: Value, box_images: Value, crop_size: Shape) -> _Grid:
    if boxes.size == box_images.size == 0:
        boxes, box_images = p.reshape(boxes, (0, 4)), p.reshape(box_images, (0,))
    require(boxes.shape[1:] == (4,), f"boxes must have shape [n, 4], got {list(boxes.shape)}")
    require(
        box_images.shape == boxes.shape[:1],
        f"box_index must have shape {list(boxes.shape[:1])}, got {list(box_images.shape)}",
    )
    is_valid = (box_images >= 0) & (box_images < shape[0])
    effects.check(is_valid, "box_index has values outside [0, batch_size)", OutOfRangeError)
    y, x = (_sample_positions(boxes, i, shape[i + 1], crop_size[i]) for i in (0, 1))
    image = p.reshape(box_images, (box_images.size, 1, 1))
    return _Grid(image, p.expand_dims(y, 2), p.expand_dims(x, 1))


def _gradient_grid(gradient: Value, shape: Shape, boxes: Value, box_images: Value) -> _Grid:
    grid = _crop_grid(shape, boxes, box_images, image_size(gradient, "grads"))
    require(
        (gradient.shape[0], gradient.shape[3]) == (box_images.size, shape[3]),
        f"grads of shape {list(gradient.shape)} do not fit {box_images.size} boxes "
        f"in images of shape {list(shape)}",
    )
    return grid


@op("CropAndResize")
def crop_and_resize(
    images: Value,
    boxes: Value,
    box_images: Value,
    crop_size: Value,
    *,
    method: str,
    extrapolation_value: float,
) -> Value:
    image_size(images)
    grid = _crop_grid(images.shape, boxes, box_images, requested_size(crop_size, "crop_size"))
    effects.check(p.absolute(boxes) < np.inf, "boxes must be finite")
    if method == "nearest":
        crops = p.cast(_pixels(images, grid.image, _round(grid.y), _round(grid.x)), np.float32)
    else:
        top_left, top_right, bottom_left, bottom_right = grid.corners(images)
        down, across = grid.fractions()
        top, bottom = _lerp(top_left, top_right, across), _lerp(bottom_left, bottom_right, across)
        crops = _lerp(top, bottom, down)
    return p.select(_is_inside(images.shape, grid.y, grid.x), crops, extrapolation_value)


@op("CropAndResizeGradImage")
def crop_gradient_to_images(
    gradient: Value, boxes: Value, box_images: Value, size: Value, *, node: NodeContext, method: str
) -> Value:
    require(size.shape == (4,), f"image_size must have 4 elements, got shape {list(size.shape)}")
    shape = static_shape(size, "image_size")
    require(min(shape[1:3]) > 0, f"image dimensions must be positive, got {list(shape)}")
    grid = _gradient_grid(gradient, shape, boxes, box_images)
    if method == "nearest":
        shares = [(_round(grid.y), _round(grid.x), gradient)]
    else:
        down, across = grid.fractions()
        shares = [
            (y, x, gradient * _per_channel(y_weight) * _per_channel(x_weight))
            for y, y_weight in ((p.floor(grid.y), 1 - down), (p.ceil(grid.y), down))
            for x, x_weight in ((p.floor(grid.x), 1 - across), (p.ceil(grid.x), across))
        ]
    is_inside = _is_inside(shape, grid.y, grid.x)
    targets = p.stack([_pixel_numbers(shape, grid.image, y, x) for y, x, _ in shares])
    updates = p.stack([p.select(is_inside, share, 0) for _, _, share in shares])
    dtype = node.output_dtypes[0].storage
    updates = p.cast(updates, np.promote_types(dtype, np.float32))
    sums = p.scatter(
        "sum",
        p.zeros((math.prod(shape[:3]), shape[3]), updates.dtype),
        p.reshape(targets, (targets.size,)),
        p.reshape(updates, (targets.size, shape[3])),
    )
    return p.cast(p.reshape(sums, shape), dtype)


@op("CropAndResizeGradBoxes")
def crop_gradient_to_boxes(
    gradient: Value, images: Value, boxes: Value, box_images: Value
) -> Value:
    image_size(images)
    grid = _gradient_grid(gradient, images.shape, boxes, box_images)
    top_left, top_right, bottom_left, bottom_right = grid.corners(images)
    down, across = grid.fractions()
    slopes = {
        1: _lerp(bottom_left - top_left, bottom_right - top_right, across),
        2: _lerp(top_right - top_left, bottom_right - bottom_left, down),
    }
    is_inside = _is_inside(images.shape, grid.y, grid.x)
    to_starts, to_ends = [], []
    for axis, slope in slopes.items():
        pulls = p.reduce("sum", p.select(is_inside, slope * gradient, 0), [3 - axis, 3])
        # A position moves with the two sides of its box, in the measure that it is near each.
        samples, span = gradient.shape[axis], images.shape[axis] - 1
        toward_end = np.linspace(0, span, samples) if samples > 1 else np.array([span / 2])
        to_starts.append(p.reduce("sum", pulls * (span - toward_end), [1]))
        to_ends.append(p.reduce("sum", pulls * toward_end, [1]))
    return p.stack([*to_starts, *to_ends], axis=1)


def _reflect(x: Value, extent: int) -> Value:
    period = 2 * max(extent, 1)
    within = x - p.floor(x / period) * period
    return p.clip(p.select(within >= extent, period - within - 1, within), 0, extent - 1)


def _wrap(x: Value, extent: int) -> Value:
    """TensorFlow counts the periods in `extent - 1`, and moves by `extent` for each."""
    periods = p.floor(p.absolute(x) / max(extent - 1, 1))
    moved = p.select(x < 0, x + extent * (periods + 1), x - extent * periods)
    return p.clip(p.select((x < 0) | (x > extent - 1), moved, x), 0, extent - 1)


_FILL_MODES: dict[str, Callable[[Value, int], Value]] = {
    "CONSTANT": lambda x, extent: x,
    "NEAREST": lambda x, extent: p.clip(x, 0, extent - 1),
    "REFLECT": _reflect,
    "WRAP": _wrap,
}


def _project(transforms: Value, size: Shape) -> tuple[Value, Value, Value]:
    """The source of each output pixel in homogeneous coordinates, as `[images, height, width]`."""
    a0, a1, a2, b0, b1, b2, c0, c1 = (
        p.reshape(p.index_axis(transforms, 1, i), (transforms.shape[0], 1, 1)) for i in range(8)
    )
    y, x = p.reshape(p.iota(size[0], np.float32), (size[0], 1)), p.iota(size[1], np.float32)
    return b0 * x + b1 * y + b2, a0 * x + a1 * y + a2, c0 * x + c1 * y + 1


@op("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    images: Value,
    transforms: Value,
    size: Value,
    fill_value: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    require_rank(images, 4, "images")
    batch, height, width, _ = images.shape
    require(
        transforms.shape in ((1, 8), (batch, 8)),
        f"transforms must have shape [1, 8] or [{batch}, 8], got {list(transforms.shape)}",
    )
    require_supported(interpolation in ("NEAREST", "BILINEAR"), f"Interpolation {interpolation!r}")
    require_supported(fill_mode in _FILL_MODES, f"The fill mode {fill_mode!r}")
    fill = p.cast(p.zeros((), np.float32) if fill_value is None else fill_value, images.dtype)
    require_rank(fill, 0, "fill_value")

    y, x, depth = _project(transforms, requested_size(size, "output_shape"))
    y, x = _FILL_MODES[fill_mode](y / depth, height), _FILL_MODES[fill_mode](x / depth, width)
    image = p.reshape(p.iota(batch, np.int32), (batch, 1, 1))

    def read(y: Value, x: Value) -> Value:
        return p.select(_is_inside(images.shape, y, x), _pixels(images, image, y, x), fill)

    def blend(position: Value, read_at: Callable[[Value], Value]) -> Value:
        below = p.floor(position)
        first, second = (p.cast(read_at(at), np.float32) for at in (below, below + 1))
        return _per_channel(below + 1 - position) * first + _per_channel(position - below) * second

    if interpolation == "NEAREST":
        result = read(_round(y), _round(x))
    else:
        result = blend(y, lambda row: blend(x, lambda column: read(row, column)))
    return p.select(_per_channel(p.equal(depth, 0)), fill, p.cast(result, images.dtype))
