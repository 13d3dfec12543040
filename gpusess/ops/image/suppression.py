"""Non-maximum suppression: keep the best boxes, and drop those that overlap a better one."""

from __future__ import annotations

import heapq
from collections.abc import Callable

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.primitives import Array

# From the numbers of `m` chosen boxes and of `n` candidates to their `[m, n]` overlaps.
type Overlap = Callable[[Array, Array], Array]

# Candidates that are compared with each other at once. Comparing all would be quadratic, and most
# are never reached; going one by one would spend the time in calls to NumPy.
_CHUNK = 128

_LOWEST_SCORE = np.array(np.finfo(np.float32).min)


def _scalar(x: Array, name: str) -> Array:
    require_rank(x, 0, name)
    return x


def _iou_threshold(threshold: Array) -> Array:
    require(0 <= _scalar(threshold, "iou_threshold").item() <= 1, "iou_threshold must be in [0, 1]")
    return threshold


def _output_limit(limit: Array) -> int:
    require(_scalar(limit, "max_output_size").item() >= 0, "max_output_size must not be negative")
    return int(limit)


def _intersection_over_union(boxes: Array) -> Overlap:
    """Boxes are pairs of opposite corners. Two without an area overlap by NaN."""
    corners = np.ascontiguousarray(boxes.T, np.float32)
    # The high corner, the negated low one and the area. An intersection has the lesser edges.
    table = np.empty((5, len(boxes)), np.float32)
    high = np.maximum(corners[:2], corners[2:], out=table[:2])
    sides = high + np.negative(np.minimum(corners[:2], corners[2:]), out=table[2:4])
    np.multiply(sides[0], sides[1], out=table[4])

    def overlap(chosen: Array, candidates: Array) -> Array:
        rows, columns = table.take(chosen, 1)[:, :, None], table.take(candidates, 1)[:, None]
        edges = np.minimum(rows[:4], columns[:4])
        shared = edges[:2]
        shared += edges[2:]
        np.maximum(shared, np.zeros(shared.shape, np.float32), out=shared)
        intersection: Array = shared[0]
        intersection *= shared[1]
        union = rows[4] + columns[4]
        union -= intersection
        intersection /= union
        return intersection

    return overlap


def _ranking(scores: Array, floor: Array) -> Array:
    """The numbers of the boxes above the floor, best first. Ties go to the earlier box."""
    (numbers,) = (scores > floor).nonzero()
    keys = -scores.take(numbers)
    if numbers.size > _CHUNK:  # The unstable sort is several times quicker, and mostly enough.
        order = keys.argsort()
        ranked = keys.take(order)
        if not np.count_nonzero(ranked[1:] == ranked[:-1]):
            return numbers.take(order)
    return numbers.take(keys.argsort(kind="stable"))


def _survivors(suppresses: Array) -> list[int]:
    """Go through the candidates in order, with those that are dropped as the bits of a number."""
    packed = np.packbits(suppresses, 1, bitorder="little")
    rows, width = packed.tobytes(), packed.shape[1]
    dropped, kept = 0, []
    for box in range(len(suppresses)):
        if not dropped >> box & 1:
            kept.append(box)
            dropped |= int.from_bytes(rows[box * width : (box + 1) * width], "little")
    return kept


def _select(overlap: Overlap, scores: Array, limit: int, threshold: Array, floor: Array) -> Array:
    """The numbers of the boxes that are kept, best first."""
    waiting = _ranking(scores, floor)
    kept = waiting[:0]
    while waiting.size and kept.size < limit:
        count = min(_CHUNK, 2 * (limit - kept.size) + 16)
        chunk, waiting = waiting[:count], waiting[count:]
        if kept.size:
            chunk = chunk[~np.logical_or.reduce(overlap(kept, chunk) > threshold)]
        if chunk.size > 1:
            chunk = chunk.take(_survivors(overlap(chunk, chunk) > threshold))
        kept = np.concatenate([kept, chunk])
    return kept[:limit].astype(np.int32)


def _select_softly(
    overlap: Overlap, scores: Array, limit: int, sigma: Array, floor: Array
) -> tuple[Array, Array]:
    """Soft-NMS (Bodla et al., 2017): each kept box lowers the scores of those that it overlaps.

    A score is brought up to date only when its box comes to the front of the queue.
    """
    boxes = np.flatnonzero(scores > floor)
    queue = list(zip((-scores[boxes]).tolist(), boxes.tolist(), strict=True))
    heapq.heapify(queue)
    scores, compared = scores.copy(), np.zeros(scores.size, int)
    kept: list[int] = []
    while queue and len(kept) < limit:
        _, box = heapq.heappop(queue)
        before = scores[box]
        overlaps = overlap(np.array(kept[compared[box] :], int), np.array([box]))[::-1, 0]
        overlaps = np.fmax(overlaps, 0)
        decays = np.exp(-0.5 / sigma * overlaps * overlaps).astype(scores.dtype)
        scores[box], compared[box] = np.cumprod(np.append(before, decays))[-1], len(kept)
        if scores[box] == before:
            kept.append(box)
        elif scores[box] > floor:
            heapq.heappush(queue, (-float(scores[box]), box))
    return np.array(kept, np.int32), scores[kept]


