"""Flattens nested fetches, and puts results back into the same nesting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpusess.graph.contexts import require_outermost
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.sparse import components

type Packer = Callable[[Sequence[Any]], Any]


class Fetches:
    """`pack` takes the values of `tensors`, in order, and gives what the caller asked for."""

    def __init__(self, graph: Graph, fetches: Any) -> None:
        self._graph = graph
        self.tensors: dict[Tensor, int] = {}
        self.targets: dict[Operation, None] = {}
        self.pack = self._packer(fetches)
        is_plain = not self.targets and not any(x.dtype.is_quantized for x in self.tensors)
        is_sequence = type(fetches) in (list, tuple) and is_flat(fetches)
        if is_plain and is_sequence and len(fetches) == len(self.tensors):
            self.pack = type(fetches)

    @property
    def elements(self) -> list[Tensor | Operation]:
        return [*self.tensors, *self.targets]

    def _packer(self, fetch: Any) -> Packer:
        fetch = components(fetch)
        kind: Any = type(fetch)
        if isinstance(fetch, Mapping):
            named = {key: self._packer(item) for key, item in fetch.items()}
            first = (fetch.default_factory,) if isinstance(fetch, defaultdict) else ()
            return lambda values: kind(*first, {key: pack(values) for key, pack in named.items()})
        if isinstance(fetch, list | tuple):
            parts = [self._packer(item) for item in fetch]
            make = getattr(kind, "_make", kind)
            return lambda values: make([pack(values) for pack in parts])
        try:
            element = self._graph.as_graph_element(fetch)
        except TypeError as error:
            raise TypeError(f"Cannot fetch {fetch!r}: {error}") from None
        except (KeyError, ValueError) as error:
            raise ValueError(f"Cannot fetch {fetch!r}: {error.args[0]}") from None
        if isinstance(element, Operation):
            self.targets[element] = None
            return lambda values: None
        index = self.tensors.setdefault(require_outermost(element), len(self.tensors))
        if element.dtype.is_quantized:
            record = element.dtype.as_numpy_dtype
            return lambda values: np.asarray(values[index]).view(record)[()]
        return lambda values: values[index]


def is_flat(fetches: Any) -> bool:
    items = fetches.values() if isinstance(fetches, Mapping) else fetches
    return not any(isinstance(components(item), Mapping | list | tuple) for item in items)
