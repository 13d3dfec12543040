"""Decides which tensors a model takes and gives, and under which names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpusess.formats.schema import Message
from gpusess.formats.signature_files import read_signatures
from gpusess.formats.signatures import TensorSignature
from gpusess.graph.graph import Graph
from gpusess.graph.names import tensor_name
from gpusess.graph.operation import Tensor
from gpusess.model import dependencies
from gpusess.model.ranking import likely_outputs
from gpusess.session.saved_model_writer import DEFAULT_SERVING_SIGNATURE_DEF_KEY
from gpusess.tensor_shape import TensorShape

type Named = dict[str, TensorSignature]
type Names = str | Iterable[str] | Mapping[str, str]
type SignatureChoice = str | os.PathLike[str] | Sequence[TensorSignature]


class Interface(NamedTuple):
    """The signatures hold what a file or the caller stated; the graph may know more."""

    inputs: Named
    optional_inputs: Named
    outputs: Named
    signature: str | None = None


def short_name(name: str) -> str:
    return name.removesuffix(":0")


def tensors_of(graph: Graph, named: Named) -> list[Tensor]:
    try:
        return [graph.get_tensor_by_name(x.name) for x in named.values()]
    except KeyError as error:
        raise ValueError(error.args[0]) from None


def resolved(graph: Graph, named: Named, trusts_graph: bool = False) -> Named:
    """With all that the graph knows of each dtype and shape.

    A contradiction is a ValueError, unless the graph is trusted: exporters do write stale shapes.
    """
    found = {}
    for (key, stated), tensor in zip(named.items(), tensors_of(graph, named), strict=True):
        if trusts_graph and not stated.shape.is_compatible_with(tensor.shape):
            stated = TensorSignature(stated.kind, stated.name)
        found[key] = stated.resolve(tensor.dtype, tensor.shape)
    return found


def choose_interface(
    graph: Graph,
    signatures: Mapping[str, Message],
    signature: SignatureChoice | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
) -> Interface:
    """What the caller names comes first, then the file's signature, then the graph's structure."""
    if signature is None and signatures:
        signature = default_signature(signatures)
        if signature is None and outputs is None:
            raise ValueError(f"Choose one of the model's signatures: {_listed(signatures)}")
    stated = _stated(graph, signatures, signature)
    wanted = stated.outputs if outputs is None else _select("output", outputs, stated.outputs)
    if not wanted:
        likely = [x.tensor.name for x in likely_outputs(graph) if x.is_default]
        wanted = _select("output", likely, {})
    if not wanted:
        raise ValueError("The model has no likely output. Name the outputs that you want.")
    given = {} if inputs is None else _select("input", inputs, stated.inputs)
    if inputs is None and outputs is None:
        given = stated.inputs

    known = dict(zip(tensors_of(graph, stated.inputs), stated.inputs.items(), strict=True))
    fed = tensors_of(graph, given)
    required = dict(given)
    optional: Named = {}
    needed = dependencies.inputs_of(graph, tensors_of(graph, wanted), {*fed, *known})
    for tensor in _by_number(needed):
        if tensor in fed:
            continue
        if tensor in known:
            required.update([known[tensor]])
        elif dependencies.must_be_fed(tensor.op):
            required |= _select("input", tensor.name, {})
        elif stated.signature is None:  # What a signature leaves out is internal.
            optional |= _select("input", tensor.name, {})
    return Interface(required, optional, wanted, stated.signature)


def _by_number(tensors: list[Tensor]) -> list[Tensor]:
    """Freezing shuffles a graph's nodes, but names such as `input_1` still tell their order."""
    numbers = {x: re.fullmatch(r"(.*?)_(\d{1,9})", x.op.name) for x in tensors}
    if len({match[1] for match in numbers.values() if match}) != 1:
        return tensors
    return sorted(tensors, key=lambda x: int(match[2]) if (match := numbers[x]) else 0)


def default_signature(signatures: Mapping[str, Message]) -> str | None:
    if DEFAULT_SERVING_SIGNATURE_DEF_KEY in signatures:
        return DEFAULT_SERVING_SIGNATURE_DEF_KEY
    return next(iter(signatures)) if len(signatures) == 1 else None


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(map(repr, keys)) or "none"


def _stated(
    graph: Graph, signatures: Mapping[str, Message], choice: SignatureChoice | None
) -> Interface:
    if choice is None:
        return Interface({}, {}, {})
    if isinstance(choice, str) and choice in signatures:
        return of_signature(signatures[choice])._replace(signature=choice)
    if isinstance(choice, str) and not os.path.isfile(choice):
        raise ValueError(
            f"{choice!r} is neither a signature file nor one of the model's signatures, "
            f"which are: {_listed(signatures)}"
        )
    entries = read_signatures(choice) if isinstance(choice, str | os.PathLike) else choice
    inputs, outputs = (
        resolved(graph, {short_name(x.name): x for x in entries if x.kind == kind})
        for kind in ("input", "output")
    )
    return Interface(inputs, {}, outputs)


def of_signature(signature_def: Message) -> Interface:
    def named(kind: str, infos: Mapping[str, Message]) -> Named:
        return {
            key: TensorSignature(kind, name, shape)
            for whole in sorted(infos)
            for key, name, shape in _components(whole, infos[whole])
        }

    return Interface(
        named("input", signature_def.inputs), {}, named("output", signature_def.outputs)
    )


def _components(key: str, info: Message) -> Iterator[tuple[str, str, TensorShape | None]]:
    """A sparse or ragged tensor is several plain ones."""
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}_{part}", getattr(info.coo_sparse, f"{part}_tensor_name"), None
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _components(f"{key}_{index}", component)
    else:  # Old exporters leave the shape out, which must not read as that of a scalar.
        yield key, info.name, TensorShape(info.tensor_shape) if info.tensor_shape.dim else None


def _select(kind: str, names: Names, stated: Named) -> Named:
    """Each name is a key of the signature or a tensor. A mapping renames them."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Mapping):
        names = {name if name in stated else short_name(name): name for name in names}
    by_tensor = {x.name: x for x in stated.values()}
    return {
        key: stated.get(name) or by_tensor.get(tensor_name(name)) or TensorSignature(kind, name)
        for key, name in names.items()
    }
