"""A graph pickles as its MetaGraph: nodes, functions and collections, but no session's state."""

from __future__ import annotations

from typing import Any

from gpusess.formats.schema import Message
from gpusess.graph.graph import Graph
from gpusess.graph.meta_graph import export_scoped_meta_graph, import_scoped_meta_graph


def reduce_graph(graph: Graph) -> tuple[Any, ...]:
    return _rebuild, (export_scoped_meta_graph(graph), graph.seed, graph.finalized)


def _rebuild(meta_graph: Message, seed: int | None, finalized: bool) -> Graph:
    graph = Graph()
    import_scoped_meta_graph(meta_graph, graph=graph, take_ownership=True)
    graph.seed, graph.finalized = seed, finalized
    return graph
