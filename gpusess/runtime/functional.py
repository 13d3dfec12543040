"""Expands calls, If, Case and While into Switch, Merge and frames, so that there is one kind of
control flow to run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.formats.schema import Message
from gpusess.runtime.nodes import Node, Port

if TYPE_CHECKING:
    from gpusess.runtime.flatten import FunctionScope, LazyEdges, Scope

_LOWERED = "_lower_using_switch_merge"


class _Functional:
    """What the expansions share: they start after all inputs, and end after all effects."""

    def __init__(self, scope: Scope, node: Node, edges: LazyEdges) -> None:
        assert node.signature
        self.scope, self.node, self.signature = scope, node, node.signature
        self._made: dict[str, Node] = {}
        self.edges = edges
        self.input_dtypes = self.signature.dtypes(node.attrs, self.signature.inputs)
        if edges.input_count != len(self.input_dtypes):
            message = f"expected {len(self.input_dtypes)} inputs, got {edges.input_count}"
            raise node.blame(InvalidArgumentError.of(message))
        # TensorFlow turns such a node into Switches too, and then prunes what is not needed.
        self.is_pruned = _LOWERED in node.attrs and node.attrs[_LOWERED].b
        awaited = range(len(self.input_dtypes))[: 1 if self.is_pruned else None]
        self.started = self.add(
            "started",
            "NoOp",
            [],
            controls=lambda: [self.argument(i).node for i in awaited] + edges.controls(),
        )
        # A Switch needs data to carry, and a function need not have any.
        self.token = Port(self.token_after("token", lambda: [self.started]))
        self.finished = self.build()

    def build(self) -> Node:
        """Inline the functions, and give the node that follows their effects."""
        raise NotImplementedError

    def result(self, index: int) -> Port:
        raise NotImplementedError

    def add(
        self,
        name: str,
        op_type: str,
        output_dtypes: Sequence[DType],
        inputs: Callable[..., list[Port]] = list,
        controls: Callable[..., list[Node]] = list,
    ) -> Node:
        """The node of that name, made on the first call."""
        if name not in self._made:
            node = Node(f"{self.node.name}/_{name}", op_type, output_dtypes, self.node.origin)
            self._made[name] = self.scope.builder.add(node, lambda: (inputs(), controls()))
        return self._made[name]

    def token_after(self, name: str, controls: Callable[[], list[Node]]) -> Node:
        return self.add(name, "Const", [dtypes.bool], controls=controls)

    def pivot(self, name: str, port: Port) -> Node:
        """A node that is dead if the port is. A Switch as a whole is dead only with its input."""
        return self.add(name, "Identity", [port.dtype], lambda: [port])

    def inline(
        self, label: str, function: Message, arguments: Callable[[int], Port], pivot: Node
    ) -> FunctionScope:
        return self.scope.inline(self.node, label, (function.name, function.attr), arguments, pivot)

    def effects_end(self, name: str, body: FunctionScope, pivot: Node) -> Node:
        """A token that is alive with the pivot, even if the function has dead branches."""
        trigger = self.add(
            f"{name}_effects",
            "ControlTrigger",
            [],
            controls=lambda: [pivot, *body.effects(only_declared=self.is_pruned)],
        )
        return self.token_after(name, lambda: [pivot, trigger])

    def attr(self, name: str) -> Message:
        return self.signature.attr(self.node.attrs, name)

    def argument(self, index: int) -> Port:
        if index >= len(self.input_dtypes):
            raise InvalidArgumentError.of("the function takes more arguments than it was given")
        dtype = self.input_dtypes[index]
        return Port(
            self.add(f"input_{index}", "Identity", [dtype], lambda: [self.edges.input(index)])
        )

    def output(self, index: int) -> Port:
        if not 0 <= index < len(self.node.dtypes):
            raise InvalidArgumentError.of(f"{self.node.name!r} has no output {index}")
        dtype, name = self.node.dtypes[index], f"output_{index}"
        return Port(
            self.add(
                name, "Identity", [dtype], lambda: [self.result(index)], lambda: [self.finished]
            )
        )

    def done(self) -> Node:
        outputs = range(len(self.node.dtypes))
        return self.add(
            "done",
            "NoOp",
            [],
            controls=lambda: [self.finished, *(self.output(i).node for i in outputs)],
        )


class Call(_Functional):
    def build(self) -> Node:
        function: tuple[str, Mapping[str, Message]] = self.node.type, self.node.attrs
        if self.node.type in EXPANSIONS:
            function = self.attr("f").func.name, self.attr("f").func.attr
        self.body = self.scope.inline(self.node, "", function, self.argument, self.started)
        return self.effects_end("finished", self.body, self.started)

    def result(self, index: int) -> Port:
        return self.body.result(index)


class Branches(_Functional):
    """If and Case. An index outside a Case's branches takes the last, as `_SwitchN` does."""

    def build(self) -> Node:
        self.selector = self.argument(0)
        if self.node.type.endswith("If"):
            self.functions = [self.attr("else_branch").func, self.attr("then_branch").func]
            self.selector = Port(
                self.add("truth", "_Truth", [dtypes.bool], lambda: [self.argument(0)])
            )
        else:
            self.functions = list(self.attr("branches").list.func)
        self.bodies: list[FunctionScope] = []
        ends: list[Port] = []
        for branch, function in enumerate(self.functions):
            pivot = self.pivot(f"pivot_{branch}", Port(self.switch("token", self.token), branch))
            arguments = functools.partial(self.branch_argument, branch)
            self.bodies.append(self.inline(f"branch_{branch}/", function, arguments, pivot))
            ends.append(Port(self.effects_end(f"end_{branch}", self.bodies[-1], pivot)))
        return self.add("finished", "Merge", [dtypes.bool, dtypes.int32], lambda: ends)

    def switch(self, name: str, port: Port) -> Node:
        outputs = [port.dtype] * len(self.functions)
        return self.add(f"switch_{name}", "_SwitchN", outputs, lambda: [port, self.selector])

    def branch_argument(self, branch: int, index: int) -> Port:
        return Port(self.switch(str(index), self.argument(1 + index)), branch)

    def result(self, index: int) -> Port:
        outputs = [self.node.dtypes[index], dtypes.int32]
        return Port(
            self.add(
                f"merge_{index}", "Merge", outputs, lambda: [b.result(index) for b in self.bodies]
            )
        )


