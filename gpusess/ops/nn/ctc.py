"""Connectionist temporal classification: the loss, and the two decoders.

Logits are `[time, batch, classes]`, and the last class is the blank unless an attribute says
otherwise. Labels and decoded sequences are sparse tensors.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpusess.errors import FailedPreconditionError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.primitives import Array


def _sequences(logits: Array, lengths: Array) -> list[Array]:
    """Each batch entry's `[length, classes]` logits."""
    require_rank(logits, 3, "inputs")
    require_rank(lengths, 1, "sequence_length")
    steps, batch, classes = logits.shape
    require(steps and batch and classes, f"inputs must not be empty: {list(logits.shape)}")
    if len(lengths) != batch or lengths.max() > steps:
        raise FailedPreconditionError.of(
            f"sequence_length must hold {batch} lengths of at most {steps}"
        )
    require(lengths.min() >= 0, "sequence_length must not be negative")
    return [logits[:length, entry] for entry, length in enumerate(lengths)]


def _log_softmax(logits: Array) -> Array:
    wide = logits.astype(np.float64)
    result: Array = wide - np.logaddexp.reduce(wide, axis=1, keepdims=True)
    return result


def _merge_repeats(labels: Array) -> Array:
    result: Array = labels[np.diff(labels, prepend=-1) != 0]
    return result


def _to_sparse(rows: Sequence[Array]) -> tuple[Array, Array, Array]:
    lengths = [len(row) for row in rows]
    indices = np.argwhere(np.arange(max(lengths)) < np.array(lengths)[:, None])
    shape = np.array([len(rows), max(lengths)], np.int64)
    return indices.astype(np.int64), np.concatenate(rows).astype(np.int64), shape


def _label_rows(indices: Array, values: Array, batch: int) -> list[Array]:
    require(
        indices.ndim == 2 and indices.shape[1] == 2 and values.shape == indices.shape[:1],
        f"labels must be a sparse matrix, got shapes {list(indices.shape)}, {list(values.shape)}",
    )
    require((indices >= 0).all() and (indices[:, 0] < batch).all(), "a label is out of bounds")
    rows, columns = np.diff(indices, axis=0).T
    require(((rows > 0) | ((rows == 0) & (columns > 0))).all(), "the labels are out of order")
    return np.split(values, np.searchsorted(indices[:, 0], np.arange(1, batch)))


def _arrivals(emissions: Array, states: Array, blank: int, merge_repeated: bool) -> Array:
    """The log probability of being in each state at each time, before that time's emission."""
    may_stay = merge_repeated | (states == blank)
    may_skip = (states[2:] != blank) & ~(merge_repeated & (states[2:] == states[:-2]))
    arrivals = np.full(emissions.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(emissions)):
        before, now = arrivals[time - 1] + emissions[time - 1], arrivals[time]
        now[may_stay] = before[may_stay]
        now[1:] = np.logaddexp(now[1:], before[:-1])
        np.logaddexp(now[2:], before[:-2], out=now[2:], where=may_skip)
    return arrivals


def _loss_and_gradient(logits: Array, labels: Array, merge_repeated: bool) -> tuple[float, Array]:
    blank = logits.shape[1] - 1
    states = np.full(2 * len(labels) + 1, blank)  # The labels, with blanks between and around them.
    states[1::2] = labels
    log_probabilities = _log_softmax(logits)
    emissions = log_probabilities[:, states]
    forward = _arrivals(emissions, states, blank, merge_repeated)
    backward = _arrivals(emissions[::-1, ::-1], states[::-1], blank, merge_repeated)[::-1, ::-1]
    through = forward + emissions + backward
    total = np.logaddexp.reduce(through[0])
    gradient = np.exp(log_probabilities)
    if total > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


