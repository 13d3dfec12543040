"""TensorLists, TensorArrays, stacks and optionals."""

from tests.op_cases.table import array, const, floats, op

X, ROW, OTHER = floats(3, 2), floats(2, seed=1), floats(2, seed=2)
UNKNOWN, PAIR = const(-1), const([2])
FLOAT = {"element_dtype": "float32"}
LENGTHS = array([2, 0, 1], "int64")
FLOW = const(0.0)


def rows():
    return op("TensorListFromTensor", X, PAIR)


def reserved(shape=PAIR):
    return op("TensorListReserve", shape, const(3), **FLOAT)


def empty(capacity=-1):
    return op("EmptyTensorList", UNKNOWN, const(capacity), **FLOAT)


def stacked(items, shape=UNKNOWN, **attrs):
    return op("TensorListStack", items, shape, **FLOAT, **attrs)


def pushed(items, *tensors):
    for tensor in tensors:
        items = op("TensorListPushBack", items, tensor)
    return items


def popped(items):
    return op("TensorListPopBack", items, UNKNOWN, **FLOAT)


def resized(items, size):
    return op("TensorListResize", items, const(size))


def branched():
    """Two lists that come from one must not see each other's items."""
    first = pushed(empty(), ROW)
    return op("Pack", [stacked(pushed(first, item)) for item in (OTHER, X[0])])


def tensor_array(*steps, size=3, **attrs):
    """Ops on one array, each after the last. A step is a verb and the inputs before the flow."""
    handle, last = op("TensorArrayV3", const(size), dtype="float32", **attrs), []
    for verb, *inputs in steps:
        flow = [] if verb == "Close" else [FLOW]
        typed = {"dtype": "float32"} if verb in ("Read", "Gather", "Concat") else {}
        last = [op(f"TensorArray{verb}V3", handle, *inputs, *flow, after=last, **typed)]
    return last[0]


def gradient_array(op_type, *extra, writes=(ROW, OTHER)):
    forward = op("TensorArrayV3", const(3), dtype="float32")
    flow = op("TensorArrayScatterV3", forward, const([0, 1, 2]), X, forward[1])
    gradient = op(op_type, forward, flow, *extra, source="gradients")
    flow = gradient[1]
    for value in writes:
        flow = op("TensorArrayWriteV3", gradient, const(1), value, flow)
    return op("TensorArrayGatherV3", gradient, const([0, 1]), flow, dtype="float32")


def stack(version, *inputs, pops=1):
    handle, last = op(f"Stack{version}", *inputs, elem_type="float32"), []
    for value in (ROW, OTHER):
        last = [op(f"StackPush{version}", handle, value, after=last)]
    for _ in range(pops):
        last = [op(f"StackPop{version}", handle, elem_type="float32", after=last)]
    return op("Identity", last[0], after=[op(f"StackClose{version}", handle, after=last)])


def optional_value(optional):
    return op("OptionalGetValue", optional, output_types=["float32"], output_shapes=[[2]])


def through_list(splits, values):
    """A ragged tensor, taken apart into a list of its rows and put together again."""
    batch = op("RaggedTensorToVariant", splits, values, batched_input=True)
    listed = op("TensorListFromTensor", batch, UNKNOWN)
    return from_variant(op("TensorListStack", listed, UNKNOWN, element_dtype="variant"), splits)


def from_variant(variant, splits):
    ranks = {"input_ragged_rank": -1, "output_ragged_rank": len(splits)}
    return op("RaggedTensorFromVariant", variant, Tvalues="float32", **ranks)


SPLITS = [array([0, 1, 1, 3], "int64"), array([0, 2, 2, 3], "int64")]
SCATTER = "Scatter", const([2, 0, 1]), X
SOME = op("OptionalFromValue", [ROW])

