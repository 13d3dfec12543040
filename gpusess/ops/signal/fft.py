"""Fourier transforms in one to three dimensions."""

from __future__ import annotations

from gpusess.ops.arguments import require, static_shape
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value
from gpusess.primitives.fourier import Transform, fourier, spectrum_shape


def _in_each_rank(*transforms: Transform) -> dict[str, tuple[Transform, int]]:
    return {
        transform.upper() + suffix: (transform, rank)
        for transform in transforms
        for rank, suffix in enumerate(("", "2D", "3D"), start=1)
    }


_COMPLEX_OPS = _in_each_rank("fft", "ifft")
_REAL_OPS = _in_each_rank("rfft", "irfft")


def _last_extents(x: Value, rank: int) -> Shape:
    require(x.ndim >= rank, f"the input must have rank {rank} or more, got shape {list(x.shape)}")
    return x.shape[-rank:]


@op(*_COMPLEX_OPS)
def complex_transform(x: Value, *, node: NodeContext) -> Value:
    transform, rank = _COMPLEX_OPS[node.type]
    return fourier(transform, x, _last_extents(x, rank))


@op(*_REAL_OPS)
def real_transform(x: Value, fft_length: Value, *, node: NodeContext) -> Value:
    transform, rank = _REAL_OPS[node.type]
    require(
        fft_length.shape == (rank,),
        f"fft_length must have shape [{rank}], got {list(fft_length.shape)}",
    )
    lengths = static_shape(fft_length, "fft_length")
    needed = lengths if transform == "rfft" else spectrum_shape(lengths)
    extents = _last_extents(x, rank)
    require(
        all(have == 0 or have >= need for have, need in zip(extents, needed, strict=True)),
        f"the input's last axes must be at least {list(needed)} long, got {list(extents)}",
    )
    return fourier(transform, x, lengths)