@host_op("CTCLoss")
def ctc_loss(
    logits: Array,
    label_indices: Array,
    label_values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    require_rank(logits, 3, "inputs")
    steps, batch, classes = logits.shape
    require(
        lengths.shape == (batch,) and (lengths <= steps).all(),
        f"sequence_length must hold {batch} lengths of at most {steps}",
    )
    rows = _label_rows(label_indices, label_values, batch)
    losses, gradient = np.zeros(batch, logits.dtype), np.zeros_like(logits)
    for entry, (sequence, row) in enumerate(zip(_sequences(logits, lengths), rows, strict=True)):
        require(row.size, f"Labels length is zero in batch {entry}")
        labels = row[row < classes - 1]  # Larger ones pad the end of a row.
        require(
            (labels >= 0).all() and np.array_equal(labels, row[: len(labels)]),
            f"the labels of batch entry {entry} must be in [0, {classes - 1}), got {row.tolist()}",
        )
        if preprocess_collapse_repeated:
            labels = _merge_repeats(labels)
        require(
            len(labels) <= len(sequence) or ignore_longer_outputs_than_inputs,
            f"Not enough time for target transition sequence (required: {len(labels)}, "
            f"available: {len(sequence)}) in batch entry {entry}",
        )
        if len(sequence) >= max(len(labels), 1):
            losses[entry], gradient[: len(sequence), entry] = _loss_and_gradient(
                sequence, labels, ctc_merge_repeated
            )
    return losses, gradient


@host_op("CTCGreedyDecoder")
def greedy_decode(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, ...]:
    sequences, classes = _sequences(logits, lengths), logits.shape[2]
    require(-classes <= blank_index < classes, f"blank_index must be in [{-classes}, {classes})")
    paths = [sequence.argmax(axis=1) for sequence in sequences]
    if merge_repeated:
        paths = [_merge_repeats(path) for path in paths]
    costs = np.array([[-sequence.max(axis=1).sum()] for sequence in sequences], logits.dtype)
    return *_to_sparse([path[path != blank_index % classes] for path in paths]), costs


@dataclass(eq=False)
class _Prefix:
    """A node of the tree of label sequences, with the log probabilities of the paths to it."""

    parent: _Prefix | None = None
    label: int = -1
    ending_in_blank: float = -np.inf
    ending_in_label: float = -np.inf
    total: float = -np.inf
    children: dict[int, _Prefix] = field(default_factory=dict)

    def labels(self) -> Array:
        reverse, prefix = [], self
        while prefix.parent:
            reverse.append(prefix.label)
            prefix = prefix.parent
        return np.array(reverse[::-1], np.int64)

    def score(self, ending_in_blank: float, ending_in_label: float) -> None:
        self.ending_in_blank, self.ending_in_label = ending_in_blank, ending_in_label
        self.total = np.logaddexp(ending_in_blank, ending_in_label)


def _advance(beam: list[_Prefix], emissions: Array, width: int) -> list[_Prefix]:
    """The beam one step later, best first. It prunes in TensorFlow's order, which can matter."""
    before = {prefix: (prefix.total, prefix.ending_in_blank) for prefix in beam}
    for prefix in beam:
        in_label = prefix.ending_in_label
        if prefix.parent in before:
            total, in_blank = before[prefix.parent]
            from_parent = in_blank if prefix.label == prefix.parent.label else total
            in_label = np.logaddexp(in_label, from_parent)
        prefix.score(before[prefix][0] + emissions[-1], in_label + emissions[prefix.label])

    arrival = itertools.count()  # Breaks ties, for prefixes have no order.
    kept = sorted((prefix.total, next(arrival), prefix) for prefix in beam)

    def threshold() -> float:
        return kept[0][0] if len(kept) >= width else -np.inf

    dropped = set()
    for prefix, (total, in_blank) in before.items():
        if prefix in dropped or not total > threshold():
            continue
        is_repeat = np.arange(len(emissions) - 1) == prefix.label
        scores = emissions[:-1] + np.where(is_repeat, in_blank, total)
        promising = np.flatnonzero(scores > threshold()).tolist()
        for label in sorted({*promising, *prefix.children}):
            child = prefix.children.setdefault(label, _Prefix(prefix, label))
            if child.total > -np.inf:  # It is in the beam, and has this score already.
                continue
            if not scores[label] > threshold():
                dropped.add(child)
                continue
            if len(kept) >= width:
                heapq.heappop(kept)[2].score(-np.inf, -np.inf)
            child.score(-np.inf, scores[label])
            heapq.heappush(kept, (child.total, next(arrival), child))
    return [prefix for *_, prefix in sorted(kept, key=lambda item: (-item[0], item[1]))]


@host_op("CTCBeamSearchDecoder")
def beam_search_decode(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[list[Array] | Array, ...]:
    require(0 < top_paths <= beam_width, "requested more paths than the beam width.")
    beams = []
    for sequence in _sequences(logits, lengths):
        beam = [_Prefix(ending_in_blank=0.0, total=0.0)]
        for emissions in _log_softmax(sequence):
            beam = _advance(beam, emissions, beam_width)
        require(len(beam) >= top_paths, "Less leaves in the beam search than requested.")
        beams.append([(prefix.labels(), prefix.total) for prefix in beam[:top_paths]])
    decoded = [
        _to_sparse([_merge_repeats(labels) if merge_repeated else labels for labels, _ in ranked])
        for ranked in zip(*beams, strict=True)
    ]
    totals = np.array([[total for _, total in paths] for paths in beams], logits.dtype)
    return *map(list, zip(*decoded, strict=True)), totals