CASES = [
    stacked(rows()),
    stacked(rows(), num_elements=2),
    stacked(reserved()),
    stacked(reserved(UNKNOWN)),
    stacked(empty(), PAIR),
    stacked(op("TensorListSetItem", reserved(UNKNOWN), 1, ROW)),
    stacked(op("TensorListSetItem", rows(), const(4), ROW, resize_if_index_out_of_bounds=True)),
    stacked(op("TensorListSetItem", rows(), const(3), ROW)),
    stacked(op("TensorListSetItem", rows(), const(0), X)),
    stacked(pushed(popped(rows()), ROW, OTHER)),
    stacked(pushed(empty(1), ROW, OTHER)),
    stacked(pushed(empty(), ROW, X)),
    stacked(resized(resized(pushed(rows(), ROW), 1), 5)),
    stacked(op("AddN", [rows(), op("TensorListSetItem", reserved(), const(1), ROW)])),
    stacked(op("ZerosLike", rows())),
    stacked(op("TensorListConcatLists", rows(), reserved(), **FLOAT)),
    branched(),
    op("Identity", popped(empty())[1]),
    op("TensorListGetItem", rows(), 2, UNKNOWN, **FLOAT),
    op("TensorListGetItem", rows(), -1, UNKNOWN, **FLOAT),
    op(
        "TensorListGetItem",
        pushed(empty(), ROW),
        op("ArgMin", floats(1), 0, output_type="int32"),
        UNKNOWN,
        **FLOAT,
    ),
    op("TensorListGather", rows(), array([2, 0, 2]), UNKNOWN, **FLOAT),
    op("TensorListLength", pushed(rows(), ROW)),
    op("TensorListElementShape", reserved(const([-1, 2])), shape_type="int64"),
    stacked(op("TensorListScatter", X, const([3, 0, 1]), PAIR)),
    stacked(op("TensorListScatterV2", X, const([3, 0, 1]), PAIR, const(5))),
    stacked(op("TensorListScatterV2", X, const([3, 0, 1]), PAIR, const(3))),
    stacked(op("TensorListScatterIntoExistingList", rows(), X[:2], const([3, 0]))),
    op("TensorListConcat", op("TensorListSplit", X, const([-1, 2]), LENGTHS), **FLOAT),
    op("TensorListConcatV2", reserved(const([-1, 2])), UNKNOWN, LENGTHS, **FLOAT),
    op("TensorListConcat", op("TensorListSplit", X, UNKNOWN, LENGTHS[:1]), **FLOAT),
    tensor_array(SCATTER, ("Gather", const([1, 2]))),
    tensor_array(("Split", X, LENGTHS), ("Concat",)),
    tensor_array(("Write", 1, ROW), ("Read", 1)),
    tensor_array(("Write", const(4), ROW), ("Size",), dynamic_size=True),
    tensor_array(SCATTER, ("Close",), ("Read", const(0))),
    tensor_array(("Scatter", const([0, 1, 2]), X), ("Gather", const([0, 1, 2]))),
    tensor_array(SCATTER, ("Read", const(0)), ("Read", const(0))),
    tensor_array(SCATTER, ("Read", const(0)), ("Read", const(0)), clear_after_read=False),
    tensor_array(SCATTER, ("Write", const(0), ROW)),
    tensor_array(("Write", const(3), ROW)),
    tensor_array(("Read", const(0))),
    tensor_array(("Read", const(0)), element_shape=[2]),
    tensor_array(("Write", const(0), ROW), ("Read", const(1)), identical_element_shapes=True),
    tensor_array(("Concat",), size=0),
    gradient_array("TensorArrayGradV3"),
    gradient_array("TensorArrayGradWithShape", const([3]), writes=[X]),
    stack("V2", const(-1), pops=2),
    stack("V2", const(1)),
    stack("", pops=3),
    optional_value(SOME),
    optional_value(op("AddN", [SOME, op("ZerosLike", SOME), SOME])),
    optional_value(op("OptionalNone")),
    through_list(SPLITS, X),
    through_list(SPLITS[1:], X),
    from_variant(op("RaggedTensorToVariant", SPLITS, X, batched_input=False), SPLITS),
    op("OptionalHasValue", op("OptionalNone")),
    op("Shape", op("FakeParam", dtype="float32", shape=[None, 2])),
    op("ToBool", floats(2, 0)),
    op("ToBool", "text"),
]
