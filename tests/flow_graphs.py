"""Builds GraphDefs with functions and both kinds of control flow, which gpusess only imports.

Conditions and bodies are Python functions of a Net and tensors, so one serves both kinds.
"""

import contextlib
import itertools

import gpusess
from gpusess.formats import tensor_proto
from gpusess.formats.schema import message_class
from gpusess.graph.building import apply_op
from gpusess.graph.operation import Tensor
from tests.op_cases.table import array

_numbers = itertools.count()


class Net:
    """A graph, or the body of a function. An input that is not a tensor becomes a Const."""

    def __init__(self, library=None):
        self.graph = gpusess.Graph()
        self.library = [] if library is None else library
        self.effects = []  # What a function runs whichever of its results are used.
        self._pivots = []  # What a node without inputs follows, to be in its branch or loop.
        self._back_edges = {}
        self._lowered = set()

    def node(self, op_type, /, *inputs, after=(), name=None, **attrs):
        inputs = [list(map(self.tensor, x)) if type(x) is list else self.tensor(x) for x in inputs]
        controls = [getattr(x, "op", x) for x in (*after, *([] if inputs else self._pivots[-1:]))]
        return apply_op(self.graph, op_type, inputs, attrs, name, controls)

    def op(self, op_type, /, *inputs, **attrs):
        """The node's one output, its several outputs, or the node if it has none."""
        node = self.node(op_type, *inputs, **attrs)
        return node.outputs[0] if len(node.outputs) == 1 else list(node.outputs) or node

    def tensor(self, value):
        if isinstance(value, Tensor):
            return value
        contents = array(value)
        return self.op("Const", value=tensor_proto.from_ndarray(contents), dtype=contents.dtype)

    def placeholder(self, dtype):
        return self.op("Placeholder", dtype=dtype)

    def variable(self, name, dtype="float32"):
        return self.op("VarHandleOp", dtype=dtype, shape=None, shared_name=name)

    def read(self, variable, dtype="float32", **attrs):
        return self.op("ReadVariableOp", variable, dtype=dtype, **attrs)

    @contextlib.contextmanager
    def _under(self, pivot):
        self._pivots.append(pivot)
        yield
        self._pivots.pop()

    def switch_cond(self, predicate, then, otherwise, inputs):
        switches = [self.op("Switch", x, predicate) for x in inputs]
        branches = []
        for side, branch in enumerate((otherwise, then)):
            arguments = [self.op("Identity", switch[side]) for switch in switches]
            with self._under(arguments[0]):
                branches.append(branch(self, *arguments))
        return [self.op("Merge", list(pair))[0] for pair in zip(*branches, strict=True)]

    def frame_while(self, condition, body, inputs):
        frame = f"frame_{next(_numbers)}"
        entered = [self.op("Enter", x, frame_name=frame) for x in inputs]
        merged = [self.op("Merge", [x, x])[0] for x in entered]
        with self._under(merged[0]):
            predicate = self.op("LoopCond", condition(self, *merged))
        switches = [self.op("Switch", x, predicate) for x in merged]
        arguments = [self.op("Identity", switch[1]) for switch in switches]
        with self._under(arguments[0]):
            for merge, result in zip(merged, body(self, *arguments), strict=True):
                self._back_edges[merge.op.name] = self.op("NextIteration", result).name
        return [self.op("Exit", switch[0]) for switch in switches]

    def function(self, body, dtypes):
        """Adds a function to the library, and gives its name and its results' dtypes."""
        inner = Net(self.library)
        parameters = [inner.placeholder(dtype) for dtype in dtypes]
        results = body(inner, *parameters)
        results = results if isinstance(results, list | tuple) else [results]
        results = [inner.op("Identity", x) for x in results]
        names = {x.op.name: f"argument_{i}" for i, x in enumerate(parameters)}

        def reference(name):
            node, _, index = name.partition(":")
            if node in names or node.startswith("^"):
                return names.get(node, node)
            op, index = inner.graph.get_operation_by_name(node), int(index or 0)
            formals = op.signature.outputs
            if formals[0].is_list:
                return f"{node}:{formals[0].name}:{index}"
            return f"{node}:{formals[index].name}:0"

        function = message_class("FunctionDef")(signature={"name": f"function_{next(_numbers)}"})
        for name, x in zip(names.values(), parameters, strict=True):
            function.signature.input_arg.add(name=name, type=x.dtype.as_datatype_enum)
        for i, x in enumerate(results):
            function.signature.output_arg.add(name=f"result_{i}", type=x.dtype.as_datatype_enum)
            function.ret[f"result_{i}"] = reference(x.name)
        for effect in inner.effects:
            function.signature.control_output.append(effect.name)
            function.control_ret[effect.name] = effect.name
        for node in inner.graph_def().node:
            if node.name not in names:
                node.input[:] = [reference(name) for name in node.input]
                function.node_def.append(node)
        self.library.append(function)
        return function.signature.name, [x.dtype for x in results]

    def _functions(self, bodies, inputs):
        inputs = [self.tensor(x) for x in inputs]
        made = [self.function(body, [x.dtype for x in inputs]) for body in bodies]
        return [name for name, _ in made], made[-1][1], inputs

    def _functional(self, op_type, /, *inputs, lowered=False, **attrs):
        node = self.node(op_type, *inputs, **attrs)
        if lowered:
            self._lowered.add(node.name)
        return list(node.outputs)

    def call(self, body, inputs):
        (name,), dtypes, inputs = self._functions([body], inputs)
        return self._functional("StatefulPartitionedCall", inputs, f=name, Tout=dtypes)

    def function_if(self, predicate, then, otherwise, inputs, **options):
        (yes, no), dtypes, inputs = self._functions([then, otherwise], inputs)
        attrs = {"then_branch": yes, "else_branch": no, "Tout": dtypes}
        return self._functional("If", predicate, inputs, **attrs, **options)

    def case(self, index, branches, inputs):
        names, dtypes, inputs = self._functions(branches, inputs)
        return self._functional("Case", index, inputs, branches=names, Tout=dtypes)

    def function_while(self, condition, body, inputs, **options):
        (test, step), _, inputs = self._functions([condition, body], inputs)
        return self._functional("While", inputs, cond=test, body=step, **options)

    def function_for(self, start, limit, delta, body, inputs):
        inputs = [self.tensor(x) for x in inputs]
        name, _ = self.function(body, [gpusess.dtypes.int32, *(x.dtype for x in inputs)])
        return self._functional("For", start, limit, delta, inputs, body=name)

    def graph_def(self):
        graph_def = self.graph.as_graph_def()
        graph_def.library.function.extend(self.library)
        for node in graph_def.node:
            if node.name in self._back_edges:
                node.input[1] = self._back_edges[node.name]
            if node.name in self._lowered:
                node.attr["_lower_using_switch_merge"].b = True
        return graph_def

    def runner(self, config):
        """A `run` for one session, which takes this Net's tensors and nodes."""
        with gpusess.Graph().as_default():
            gpusess.import_graph_def(self.graph_def(), name="")
            session = gpusess.Session(config=config)

        def run(fetches, feeds=None, **options):
            names = [x.name for x in fetches] if type(fetches) is list else fetches.name
            named_feeds = {tensor.name: value for tensor, value in (feeds or {}).items()}
            return session.run(names, named_feeds, **options)

        return run