class Loop(_Functional):
    """While. Variable `TOKEN` carries the order of effects; arguments that the body passes through
    enter as invariants, so that weights stay constants."""

    TOKEN = -1

    def build(self) -> Node:
        self.predicate = Port(
            self.add(
                "truth", "_Truth", [dtypes.bool], lambda: [self.cond.result(0)], lambda: [tested]
            )
        )
        testing = self.merge(self.TOKEN)
        self.inline_body()
        self.cond = self.inline("cond/", self.attr("cond").func, self.cond_argument, testing)
        tested = self.effects_end("tested", self.cond, testing)
        return self.exit(self.TOKEN)

    def inline_body(self) -> None:
        running = self.pivot("running", Port(self.switch(self.TOKEN), 1))
        self.body = self.inline("body/", self.attr("body").func, self.body_argument, running)
        self.iterated = self.effects_end("iterated", self.body, running)

    def is_invariant(self, index: int) -> bool:
        return self.body.passes_through(index)

    def updated(self, index: int) -> Port:
        """A variable's value for the next iteration."""
        return self.body.result(index)

    def initial(self, index: int) -> Port:
        return self.token if index == self.TOKEN else self.argument(index)

    def enter(self, index: int, is_invariant: bool = False) -> Port:
        initial = self.initial(index)
        name = f"invariant_{index}" if is_invariant else f"enter_{index}"
        node = self.add(name, "Enter", [initial.dtype], lambda: [initial], lambda: [self.started])
        node.frame_name, node.is_invariant = self.node.name.encode(), is_invariant
        return Port(node)

    def merge(self, index: int) -> Node:
        dtype = self.initial(index).dtype

        def updated() -> list[Port]:
            return [Port(self.iterated) if index == self.TOKEN else self.updated(index)]

        following = self.add(f"next_{index}", "NextIteration", [dtype], updated)
        inputs = [self.enter(index), Port(following)]
        return self.add(f"merge_{index}", "Merge", [dtype, dtypes.int32], lambda: inputs)

    def switch(self, index: int) -> Node:
        current = Port(self.merge(index))
        outputs = [current.dtype] * 2
        return self.add(f"switch_{index}", "Switch", outputs, lambda: [current, self.predicate])

    def exit(self, index: int) -> Node:
        final = Port(self.switch(index), 0)
        return self.add(f"exit_{index}", "Exit", [final.dtype], lambda: [final])

    def cond_argument(self, index: int) -> Port:
        return self.enter(index, True) if self.is_invariant(index) else Port(self.merge(index))

    def body_argument(self, index: int) -> Port:
        if self.is_invariant(index):
            return self.enter(index, True)
        return Port(self.switch(index), 1)

    def result(self, index: int) -> Port:
        return self.argument(index) if self.is_invariant(index) else Port(self.exit(index))


class CountedLoop(Loop):
    """For. Its variables are the start, the limit, the step and then the body's own."""

    def build(self) -> Node:
        self.predicate = Port(
            self.add(
                "truth",
                "_InRange",
                [dtypes.bool],
                lambda: [Port(self.merge(0)), *(self.enter(i, True) for i in range(3))],
            )
        )
        self.inline_body()
        return self.exit(self.TOKEN)

    def is_invariant(self, index: int) -> bool:
        return False

    def updated(self, index: int) -> Port:
        if index:
            return self.body.result(index - 3)
        counter, step = Port(self.switch(0), 1), self.enter(2, True)
        return Port(self.add("count", "AddV2", [counter.dtype], lambda: [counter, step]))

    def body_argument(self, index: int) -> Port:
        return super().body_argument(index + 2 if index else 0)

    def result(self, index: int) -> Port:
        return super().result(index + 3)


EXPANSIONS: dict[str, type[_Functional]] = {
    "PartitionedCall": Call,
    "StatefulPartitionedCall": Call,
    "If": Branches,
    "StatelessIf": Branches,
    "Case": Branches,
    "StatelessCase": Branches,
    "For": CountedLoop,
    "While": Loop,
    "StatelessWhile": Loop,
}
