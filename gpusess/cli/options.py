"""The options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import click

from gpusess.cli import arrays
from gpusess.model import Model, load, samples
from gpusess.primitives import Array

type Command = Callable[..., Any]


def _all(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda x, add: add(x), reversed(decorators), command)


@dataclass
class Request:
    """A model, and which part of it to run where. Its fields are the options below."""

    model: str
    signature: str | None
    tags: str | None
    feed: Sequence[str]
    fetch: Sequence[str]
    device: str | None = None
    threads: int | None = None
    precision: Literal["float32", "tf32"] = "float32"

    @property
    def tag_list(self) -> list[str] | None:
        return None if self.tags is None else self.tags.split(",")

    def load(self, device: str | None = None) -> Model:
        return load(
            self.model,
            device=device or self.device,
            signature=self.signature,
            threads=self.threads,
            precision=self.precision,
            inputs=self.feed or None,
            outputs=self.fetch or None,
            tags=self.tag_list,
        )


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

model = _all(
    click.argument("model"),
    click.option("-s", "--signature", help="One of the model's signatures, or a signature file."),
    click.option("--tags", help="The tags of one graph of a SavedModel, separated by commas."),
    click.option(
        "--feed", multiple=True, metavar="TENSOR", help="Make a tensor an input. Repeatable."
    ),
    click.option(
        "--fetch",
        multiple=True,
        metavar="TENSOR",
        help="An output, in place of the default ones. Repeatable.",
    ),
    as_json,
)

device = _all(
    click.option("-d", "--device", help="cpu, gpu or gpu:1. By default a GPU, if there is one."),
    click.option("--threads", type=click.IntRange(min=1), help="By default, all cores."),
    click.option(
        "--precision",
        type=click.Choice(["float32", "tf32"]),
        default="float32",
        help="tf32 is faster and less exact on a GPU.",
    ),
)

inputs = click.option(
    "-i",
    "--input",
    "given",
    multiple=True,
    metavar="[NAME=]VALUE",
    help="An input: FILE.npy, FILE.npz, @FILE for a file's bytes, or a value such as 0.5 or [1,2]. "
    "Repeatable.",
)

example_inputs = _all(
    inputs,
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=1,32,32",
        help="The shape of an input that is to be made up. Repeatable.",
    ),
    click.option(
        "-b",
        "--batch-size",
        type=click.IntRange(min=1),
        default=1,
        help="The number of rows of inputs that are made up. By default 1.",
    ),
)


def examples(
    loaded: Model, given: Sequence[str], shapes: Sequence[str], batch_size: int
) -> dict[str, Array]:
    """The inputs that were given, and made-up ones for the rest."""
    values = arrays.read_inputs(loaded, given)
    signatures = dict(loaded.inputs)
    for text in shapes:
        name, _, sizes = text.rpartition("=")
        if not name or not all(size.strip().isdecimal() for size in sizes.split(",") if sizes):
            raise click.UsageError(
                f"--shape takes NAME=1,32,32 or NAME= for a scalar, not {text!r}"
            )
        key = loaded.key_of(name)
        shape = [int(size) for size in sizes.split(",") if sizes]
        signatures[key] = samples.with_shape((loaded.inputs | loaded.optional_inputs)[key], shape)
    for key, signature in signatures.items():
        if key not in values:
            try:
                values[key] = samples.made_up(key, signature, batch_size)
            except ValueError as error:
                raise ValueError(f"{error} Use --input, or --shape for numbers.") from None
    return values
