"""Writes a launch as a CUDA C kernel over the loops of loops.cuh and tiles.cuh."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import resources

import numpy as np

from gpusess.compiler.kernel import Buffer
from gpusess.primitives.reduction import identity_of
from gpusess.primitives.value import Dtype
from gpusess_gpu.codegen import threads
from gpusess_gpu.codegen.expressions import c_type, combination, converted, widened
from gpusess_gpu.codegen.nests import Fold, Nest, Routine, Transform, loading
from gpusess_gpu.codegen.packs import PACK, PACK_BYTES, can_pack, lies_along
from gpusess_gpu.codegen.schedule import Chain, Launch, nests_of
from gpusess_gpu.codegen.threads import THREADS, Deal
from gpusess_gpu.codegen.tiles import Tile, tile_of
from gpusess_gpu.codegen.writer import Indices, Source, Writer

_HEADERS = ("numbers", "loops", "tiles", "routines")
_FOLD_SHARED_BYTES = THREADS * PACK_BYTES
_INT32_REACH = 2**30  # Leaves room for the loops to overshoot.
_FLOAT32 = np.dtype(np.float32)


@functools.cache
def prelude() -> str:
    folder = resources.files("gpusess_gpu.codegen")
    headers = [(folder / f"{name}.cuh").read_text() for name in _HEADERS]
    return "\n".join([f"constexpr int THREADS = {THREADS}, PACK = {PACK};", *headers])


def render(launch: Launch, is_moving: Callable[[Buffer], bool]) -> Source:
    nests = nests_of(launch)
    sizes = [nest.size * 2 for nest in nests] + [nest.count for nest in nests]
    sizes += [access.buffer.size for nest in nests for access in (nest.store, *nest.reads())]
    out = Writer(np.dtype(np.int32 if max(sizes) < _INT32_REACH else np.int64), is_moving)
    out.line("Index block = blockIdx.x;")
    for chain in launch[:-1]:
        blocks = out.number(chain.blocks)
        with out.block(f"if (block < {blocks})"):
            _chain(out, chain)
            out.line("return;")
        out.line(f"block -= {blocks};")
    _chain(out, launch[-1])
    return out.finish(sum(chain.blocks for chain in launch))


def _instance(loop: str, *parameters: int) -> str:
    return f"{loop}<{', '.join(str(parameter).lower() for parameter in parameters)}>"


def _chain(out: Writer, chain: Chain) -> None:
    _place_in_shared_memory(out, chain)
    if not tile_of(chain.nests[0]):  # Which first works out where it is.
        out.line("await_earlier_kernels();")
    unpublished: set[Buffer] = set()
    for nest in chain.nests:
        if any(read.buffer in unpublished for read in nest.reads()):
            out.line("__syncthreads();")
            unpublished.clear()
        unpublished.add(nest.store.buffer)
        with out.block(""):
            if tile := tile_of(nest):
                _tile(out, nest, tile)
                continue
            if isinstance(nest.anchor, Transform):
                _transform(out, nest, nest.anchor)
                continue
            share = chain.share(nest.size)
            out.line(f"Span<Index> span(block, {out.number(share)}, {out.number(nest.size)});")
            if isinstance(nest.anchor, Fold):
                _fold(out, nest, nest.anchor, threads.deal(nest, share))
            else:
                _map(out, nest, threads.deal(nest, share))


def _place_in_shared_memory(out: Writer, chain: Chain) -> None:
    """A block holds only its own rows of a private buffer, so element 0 lies before them."""
    place = _FOLD_SHARED_BYTES
    for buffer, size in chain.private.items():
        name = out.in_shared_memory[buffer] = f"s{len(out.in_shared_memory)}"
        first = f"block * {out.number(chain.share(buffer.size))} / PACK * PACK"
        out.line(f"auto* const {name} = ({c_type(buffer.dtype)}*)(shared + {place}) - {first};")
        place += size
        out.use_shared_memory(place)


def _write_finish(out: Writer, nest: Nest, indices: Indices, total: Dtype) -> None:
    with out.function("finish", f"{indices.declared}, {indices.pack(total)} total"):
        out.return_pack(nest.expression, indices, "total.at[j]")
    out.write_store(nest.store, indices)


def _write_combine(out: Writer, combiner: str, dtype: Dtype) -> None:
    with out.function("combine", f"{c_type(dtype)} x, {c_type(dtype)} y"):
        out.line(f"return {combination(combiner, 'x', 'y', dtype)};")


def _map(out: Writer, nest: Nest, deal: Deal) -> None:
    indices = Indices({"i": nest.output_axes}, "i", deal.width)
    with out.function("compute", indices.declared):
        found = _call(out, nest.anchor, indices) if isinstance(nest.anchor, Routine) else ""
        out.return_pack(nest.expression, indices, found)
    out.write_store(nest.store, indices)
    out.line(f"{_instance('map', deal.width, deal.batch)}(span, compute, store);")


def _call(out: Writer, routine: Routine, indices: Indices) -> str:
    arguments = [f"&{out.element(operand, indices)}" for operand in routine.operands]
    arguments.append(f"Index({indices.position(routine.coordinate)})")
    arguments += map(out.number, routine.numbers)
    if routine.combiner:
        _write_combine(out, routine.combiner, routine.dtype)
        arguments.append("combine")
    return f"{routine.name}({', '.join(arguments)})"


def _fold(out: Writer, nest: Nest, fold: Fold, deal: Deal) -> None:
    dtype, is_guarded = widened(fold.dtype), bool(fold.guards)
    outputs = Indices({"i": nest.output_axes}, "i", 1 if deal.along_terms else deal.width)
    axes = {"i": nest.output_axes, "k": nest.term_axes}
    terms = Indices(axes, "k" if deal.along_terms else "i", deal.width)
    total = "total.at[0]" if deal.along_terms else "total.at[j]"
    _write_combine(out, fold.combiner, dtype)
    with out.function("accumulate", f"{outputs.pack(dtype)} total, {terms.declared}"):
        if is_guarded:
            out.line(f"const bool is_admitted = {terms.admits(fold.guards)};")
        with out.each_element(fold.expression, terms, is_guarded=is_guarded) as term:
            if fold.is_sum_of_products and dtype.kind == "f":
                result = f"fma({converted('v0', dtype)}, {converted('v1', dtype)}, {total})"
            else:
                combine = "fmax" if fold.skips_nan else "combine"
                result = f"{combine}({total}, {converted(term, dtype)})"
            out.line(f"{total} = {f'is_admitted ? {result} : {total}' if is_guarded else result};")
        out.line("return total;")
    _write_finish(out, nest, outputs, dtype)
    out.use_shared_memory(_FOLD_SHARED_BYTES)
    # A count that is compiled in lets the loop over the terms fold away.
    is_one_turn = deal.batch * deal.lanes * deal.width // outputs.width >= nest.count
    count = f"Index({nest.count})" if is_one_turn else out.number(nest.count)
    start = np.finfo(dtype).min if fold.skips_nan else identity_of(fold.combiner, dtype)
    bodies = "accumulate, combine, finish, store"
    out.line(f"{_instance('fold', *deal)}(span, {count}, {out.scalar(start)}, shared, {bodies});")


def _transform(out: Writer, nest: Nest, transform: Transform) -> None:
    matrix, tiles = transform
    side, span = len(matrix), len(matrix[0])
    indices = Indices({"tile": (0, 1, 2), "y": (3,), "x": (4,), "channel": (5,)}, "channel", 1)
    with out.function("load", indices.declared):
        out.line(f"return {out.element(tiles, indices)};")
    with out.function("apply", "const float* line, int row"):
        for row, factors in enumerate(matrix):
            first, *terms = (f"{c!r}f, line[{i}]" for i, c in enumerate(factors) if c)
            total = first.replace(",", " *")
            for term in terms:
                total = f"fmaf({term}, {total})"
            out.line(f"if (row == {row}) return {total};")
        out.line("return 0.0f;")
    axes = {"image": (0,), "y": (1,), "x": (2,), "channel": (3,)}
    _write_finish(out, nest, Indices(axes, "channel", 1), _FLOAT32)
    loop = _instance("transform", span, side, *nest.shape[1:])
    out.line(f"{loop}(block, {out.number(transform.threads)}, load, apply, finish, store);")


def _tile(out: Writer, nest: Nest, tile: Tile) -> None:
    product, fold = nest.product, nest.anchor
    assert product and isinstance(fold, Fold)
    sides = ("left", product.rows, product.columns), ("right", product.columns, product.rows)
    parameters = list(tile)
    for (name, lines, others), factor in zip(sides, fold.expression.loads, strict=True):
        axes = {"b": product.batch, "line": lines, "k": product.terms}
        guards = [x for x in fold.guards if not any(x.coordinate.permuted(others).strides)]
        packed = "k" if lies_along(factor.layout, product.terms, lines) else "line"
        indices = Indices(axes, packed, PACK if can_pack([factor], axes[packed], guards) else 1)
        with out.function(name, f"{indices.declared}, bool is_term"):
            out.line(f"auto result = repeated<{indices.width}>(0.0f);")
            is_read = " & ".join(filter(None, ["is_term", indices.admits(guards)]))
            with out.block(f"if ({is_read})"), out.each_element(loading(factor), indices) as x:
                out.line(f"result.at[j] = float({x});")
            out.line("return result;")
        parameters += indices.width, packed == "k"

    is_light = len(nest.expression.steps) <= threads.SHORT_EXPRESSION
    per_thread = tile.rows // tile.down * tile.columns // THREADS
    is_packed = can_pack([nest.store, *nest.expression.loads], product.columns)
    width = PACK if is_light and is_packed and per_thread >= PACK else 1
    axes = {"b": product.batch, "m": product.rows, "n": product.columns}
    _write_finish(out, nest, Indices(axes, "n", width), _FLOAT32)
    out.use_shared_memory(tile.shared_bytes)
    loop = _instance("tile", *parameters, width, min(per_thread // width, 4) if is_light else 1)
    extents = ", ".join(out.number(nest.extent(axes)) for axes in product[1:])
    out.line(f"{loop}(block, {extents}, shared, left, right, finish, store);")
