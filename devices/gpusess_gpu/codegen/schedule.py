"""Merges nests into few launches, and sorts launches into waves that can run side by side.

Two merges save launches. A *chain* runs dependent nests one after another in the same blocks,
which is right if each block reads only the rows that it wrote itself: softmax and normalisations
are such chains, and so is any run of nests small enough for one block. A *launch* then gives
independent chains a range of blocks each.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from gpusess.compiler.kernel import Access, Buffer, Expression, Kernel
from gpusess.compiler.memory import lay_out_scratch
from gpusess_gpu.codegen import threads
from gpusess_gpu.codegen.nests import Fold, LibraryCall, Nest, Routine, Task, Transform
from gpusess_gpu.codegen.packs import PACK, PACK_BYTES
from gpusess_gpu.codegen.threads import FULL_DEVICE, THREADS
from gpusess_gpu.codegen.tiles import tile_count, tile_of

ALIGNMENT = 256  # Of buffers, in bytes. cuBLAS asks this of its workspace.

_LAUNCH_COST = 64  # In the time that a thread takes for one term.
_MOST_NESTS = 12  # In a launch, to bound its compile time.
_MOST_ARGUMENTS = 200  # A launch has 4 KiB for them.
_SEARCH_COST = 16
_MOST_PRIVATE_BYTES = 32 << 10  # Of a block's shared memory.


@dataclass(eq=False)
class Chain:
    """Each nest's outputs, in row-major order, are cut into `rows` equal runs. What a nest reads
    of another's, it reads from the run of the same number.

    `private` buffers are used by this chain alone, and take that many bytes of shared memory.
    """

    nests: list[Nest]
    rows: int
    private: dict[Buffer, int] = field(default_factory=dict)

    @functools.cached_property
    def rows_per_block(self) -> int:
        """Enough to keep a block busy in every nest; or, if that would leave the device with
        few blocks, in the nest that has the most work."""
        wishes = {x: math.ceil(threads.natural_share(x) * self.rows / x.size) for x in self.nests}
        most = max(wishes.values())
        return most if self.rows >= most * FULL_DEVICE else wishes[max(self.nests, key=_work)]

    @property
    def blocks(self) -> int:
        return _blocks_of_its_own(self.nests[0]) or math.ceil(self.rows / self.rows_per_block)

    def share(self, size: int) -> int:
        """How many of the outputs of a nest, or of the elements of a buffer, fall to a block."""
        return min(self.rows_per_block, self.rows) * (size // self.rows)

    @property
    def time(self) -> float:
        return sum(map(_work, self.nests)) / (THREADS * min(self.blocks, FULL_DEVICE))


type Launch = list[Chain]
type Wave = list[Launch | LibraryCall]


def _blocks_of_its_own(nest: Nest) -> int | None:
    """Those of a nest that is not cut into runs of outputs, and so cannot be chained."""
    if isinstance(nest.anchor, Transform):
        return math.ceil(nest.anchor.threads / THREADS)
    return tile_count(nest, tile) if (tile := tile_of(nest)) else None


def _work(nest: Nest) -> float:
    def cost(expression: Expression) -> float:
        return max(1, len(expression.steps) / 8)

    if isinstance(nest.anchor, Fold):
        return nest.size * (cost(nest.expression) + nest.count * cost(nest.anchor.expression))
    return nest.size * (cost(nest.expression) + _SEARCH_COST * isinstance(nest.anchor, Routine))


def _fits_one_launch(nests: Sequence[Nest]) -> bool:
    expressions = (expression for nest in nests for expression in nest.expressions)
    arguments = 4 * len(nests) + sum(len(x.loads) + len(x.scalars) for x in expressions)
    return len(nests) <= _MOST_NESTS and arguments <= _MOST_ARGUMENTS


def _stays_in_its_row(access: Access, rows: int) -> bool:
    """Whether each of `rows` runs of the index space touches only that run of the buffer."""
    pitch, rest = divmod(access.buffer.size, rows)
    lowest = highest = access.layout.offset
    for size, stride in zip(access.layout.shape, access.layout.strides, strict=True):
        taken = math.gcd(size, rows)
        if taken not in (size, rows):
            return False
        rows, size = rows // taken, size // taken
        if taken > 1 and stride * size != pitch * rows:
            return False
        lowest += min(stride, 0) * (size - 1)
        highest += max(stride, 0) * (size - 1)
    return not rest and lowest >= 0 and highest < pitch


def _joined(chains: Sequence[Chain], nest: Nest) -> Chain | None:
    """One chain of independent chains and a nest that reads them, if that is right and pays."""
    earlier = [x for chain in chains for x in chain.nests]
    nests = [*earlier, nest]
    if not _fits_one_launch(nests) or any(map(_blocks_of_its_own, nests)):
        return None
    passed = {x.store.buffer for x in earlier} & {read.buffer for read in nest.reads()}
    accesses = [x for x in (*(x.store for x in earlier), *nest.reads()) if x.buffer in passed]
    common = math.gcd(*(chain.rows for chain in chains))
    prefixes = (
        () if any(map(nest.searches, passed)) else itertools.accumulate(nest.shape, operator.mul)
    )
    candidates = {math.gcd(common, prefix) for prefix in prefixes}
    valid = (rows for rows in candidates if all(_stays_in_its_row(x, rows) for x in accesses))
    joined = Chain(nests, max(valid, default=1))
    apart = max(chain.time for chain in chains) + _LAUNCH_COST + Chain([nest], nest.size).time
    return joined if joined.time <= apart else None


def _chains_by_wave(tasks: Collection[Task]) -> dict[Chain | LibraryCall, int]:
    """A task goes into the wave after its last producer's, or joins the producers in that wave."""
    writers: dict[Buffer, list[Task]] = defaultdict(list)
    home: dict[Task, Chain | LibraryCall] = {}
    waves: dict[Chain | LibraryCall, int] = {}

    def producers(task: Task) -> list[Chain | LibraryCall]:
        return list(dict.fromkeys(home[x] for read in task.reads() for x in writers[read.buffer]))

    for task in tasks:
        sources = producers(task)
        wave = max((waves[source] for source in sources), default=-1)
        latest = [source for source in sources if waves[source] == wave]
        chains = [source for source in latest if isinstance(source, Chain)]
        can_join = isinstance(task, Nest) and latest and len(chains) == len(latest)
        if can_join and isinstance(task, Nest) and (joined := _joined(chains, task)):
            for chain in chains:
                del waves[chain]
            waves[joined] = wave
            home.update(dict.fromkeys(joined.nests, joined))
        else:
            home[task] = Chain([task], task.size) if isinstance(task, Nest) else task
            waves[home[task]] = wave + 1
        writers[task.store.buffer].append(task)

    # What needs nothing, such as padding, waits until it is needed, so as not to hold memory.
    needed_by: dict[Chain | LibraryCall, int] = {}
    for task in tasks:
        for source in producers(task):
            if waves[source] == 0 and source is not home[task]:
                needed_by[source] = min(waves[home[task]], needed_by.get(source, len(tasks)))
    return waves | {source: wave - 1 for source, wave in needed_by.items()}


