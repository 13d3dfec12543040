import numpy as np

from gpusess.formats.op_defs import op_defs
from tests.op_cases.table import Case, array, const, floats, ints, op

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def declare(like, is_ref, name="v"):
    kind = "VariableV2" if is_ref else "VarHandleOp"
    return op(kind, dtype=like.dtype, shape=like.shape, shared_name=name)


def assign(handle, value, **attrs):
    return op(
        "AssignVariableOp" if handle.type == "VarHandleOp" else "Assign", handle, value, **attrs
    )


def read(handle, *after):
    if handle.type == "VarHandleOp":
        return op("ReadVariableOp", handle, dtype=handle.attrs["dtype"], after=after)
    return op("Identity", handle, after=after)


def on_variables(op_type, initial, *inputs, runs=1, **attrs):
    """Runs an op on variables with these values. Gives its outputs, or else their new values."""
    definition = op_defs()[op_type]
    is_ref = definition.input_arg[0].is_ref
    initial = [array(x) for x in (initial if isinstance(initial, list) else [initial])]
    handles = [declare(x, is_ref, f"v{i}") for i, x in enumerate(initial)]
    setup = op("NoOp", after=[assign(*pair) for pair in zip(handles, initial, strict=True)])
    inputs = [array(x) if isinstance(x, list) else x for x in inputs]
    last = op(op_type, *handles, *inputs, **attrs)
    if definition.output_arg and not definition.output_arg[0].is_ref:
        return Case(last, runs=runs, setup=setup)
    return Case(op("IdentityN", [read(x, last) for x in handles]), runs=runs, setup=setup)


def uninitialized(op_type, *inputs, **attrs):
    handle = declare(floats(2), op_defs()[op_type].input_arg[0].is_ref)
    return op(op_type, handle, *inputs, **attrs)


HYPERPARAMETERS = {
    **{"lr": 0.1, "alpha": 0.3, "l1": 0.2, "l2": 0.4, "l2_shrinkage": 0.05, "lr_power": -0.6},
    **{"rho": 0.9, "momentum": 0.7, "epsilon": 0.01, "logbase": 0.8, "sign_decay": 0.5},
    **{"beta": 0.6, "beta1": 0.9, "beta2": 0.95, "beta1_power": 0.81, "beta2_power": 0.9},
}


def optimizer(op_type, dtype="float32", indices=(2, 0), grad=None, attrs=None, **changed):
    """Two steps on a variable of three rows."""
    rows = len(indices) if "Sparse" in op_type else 3
    grad = floats(rows, 2, dtype=dtype, seed=9) if grad is None else grad
    given = {name: array(x, dtype) for name, x in (HYPERPARAMETERS | changed).items()}
    given |= {"grad": grad, "delta": grad, "global_step": array(3, "int64")}
    given["indices"] = array(indices, "int32")
    names = [formal.name for formal in op_defs()[op_type].input_arg]
    inputs = [given[name] for name in names if name in given]
    ranges = {"var": (-2, 2), "m": (-1, 1), "mg": (-0.3, 0.3), "linear": (-1, 1)}
    initial = [
        floats(3, 2, dtype=dtype, low=low, high=high, seed=name)
        for name in names
        if name not in given
        for low, high in [ranges.get(name, (0.5, 2))]
    ]
    return on_variables(op_type, initial, *inputs, runs=2, **(attrs or {}))


def each_optimizer():
    """Every rule, in one dense and one sparse form; reference and resource forms take turns."""
    names = [x for x in op_defs() if x.startswith(("ResourceApply", "ResourceSparseApply"))]
    for number, name in enumerate(sorted(names)):
        plain = name.removeprefix("Resource")
        yield optimizer(plain if number % 2 and plain in op_defs() else name)


def destroyed_twice(**attrs):
    handle = declare(floats(2), False)
    first = op("DestroyResourceOp", handle, after=[assign(handle, floats(2))])
    again = op("DestroyResourceOp", handle, after=[first], **attrs)
    return op("VarIsInitializedOp", handle, after=[again])


def anonymous():
    handle = declare(floats(2), False, ANONYMOUS)
    before = op("VarIsInitializedOp", handle)
    written = assign(handle, floats(2), after=[before])
    return Case(op("IdentityN", [before, read(handle, written)]), runs=2)


def temporary(var_name):
    ref = op("TemporaryVariable", dtype="float32", shape=[2], var_name="t")
    total = op("AssignAdd", op("Assign", ref, floats(2)), floats(2, seed=1))
    return Case(op("DestroyTemporaryVariable", total, var_name=var_name), runs=2)


X, ROWS = floats(4, 2), floats(3, 2, seed=1)
SLICE = const([1, 0]), const([4, 2]), const([2, 1])