def _overlap_of(boxes: Array, scores: Array) -> Overlap:
    require_rank(scores, 1, "scores")
    if boxes.shape != (scores.size, 4):
        raise InvalidArgumentError.of(
            f"boxes must have shape [{scores.size}, 4] to match scores, got {list(boxes.shape)}"
        )
    return _intersection_over_union(boxes)


def _padded(x: Array, length: int) -> Array:
    padded = np.zeros((length, *x.shape[1:]), x.dtype)
    padded[: len(x)] = x
    return padded


@host_op("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(
    boxes: Array, scores: Array, limit: Array, threshold: Array, floor: Array = _LOWEST_SCORE
) -> Array:
    overlap, floor = _overlap_of(boxes, scores), _scalar(floor, "score_threshold")
    return _select(overlap, scores, _output_limit(limit), _iou_threshold(threshold), floor)


@host_op("NonMaxSuppression")
def suppress_v1(boxes: Array, scores: Array, limit: Array, *, iou_threshold: float) -> Array:
    return suppress(boxes, scores, limit, np.array(iou_threshold, np.float32))


@host_op("NonMaxSuppressionV4")
def suppress_v4(
    boxes: Array,
    scores: Array,
    limit: Array,
    threshold: Array,
    floor: Array,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Array, int]:
    kept = suppress(boxes, scores, limit, threshold, floor)
    return _padded(kept, int(limit)) if pad_to_max_output_size else kept, kept.size


@host_op("NonMaxSuppressionV5")
def suppress_v5(
    boxes: Array,
    scores: Array,
    limit: Array,
    threshold: Array,
    floor: Array,
    sigma: Array,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Array, Array, int]:
    require(_scalar(sigma, "soft_nms_sigma") >= 0, "soft_nms_sigma must not be negative")
    if sigma > 0:
        _iou_threshold(threshold)
        overlap, floor = _overlap_of(boxes, scores), _scalar(floor, "score_threshold")
        kept, kept_scores = _select_softly(overlap, scores, _output_limit(limit), sigma, floor)
    else:
        kept = suppress(boxes, scores, limit, threshold, floor)
        kept_scores = scores[kept]
    length = int(limit) if pad_to_max_output_size else kept.size
    return _padded(kept, length), _padded(kept_scores, length), kept.size


@host_op("NonMaxSuppressionWithOverlaps")
def suppress_with_overlaps(
    overlaps: Array, scores: Array, limit: Array, threshold: Array, floor: Array
) -> Array:
    require_rank(scores, 1, "scores")
    require(
        overlaps.shape == (scores.size, scores.size),
        f"overlaps must be square and match {scores.size} scores, got {list(overlaps.shape)}",
    )
    return _select(
        lambda chosen, candidates: overlaps.T[np.ix_(chosen, candidates)],
        scores,
        _output_limit(limit),
        _scalar(threshold, "overlap_threshold"),
        _scalar(floor, "score_threshold"),
    )


def _select_in_classes(
    boxes: Array, scores: Array, limit: int, threshold: Array, floor: Array
) -> tuple[Array, Array]:
    """The box and class numbers that one image keeps, best first."""
    chosen, classes = [np.empty(0, int)], [np.empty(0, int)]
    passes = scores > floor
    for label in np.flatnonzero(passes.any(axis=0)):
        candidates = np.flatnonzero(passes[:, label])
        overlap = _intersection_over_union(boxes[candidates, label])
        kept = _select(overlap, scores[candidates, label], limit, threshold, floor)
        chosen.append(candidates[kept])
        classes.append(np.full(kept.size, label))
    numbers, labels = np.concatenate(chosen), np.concatenate(classes)
    order = np.argsort(-scores[numbers, labels], kind="stable")
    return numbers[order], labels[order]


@host_op("CombinedNonMaxSuppression")
def suppress_combined(
    boxes: Array,
    scores: Array,
    class_limit: Array,
    total_limit: Array,
    threshold: Array,
    floor: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, Array, Array, Array]:
    require_rank(scores, 3, "scores")
    batch, count, classes = scores.shape
    require(
        boxes.shape in ((batch, count, 1, 4), (batch, count, classes, 4)),
        f"boxes must have shape [{batch}, {count}, 1 or {classes}, 4], got {list(boxes.shape)}",
    )
    per_class = int(_scalar(class_limit, "max_size_per_class"))
    total = int(_scalar(total_limit, "max_total_size"))
    require(min(per_class, total) > 0, "max_size_per_class and max_total_size must be positive")
    threshold, floor = _iou_threshold(threshold), _scalar(floor, "score_threshold")
    length = min(total, per_class * classes) if pad_per_class else total

    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    kept_boxes = np.zeros((batch, length, 4), np.float32)
    kept_scores, kept_classes = np.zeros((2, batch, length), np.float32)
    found = np.zeros(batch, np.int32)
    for image in range(batch):
        selection = _select_in_classes(boxes[image], scores[image], per_class, threshold, floor)
        numbers, labels = (x[:length] for x in selection)
        found[image] = numbers.size
        kept_boxes[image, : numbers.size] = boxes[image, numbers, labels]
        kept_scores[image, : numbers.size] = scores[image, numbers, labels]
        kept_classes[image, : numbers.size] = labels
    return kept_boxes.clip(0, 1) if clip_boxes else kept_boxes, kept_scores, kept_classes, found