def nests_of(launch: Launch) -> list[Nest]:
    return [nest for chain in launch for nest in chain.nests]


def _packed(units: Sequence[Chain | LibraryCall]) -> Wave:
    """Small chains share launches. A large one keeps its own, and so its own register count."""
    wave: Wave = []
    small: Launch = []
    for unit in units:
        if isinstance(unit, LibraryCall):
            wave.append(unit)
        elif unit.blocks > 2 * FULL_DEVICE:
            wave.append([unit])
        elif small and _fits_one_launch(nests_of([*small, unit])):
            small.append(unit)
        else:
            small = [unit]
            wave.append(small)
    return wave


def _keep_private(units: Collection[Chain | LibraryCall]) -> None:
    users: dict[Buffer, set[Chain | LibraryCall]] = defaultdict(set)
    guarded: set[Buffer] = set()  # These may be read at element 0, whatever the row.
    for unit in units:
        for task in unit.nests if isinstance(unit, Chain) else [unit]:
            for access in (task.store, *task.reads()):
                users[access.buffer].add(unit)
            if isinstance(task, Nest) and isinstance(task.anchor, Fold) and task.anchor.guards:
                guarded.update(load.buffer for load in task.anchor.expression.loads)
    for buffer, (chain, *others) in users.items():
        if isinstance(chain, Chain) and buffer.kind == "scratch" and not others:
            # A block's rows may start in the middle of a pack.
            size = (chain.share(buffer.size) + PACK) * buffer.dtype.itemsize
            size += -size % PACK_BYTES
            if buffer not in guarded and sum(chain.private.values()) + size <= _MOST_PRIVATE_BYTES:
                chain.private[buffer] = size


def schedule(tasks: Collection[Task]) -> list[Wave]:
    units: dict[int, list[Chain | LibraryCall]] = defaultdict(list)
    waves = _chains_by_wave(tasks)
    _keep_private(waves)
    for unit, wave in waves.items():
        units[wave].append(unit)
    return [_packed(units[wave]) for wave in sorted(units)]


def accesses_of(wave: Wave) -> Iterator[Access]:
    for unit in wave:
        if isinstance(unit, LibraryCall):
            yield from (*unit.operands, unit.store, Access(unit.workspace, unit.store.layout))
        else:
            for chain in unit:
                for nest in chain.nests:
                    yield from (
                        x for x in (*nest.reads(), nest.store) if x.buffer not in chain.private
                    )


def lay_out(waves: Sequence[Wave]) -> int:
    """Place the scratch buffers, and give their total size. Those of one wave never overlap."""
    lifetimes = []
    for wave in waves:
        used = tuple(access for access in accesses_of(wave) if access.buffer.kind == "scratch")
        if used:
            lifetimes += [Kernel((), Expression((), (), ()), access) for access in used]
            lifetimes.append(Kernel((), Expression((), used, ()), used[0]))
    return lay_out_scratch(lifetimes, ALIGNMENT)