CASES = [
    on_variables("Assign", X, floats(4, 2, seed=1)),
    on_variables("Assign", X, floats(3)),
    on_variables("Assign", X, floats(3), validate_shape=False),
    on_variables("Assign", array(["a", "b"]), array(["c", ""])),
    uninitialized("Assign", floats(3)),
    on_variables("AssignVariableOp", X, floats(3)),
    on_variables("AssignVariableOp", X, floats(3), validate_shape=True),
    on_variables("AssignVariableOp", X, ints(4, 2)),
    on_variables("AssignAdd", ints(3), ints(3, seed=1), runs=3),
    on_variables("AssignSub", X, floats(2)),
    on_variables("AssignAddVariableOp", floats(0, 2), floats(0, 2)),
    on_variables("AssignSubVariableOp", X, floats(4, 2, seed=1), runs=2),
    uninitialized("AssignAdd", floats(2)),
    uninitialized("AssignAddVariableOp", floats(2)),
    uninitialized("ReadVariableOp", dtype="float32"),
    on_variables("ReadVariableOp", X, dtype="int32"),
    uninitialized("IsVariableInitialized"),
    uninitialized("VarIsInitializedOp"),
    on_variables("VarIsInitializedOp", X),
    on_variables("VariableShape", X, out_type="int64"),
    uninitialized("VariableShape"),
    on_variables("DisableCopyOnRead", X),
    destroyed_twice(),
    destroyed_twice(ignore_lookup_error=False),
    anonymous(),
    temporary("t"),
    temporary("other"),
    on_variables("CountUpTo", 0, limit=2, runs=2),
    on_variables("CountUpTo", 0, limit=2, runs=3),
    on_variables("ResourceCountUpTo", np.int64(5), limit=9, T="int64", runs=2),
    on_variables("ResourceGather", X, [[3], [0]], dtype="float32"),
    on_variables("ResourceGather", X, ints(4, 3, low=0, high=2), dtype="float32", batch_dims=1),
    on_variables("ResourceGather", X, [4], dtype="float32"),
    uninitialized("ResourceGather", array([0]), dtype="float32"),
    on_variables("ResourceGatherNd", X, [[3, 1], [0, 0]], dtype="float32"),
    *(
        on_variables(f"{form}Scatter{verb}", X, [3, 0, 3], ROWS)
        for form, verbs in [("", "Add Mul Min Div"), ("Resource", "Update Sub Max")]
        for verb in verbs.split()
    ),
    on_variables("ScatterUpdate", X, [[1], [2]], 7.0),
    on_variables("ScatterSub", X, ints(0), floats(0, 2)),
    on_variables("ScatterAdd", X, [-1, 0, 1], ROWS),
    on_variables("ScatterAdd", X, [0, 1], ROWS),
    on_variables("ResourceScatterDiv", array([-100, 100, 2**31 - 1]), [0, 0, 1], [3, -7, 6]),
    on_variables("ScatterDiv", array([2**31 - 1]), [0] * 4, [2**16] * 4),
    on_variables("ResourceScatterDiv", array([4, 5]), [1], [0]),
    on_variables("ResourceScatterUpdate", array(["a", "b"]), [1], array(["c"])),
    *(
        on_variables(f"{form}ScatterNd{verb}", X, [[3, 1], [0, 0]], floats(2))
        for form, verbs in [("", "Update Sub Max"), ("Resource", "Add Min")]
        for verb in verbs.split()
    ),
    on_variables("ScatterNdAdd", X, [[4]], floats(1, 2)),
    on_variables("StridedSliceAssign", X, *SLICE, floats(2, 2)),
    on_variables("ResourceStridedSliceAssign", X, *SLICE, floats(2)),
    on_variables("ResourceStridedSliceAssign", X, *SLICE, floats(3)),
    *each_optimizer(),
    optimizer("ApplyAdam", attrs={"use_nesterov": True}),
    optimizer("ResourceApplyMomentum", "float16", attrs={"use_nesterov": True}),
    optimizer("ResourceApplyKerasMomentum", "float64", attrs={"use_nesterov": True}),
    optimizer("ResourceApplyAdagradV2", "complex64", attrs={"update_slots": False}),
    optimizer("ApplyFtrlV2", attrs={"multiply_linear_by_lr": True}),
    optimizer("ApplyFtrl", l1=-0.2),
    optimizer("SparseApplyFtrl", lr=0.0),
    optimizer("ApplyProximalAdagrad", l1=-1.0),
    optimizer("ApplyProximalGradientDescent", l1=0.0),
    optimizer("ApplyGradientDescent", grad=floats(2)),
    optimizer("ResourceApplyGradientDescent", alpha=[0.1, 0.2]),
    optimizer("SparseApplyMomentum", indices=[1, 2, 1, 1]),
    optimizer("ResourceSparseApplyRMSProp", indices=[0, 0]),
    optimizer("SparseApplyAdadelta", indices=[]),
    optimizer("ResourceSparseApplyAdagrad", indices=[3]),
    uninitialized("ApplyGradientDescent", 0.1, floats(2)),
    op("ShardedFilename", "model", 3, 12),
    op("ShardedFilename", array(["a", "b"]), 3, 12),
    op("ShardedFilespec", "model", 12),
    op("RestoreV2", "no such prefix", array(["a"]), array([""]), dtypes=["float32"]),
    op("Restore", "no such file", "a", dt="float32"),
    op("ReadFile", "no such file"),
]
