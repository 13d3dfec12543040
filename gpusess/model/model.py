"""A loaded model, which is called like a function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from gpusess.backend import DeviceSpec
from gpusess.formats.disk import PathLike
from gpusess.formats.files import loading
from gpusess.formats.locate import find_model
from gpusess.model import pickling, samples
from gpusess.model.interface import (
    Interface,
    Named,
    Names,
    SignatureChoice,
    choose_interface,
    resolved,
    short_name,
    tensors_of,
)
from gpusess.model.sessions import Settings, open_session, short_device_name
from gpusess.model.source import Source
from gpusess.session.session import Session

type _Runner = Callable[..., Any]
_DLPACK_DEVICE_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_USUAL_VALUES = {"keep_prob": "1.0", "training": "False", "phase_train": "False"}


def load(
    path: PathLike,
    device: str | None = None,
    signature: SignatureChoice | None = None,
    threads: int | None = None,
    precision: Literal["float32", "tf32"] = "float32",
    inputs: Names | None = None,
    outputs: Names | None = None,
    tags: Iterable[str] | None = None,
    readable: Iterable[PathLike] = (),
) -> Model:
    """Load a GraphDef, a MetaGraph with its checkpoint, or a SavedModel.

    device:    "cpu", "gpu" or "gpu:1"; by default a GPU if there is one. The file's are ignored.
    signature: The key of one of the model's signatures, a signature file, or TensorSignatures.
    threads:   The most CPU threads that one call uses; by default, all cores.
    precision: "tf32" lets a GPU round the operands of matmuls and convolutions.
    inputs:    Tensors to feed, in this order; the placeholders that are still needed follow.
    outputs:   Tensors to compute. Like `inputs`, names or a mapping from your names to them.
    tags:      Which graph of a SavedModel that has several; by default, "serve".
    readable:  Files and folders that the model may read, besides its own folder.
    """
    settings = Settings(device, threads, precision)
    session, pin = open_session(settings)
    try:
        for allowed in [readable] if isinstance(readable, str | bytes) else readable:
            session.graph.files.allow_reading(allowed)
        source = Source(find_model(path), tags)
        with loading(path):
            source.load_into(session, pin)
            interface = choose_interface(
                session.graph, source.signatures, signature, inputs, outputs
            )
            return Model(session, source, interface, settings, pin)
    except BaseException:
        session.close()
        raise


class Model:
    """Made by `load`. Many threads may call one at once, and it pickles with its weights."""

    def __init__(
        self, session: Session, source: Source, interface: Interface, settings: Settings, pin: str
    ) -> None:
        self.session, self.graph = session, session.graph
        self.path = source.found.path
        self.signature = interface.signature
        self.source, self.interface, self.settings = source, interface, settings
        spec, devices = DeviceSpec.from_string(pin), session._direct.devices.by_preference
        self.device = next(short_device_name(x.name) for x in devices if spec.matches(x.spec))

        # The graph's own tensors, for use with `session`.
        self.fetches = tensors_of(self.graph, interface.outputs)
        self._output_names = tuple(interface.outputs)
        self._only_output = self._output_names[0] if len(self.fetches) == 1 else None
        accepted = interface.inputs | interface.optional_inputs
        self.feeds = dict(zip(accepted, tensors_of(self.graph, accepted), strict=True))
        self.graph.files.never_saving.update(x.op.name for x in self.feeds.values())
        for key, tensor in self.feeds.items():
            if accepted[key].shape and accepted[key].shape.is_compatible_with(tensor.shape):
                tensor.set_shape(accepted[key].shape)
        self._keys = {short_name(x.name): key for key, x in accepted.items()}
        self._keys |= {x.name: key for key, x in accepted.items()} | {key: key for key in accepted}
        # By how a call is spelled: the number of positional values, then the names of the others.
        self._runners: dict[Any, _Runner] = {}
        self._callables: dict[tuple[tuple[str, ...], bool], _Runner] = {}
        source.initialize(session, self.fetches, tensors_of(self.graph, interface.inputs))

    @functools.cached_property
    def inputs(self) -> Named:
        """What a call needs, by name, in the order of its positional arguments."""
        return self._described(self.interface.inputs)

    @functools.cached_property
    def optional_inputs(self) -> Named:
        """Inputs with a default value, which a call can override by name."""
        return self._described(self.interface.optional_inputs)

    @functools.cached_property
    def outputs(self) -> Named:
        return self._described(self.interface.outputs)

    def _described(self, stated: Named) -> Named:
        return resolved(self.graph, stated, trusts_graph=True)

    def __call__(self, /, *values: Any, **named: Any) -> dict[str, Any]:
        """The outputs by name, for inputs given by position, by name or as one mapping.

        If an input is in a GPU's memory, the outputs stay there, as CuPy arrays.
        """
        spelling: Any = len(values)
        if named:
            spelling = (spelling, *named)
            values += tuple(named.values())
        run = self._runners.get(spelling)
        for value in values:
            if type(value) is not np.ndarray and _is_special(value):
                run = None
        results = run(*values) if run else self._call_slowly(values, spelling, list(named))
        if self._only_output is not None:
            return {self._only_output: results[0]}
        return dict(zip(self._output_names, results))  # noqa: B905 (strict= would be felt here)

    def _call_slowly(self, values: Sequence[Any], spelling: Any, names: list[str]) -> Any:
        if len(values) == len(names) + 1 and isinstance(values[0], Mapping):
            return list(self(**values[0], **dict(zip(names, values[1:], strict=True))).values())
        keys = self.keys_for(len(values) - len(names), names)
        if any(map(_is_on_device, values)):
            return self._runner(keys, keep_on_device=True)(*values)
        run = self._runners[spelling] = self._runner(keys, keep_on_device=False)
        return run(*values)

    def keys_for(self, count: int, names: Iterable[str]) -> list[str]:
        """The inputs that so many positional values, and values of these names, are meant for."""
        required = list(self.interface.inputs)
        if count > len(required):
            raise TypeError(f"Got {count} positional inputs. {self._usage()}")
        keys = required[:count]
        for name in names:
            key = self.key_of(name)
            if key in keys:
                raise TypeError(f"Got two values for the input {key!r}")
            keys.append(key)
        if missing := [key for key in required if key not in keys]:
            hints = [
                f" For inference, {key!r} is usually {value}."
                for key in missing
                for word, value in _USUAL_VALUES.items()
                if word in key
            ]
            listed = ", ".join(map(repr, missing))
            raise TypeError(f"No value was given for {listed}. {self._usage()}{''.join(hints)}")
        return keys

    def key_of(self, name: str) -> str:
        """An input also goes by the name of its tensor."""
        if name not in self._keys:
            is_tensor = name.partition(":")[0] in self.graph
            advice = " To feed that tensor, name it among the inputs when loading." * is_tensor
            raise TypeError(f"The model has no input {name!r}. {self._usage()}{advice}")
        return self._keys[name]

    def _usage(self) -> str:
        return f"The model takes {_describe(self.inputs) or 'no inputs'}."

    def _runner(self, keys: list[str], keep_on_device: bool) -> _Runner:
        """Every order of the same inputs shares one plan and its programs."""
        ordered = tuple(key for key in self.feeds if key in keys)
        run = self._callables.get((ordered, keep_on_device))
        if run is None:
            feeds = [self.feeds[key] for key in ordered]
            run = self.session.make_callable(self.fetches, feeds, keep_on_device=keep_on_device)
            self._callables[ordered, keep_on_device] = run
        if tuple(keys) == ordered:
            return run
        reorder = operator.itemgetter(*map(keys.index, ordered))
        return lambda *values: run(*reorder(values))

    def warm_up(self, /, *batch_sizes: int, **examples: Any) -> Self:
        """Compile now, by running the model once for each batch size, or for a batch of one.

        Inputs without an example get made-up numbers, which needs all but their first axis known.
        """
        given = {self.key_of(name): value for name, value in examples.items()}
        for size in batch_sizes or (1,):
            others = {key: x for key, x in self.inputs.items() if key not in given}
            self(**given, **{key: samples.made_up(key, x, size) for key, x in others.items()})
        return self

    def map(self, /, *values: Any, **named: Any) -> dict[str, Any]:
        """As a call, but lazily over the rows of Dask arrays. Gives a Dask array for each output.

        Inputs that are not Dask arrays go to every block whole. This needs the `dask` extra.
        """
        from gpusess.model.distributed import map_rows

        keys = self.keys_for(len(values), named)
        return map_rows(self, dict(zip(keys, [*values, *named.values()], strict=True)))

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (pickling.take(self.session, self.source), self.interface, self.settings)

    def __repr__(self) -> str:
        signature = f", signature {self.signature!r}" if self.signature else ""
        lines = [f"<gpusess.Model {self.path!r}{signature}, on {self.device}"]
        groups = {"inputs": self.inputs, "optional": self.optional_inputs, "outputs": self.outputs}
        lines += [f"  {title + ':':9} {_describe(x)}" for title, x in groups.items() if x]
        return "\n".join(lines) + ">"


def _unpickle(snapshot: pickling.Snapshot, interface: Interface, settings: Settings) -> Model:
    session, pin = open_session(settings)
    model = Model(session, pickling.restore(snapshot, session, pin), interface, settings, pin)
    model.path = snapshot.path
    return model


def _describe(named: Named) -> str:
    return ", ".join(f"{key!r} {samples.type_of(x)}" for key, x in named.items())


def _is_on_device(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_DEVICE_MEMORY
    return hasattr(value, "__cuda_array_interface__")


def _is_special(value: Any) -> bool:
    is_plain = type(value) in (float, int, bool, list, bytes, str)
    return not is_plain and (isinstance(value, Mapping) or _is_on_device(value))
