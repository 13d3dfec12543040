"""Resizing, and its gradients.

Positions are computed in float32 and in TensorFlow's order, because their rounding picks pixels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_ints
from gpusess.ops.image import filters
from gpusess.ops.image.taps import Taps, along, resample, resample_gradient
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Array, Shape, Value

_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table, with this many steps a pixel.


def image_size(images: Value, name: str = "images") -> Shape:
    require_rank(images, 4, name)
    require(min(images.shape[1:]) > 0, f"{name} must not be empty, got shape {list(images.shape)}")
    return images.shape[1:3]


def requested_size(size: Value, name: str = "size") -> Shape:
    require(size.shape == (2,), f"{name} must hold height and width, got shape {list(size.shape)}")
    extents = static_ints(size, name)
    require(min(extents) > 0, f"{name} must be positive, got {list(extents)}")
    return extents


@dataclass(frozen=True)
class _Axis:
    """How the outputs along one axis lie over the inputs."""

    inputs: int
    outputs: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def scale(self) -> np.float32:
        ends = int(self.align_corners and self.inputs > 1 and self.outputs > 1)
        return np.float32(self.inputs - ends) / np.float32(self.outputs - ends)

    def _offsets(self) -> Array:
        """The distance of each output from the edge of the input."""
        steps = np.arange(self.outputs, dtype=np.float32)
        return (steps + 0.5 if self.half_pixel_centers else steps) * self.scale

    def _positions(self) -> Array:
        """Where each output lies, if the inputs lie at 0, 1, 2 and so on."""
        return self._offsets() - 0.5 if self.half_pixel_centers else self._offsets()

    def _clamped(self, sources: Array) -> Array:
        return np.clip(sources, 0, self.inputs - 1).astype(np.int32)

    def nearest(self) -> Taps:
        offsets = self._offsets().astype(np.float64)[:, None]
        sources = self._clamped(np.floor(offsets + 0.5 if self.align_corners else offsets))
        return Taps(sources, np.ones(sources.shape, np.float32))

    def linear(self) -> Taps:
        positions = self._positions()
        below, above = np.floor(positions), np.ceil(positions)
        weights = np.stack([1 - (positions - below), positions - below], axis=1)
        return Taps(self._clamped(np.stack([below, above], axis=1)), weights)

    def cubic(self) -> Taps:
        positions = self._positions()[:, None]
        below, reach = np.floor(positions), np.arange(-1, 3)
        fractions = np.rint((positions - below) * _BICUBIC_STEPS) / _BICUBIC_STEPS
        distances, sources = np.abs(reach - fractions), self._clamped(below + reach)
        if not self.half_pixel_centers:  # The older form repeats the pixels at the edges.
            return Taps(sources, filters.cubic(distances, 0, 0.75))
        is_inside = sources == below + reach
        return Taps(sources, filters.cubic(distances, 0, 0.5) * is_inside).normalized()

    def covered(self) -> Taps:
        """Weighs each input by how much of it an output covers."""
        edges = np.arange(self.outputs + 1, dtype=np.float32)[:, None] * self.scale
        starts, ends = edges[:-1], edges[1:]
        widest = np.max(np.ceil(ends) - np.floor(starts))
        sources = np.floor(starts) + np.arange(widest, dtype=np.float32)
        overlaps = np.minimum(sources + 1, ends) - np.maximum(sources, starts)
        # TensorFlow gives an output within one input its exact width, not the rounded difference.
        overlaps = np.where((sources < starts) & (sources + 1 > ends), self.scale, overlaps)
        return Taps(self._clamped(sources), np.maximum(overlaps, 0))


def _axes(inputs: Shape, outputs: Shape, align_corners: bool, half_pixel: bool) -> list[_Axis]:
    require(
        not (align_corners and half_pixel),
        "If half_pixel_centers is True, align_corners must be False.",
    )
    return [_Axis(*sizes, align_corners, half_pixel) for sizes in zip(inputs, outputs, strict=True)]


@op("ResizeNearestNeighbor")
def resize_nearest(
    images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    axes = _axes(image_size(images), requested_size(size), align_corners, half_pixel_centers)
    for number in (2, 1):  # Whole rows are the cheaper to repeat, so they go last.
        axis = axes[number - 1]
        if axis.inputs != axis.outputs:
            images = p.take(images, p.constant(axis.nearest().sources[:, 0]), number)
    return images


@op("ResizeBilinear")
def resize_bilinear(
    images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    axes = _axes(image_size(images), requested_size(size), align_corners, half_pixel_centers)
    # Unlike a weighted sum, this leaves a flat area exactly as it is, even once cast to integers.
    for number in (2, 1):
        axis = axes[number - 1]
        if axis.inputs != axis.outputs:
            sources, weights = axis.linear()
            below, above = (
                p.cast(p.take(images, p.constant(column), number), np.float32)
                for column in sources.T
            )
            images = below + (above - below) * along(weights[:, 1], number)
    return p.cast(images, np.float32)


@op("ResizeBicubic")
def resize_bicubic(
    images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    rows, columns = _axes(
        image_size(images), requested_size(size), align_corners, half_pixel_centers
    )
    return resample(p.cast(images, np.float32), rows.cubic(), columns.cubic())


@op("ResizeArea")
def resize_area(images: Value, size: Value, *, align_corners: bool) -> Value:
    rows, columns = _axes(image_size(images), requested_size(size), align_corners, False)
    sums = resample(p.cast(images, np.float32), rows.covered(), columns.covered())
    return sums * (1 / (rows.scale * columns.scale))


_GRADIENTS: dict[str, Callable[[_Axis], Taps]] = {
    "ResizeNearestNeighborGrad": _Axis.nearest,
    "ResizeBilinearGrad": _Axis.linear,
    "ResizeBicubicGrad": _Axis.cubic,
}


@op(*_GRADIENTS)
def resize_gradient(
    gradient: Value,
    original: Value,
    *,
    node: NodeContext,
    align_corners: bool,
    half_pixel_centers: bool,
) -> Value:
    """`original` is the image that was resized, or for the nearest neighbour just its size."""
    taps_of = _GRADIENTS[node.type]
    size = requested_size(original) if taps_of is _Axis.nearest else image_size(original)
    rows, columns = _axes(size, image_size(gradient, "grads"), align_corners, half_pixel_centers)
    result = resample_gradient(p.widen(gradient), taps_of(rows), taps_of(columns), size)
    return p.cast(result, node.output_dtypes[0].storage)


@np.errstate(all="ignore")
def _filter_taps(
    kernel: filters.Filter, antialias: bool, inputs: int, outputs: int, scale: Array, shift: Array
) -> Taps:
    step = 1 / scale
    stretch = np.maximum(step, 1) if antialias else np.float32(1)
    centers = (np.arange(outputs, dtype=np.float32)[:, None] + 0.5) * step - step * shift
    is_inside = (centers >= 0) & (centers <= inputs)
    centers = np.where(is_inside, centers, 0)
    reach = kernel.radius * stretch
    first = np.clip(np.ceil(centers - reach - 0.5), 0, inputs - 1)
    last = np.clip(np.floor(centers + reach - 0.5), 0, inputs - 1)
    sources = first + np.arange(np.max(last - first) + 1, dtype=np.float32)
    weights = kernel.weigh(np.abs((sources + 0.5 - centers) * (1 / stretch)))
    weights = np.where(is_inside & (sources <= last), weights, 0)
    return Taps(np.minimum(sources, last).astype(np.int32), weights).normalized()


def _scaling_taps(
    inputs: Shape, outputs: Shape, scale: Value, shift: Value, kernel_type: str, antialias: bool
) -> tuple[Taps, Taps]:
    kernel = kernel_type.lower()
    require(kernel in filters.FILTERS, f"Unrecognized kernel type: {kernel_type}")
    require(scale.shape == shift.shape == (2,), "scale and translation must each have shape [2]")
    require((scale.array > 0).all(), f"scale must be greater than zero, got {scale.array}")
    rows, columns = (
        _filter_taps(filters.FILTERS[kernel], antialias, *axis)
        for axis in zip(inputs, outputs, scale.array, shift.array, strict=True)
    )
    return rows, columns


@op("ScaleAndTranslate")
def scale_and_translate(
    images: Value, size: Value, scale: Value, shift: Value, *, kernel_type: str, antialias: bool
) -> Value:
    inputs, outputs = image_size(images), requested_size(size)
    taps = _scaling_taps(inputs, outputs, scale, shift, kernel_type, antialias)
    return resample(p.cast(images, np.float32), *taps)


@op("ScaleAndTranslateGrad")
def scale_and_translate_gradient(
    gradient: Value, images: Value, scale: Value, shift: Value, *, kernel_type: str, antialias: bool
) -> Value:
    inputs, outputs = image_size(images), image_size(gradient, "grads")
    taps = _scaling_taps(inputs, outputs, scale, shift, kernel_type, antialias)
    return resample_gradient(gradient, *taps, inputs)
