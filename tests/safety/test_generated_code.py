"""No name or string of a model is part of the code that gpusess generates."""

import builtins

import numpy as np
import pytest

import gpusess
from gpusess.runtime import script
from gpusess_cpu import jit
from tests.flow_graphs import Net

MARK = "mark\"'\n)]; x"


def test_names_and_strings_stay_out_of_python_and_llvm_source(monkeypatch):
    net = Net()
    words = net.op("Placeholder", dtype="string", name="mark_words")
    joined = net.op("StringJoin", [words, MARK], separator=MARK, name="mark_join")
    number = net.op("Cast", net.op("StringLength", joined), DstT="float32", name="mark_cast")
    weight = net.variable(MARK)
    assigned = net.op("AssignVariableOp", weight, np.float32(2))
    result = net.op("Mul", net.op("Tanh", number), net.read(weight, after=[assigned]), name="mark")
    python, llvm, load = [], [], jit.load

    def watched_compile(source, *arguments):
        python.append(source)
        return builtins.compile(source, *arguments)

    def watched_load(key, target, emit, *arguments):
        llvm.append(emit())
        return load(key, target, emit, *arguments)

    monkeypatch.setenv("GPUSESS_JIT", "1")
    monkeypatch.setattr(script, "compile", watched_compile, raising=False)
    monkeypatch.setattr(jit, "load", watched_load)
    run = net.runner(gpusess.ConfigProto(device_count={"GPU": 0}))
    assert run(result, {words: ["a", MARK]}).tolist() == [2, 2]
    assert python and llvm
    assert not any("mark" in source for source in python + llvm)


def test_a_function_cannot_stand_in_for_an_op():
    library = {"function": [{"signature": {"name": "Identity"}}]}
    with gpusess.Graph().as_default(), pytest.raises(ValueError, match="name of an op"):
        gpusess.import_graph_def(gpusess.GraphDef(library=library))
