"""Random crops for training, which keep enough of some object in view.

Sizes are rounded in float32, as in TensorFlow, so that the same seeds give the same crops.
"""

from __future__ import annotations

import numpy as np

from gpusess.ops.arguments import require, require_rank
from gpusess.ops.random import distributions, streams
from gpusess.ops.random.philox import Stream
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array

_WORDS_PER_ATTEMPT = 4  # At most: for the aspect ratio, the height and the corner.


class _Dice:
    """Draws the words of a stream one at a time."""

    def __init__(self, stream: Stream, count: int) -> None:
        words = distributions.draw(distributions.bits, stream, (count,), np.dtype(np.uint32))
        floats = distributions.draw(distributions.uniform, stream, (count,), np.dtype(np.float32))
        self._draws = zip(words.array.tolist(), floats.array, strict=True)

    def below(self, limit: int) -> int:
        return int(next(self._draws)[0] % limit)

    def between(self, low: np.float32, high: np.float32) -> np.float32:
        fraction: np.float32 = next(self._draws)[1]
        return fraction * (high - low) + low


def _propose(dice: _Dice, rows: int, columns: int, ratios: Array, areas: Array) -> Array | None:
    """Top, left, bottom and right of a crop, unless none of the drawn aspect ratio fits."""
    ratio = dice.between(*ratios)
    least, most = areas * columns * rows
    if least > most:
        return None

    def width_for(height: int) -> int:
        return int(np.rint(height * ratio))

    shortest, tallest = (int(np.rint(np.sqrt(area / ratio))) for area in (least, most))
    if width_for(tallest) > columns:
        tallest = int((columns + 0.5 - 1e-7) / float(ratio))
        tallest -= width_for(tallest) > columns
    height = min(tallest, rows)
    if shortest < height:
        height = shortest + dice.below(height - shortest + 1)
    # Rounding may have left the area just out of range.
    height += bool(height * width_for(height) < least)
    height -= bool(height * width_for(height) > most)
    width = width_for(height)
    if not (least <= height * width <= most and 0 < height <= rows and 0 < width <= columns):
        return None
    top, left = (dice.below(slack) if slack else 0 for slack in (rows - height, columns - width))
    return np.array([top, left, top + height, left + width])


def _covers_an_object(crop: Array, objects: Array, fraction: float | Array) -> bool:
    areas = np.prod(objects[:, 2:] - objects[:, :2], axis=1).astype(np.float32)
    shared = np.minimum(objects[:, 2:], crop[2:]) - np.maximum(objects[:, :2], crop[:2])
    covered = np.prod(np.maximum(shared, 0), axis=1).astype(np.float32)
    return bool(np.any((areas >= 1) & (covered / areas >= fraction)))


def _objects(boxes: Array, whole: Array, defaults_to_whole: bool) -> Array:
    """The boxes in pixels."""
    require(boxes.shape[2:] == (4,), f"boxes must have shape [_, _, 4], got {list(boxes.shape)}")
    require(((boxes >= 0) & (boxes <= 1)).all(), "box coordinates must be in [0, 1]")
    if not boxes.size:
        require(defaults_to_whole, "without boxes, use_image_if_no_bounding_boxes must be set")
        return whole[None]
    return (boxes.reshape(-1, 4) * np.tile(whole[2:], 2).astype(np.float32)).astype(int)


@host_op(
    "SampleDistortedBoundingBox",
    "SampleDistortedBoundingBoxV2",
    "StatelessSampleDistortedBoundingBox",
)
def sample_crop(
    image_size: Array,
    boxes: Array,
    coverage: Array | None = None,
    stateless_seed: Array | None = None,
    *,
    node: NodeContext,
    aspect_ratio_range: list[float],
    area_range: list[float],
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
    min_object_covered: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
) -> tuple[Array, Array, Array]:
    """The `begin` and `size` to slice the image by, and the crop as a box."""
    coverage = np.array(min_object_covered, np.float32) if coverage is None else coverage
    ratios, areas = np.array(aspect_ratio_range, np.float32), np.array(area_range, np.float32)
    require_rank(coverage, 0, "min_object_covered")
    require(coverage >= 0, "min_object_covered must not be negative")
    require(ratios.size == areas.size == 2, "each range must be a pair of numbers")
    require(((ratios > 0) & (ratios < np.inf)).all(), "aspect ratios must be positive")
    require(((areas > 0) & (areas <= 1)).all(), "area_range must lie in (0, 1]")
    require(max_attempts > 0, "max_attempts must be positive")
    require(image_size.shape == (3,), "image_size must hold height, width and channels")
    rows, columns, _ = image_size.tolist()
    require(0 <= rows < 2**31 and 0 <= columns < 2**31, "image_size is out of range")
    crop = np.array([0, 0, rows, columns])
    objects = _objects(boxes, crop, use_image_if_no_bounding_boxes)

    if stateless_seed is None:
        stream = streams.reserve_on_host(node, seed, seed2, max_attempts)
    else:
        stream = streams.stateless(stateless_seed)
    dice = _Dice(stream, _WORDS_PER_ATTEMPT * max_attempts)
    for _ in range(max_attempts):
        proposal = _propose(dice, rows, columns, ratios, areas)
        if proposal is not None and _covers_an_object(proposal, objects, coverage):
            crop = proposal
            break
    begin, size = np.append(crop[:2], 0), np.append(crop[2:] - crop[:2], -1)
    box = (crop / [rows, columns, rows, columns]).astype(np.float32).reshape(1, 1, 4)
    return begin.astype(image_size.dtype), size.astype(image_size.dtype), box
