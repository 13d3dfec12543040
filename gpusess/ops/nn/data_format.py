"""Translating axis numbers and shape vectors from one layout to another."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require
from gpusess.ops.registry import op
from gpusess.primitives import Value


def _require_permutation(source: str, destination: str) -> None:
    require(len(source) in (4, 5), f"Source format must be of length 4 or 5, got {source!r}")
    require(
        sorted(source) == sorted(destination) and len(set(source)) == len(source),
        f"Destination and source format must determine a permutation, "
        f"got {source!r} and {destination!r}",
    )


@op("DataFormatDimMap")
def map_axes(axes: Value, *, src_format: str, dst_format: str) -> Value:
    _require_permutation(src_format, dst_format)
    table = p.constant([dst_format.index(letter) for letter in src_format], axes.dtype)
    return p.take(table, p.fmod(axes + table.size, table.size))


@op("DataFormatVecPermute")
def permute_vector(x: Value, *, src_format: str, dst_format: str) -> Value:
    """The vector may leave out the batch and the channels, and may hold pairs."""
    _require_permutation(src_format, dst_format)
    rank = len(src_format)
    require(
        x.ndim >= 1 and x.shape[0] in (rank, rank - 2) and x.shape[1:] in ((), (2,)),
        f"input must hold {rank} or {rank - 2} numbers or pairs, got shape {list(x.shape)}",
    )
    if x.shape[0] < rank:
        spatial = "HW" if rank == 4 else "DHW"
        src_format, dst_format = (
            "".join(letter for letter in letters if letter in spatial)
            for letters in (src_format, dst_format)
        )
        require(len(src_format) == len(spatial), f"the formats must hold the letters {spatial}")
    return p.take(x, p.constant([src_format.index(letter) for letter in dst_format], np.int32))
