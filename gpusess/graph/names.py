"""Moves the names of nodes, tensors and control inputs into and out of a name scope."""

from __future__ import annotations

UNBOUND_PREFIX = "$unbound_inputs_"  # Marks an input from outside an exported scope.


def prepend_scope(name: str, scope: str | None) -> str:
    if not scope:
        return name
    caret = "^" if name.startswith("^") else ""
    return f"{caret}{scope.rstrip('/')}/{name.removeprefix('^')}"


def is_in_scope(name: str, scope: str | None) -> bool:
    return not scope or name.removeprefix("^").startswith(f"{scope.rstrip('/')}/")


def strip_scope(name: str, scope: str | None) -> str:
    """A name from outside the scope stays as it is."""
    if not scope or not is_in_scope(name, scope):
        return name
    return name.replace(f"{scope.rstrip('/')}/", "", 1)


def tensor_name(name: str) -> str:
    """A name without an output index stands for the first output."""
    return name if ":" in name else f"{name}:0"
