"""How many nodes a function comes to once its calls are inlined, without inlining them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gpusess.formats.schema import Message


def inlined_size(name: str, functions: Mapping[str, Message], known: dict[str, int]) -> int:
    """`known` keeps the sizes found so far. A recursive call counts as the function's own nodes."""
    stack: list[tuple[str, list[str] | None]] = [(name, None)]
    while stack:
        current, callees = stack.pop()
        if callees is not None:
            known[current] += sum(known[callee] for callee in callees)
        elif current not in known:
            known[current] = len(functions[current].node_def)
            callees = [x for x in _mentioned(functions[current]) if x in functions]
            stack += [(current, callees), *((callee, None) for callee in callees)]
    return known[name]


def _mentioned(function: Message) -> Iterator[str]:
    """Everything that may be the name of a function that this one calls."""
    for node in function.node_def:
        yield node.op
        for key in ("f", "then_branch", "else_branch", "cond", "body"):
            if key in node.attr:
                yield node.attr[key].func.name
        if "branches" in node.attr:
            yield from (branch.name for branch in node.attr["branches"].list.func)
