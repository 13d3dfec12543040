"""The host ops that take another way for large inputs than the op table's small ones."""

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.formats.schema import message_class
from gpusess.ops.text import features

COUNT = 2 * features.LARGE_BATCH
KINDS = {"f": "float_list", "i": "int64_list", "s": "bytes_list"}


def run(op_type, fed, **arguments):
    with gpusess.Session(graph=gpusess.Graph()) as session:
        inputs = {name: gpusess.placeholder(array.dtype) for name, array in fed.items()}
        outputs = getattr(gpusess.raw_ops, op_type)(**inputs, **arguments)
        return session.run(outputs, {inputs[name]: array for name, array in fed.items()})


def serialized(**lists):
    example = message_class("Example")()
    for key, values in lists.items():
        listed = getattr(example.features.feature[key], KINDS[key[0]])
        listed.SetInParent()
        listed.value.extend(values)
    return example.SerializeToString()


def parse(texts, sparse=(), dense=()):
    return run(
        "ParseExample",
        {"serialized": np.array(texts, object)},
        names=np.zeros(0, object),
        sparse_keys=[key for key, _ in sparse],
        sparse_types=[dtype for _, dtype in sparse],
        dense_keys=[key for key, _, _ in dense],
        dense_shapes=[shape for _, shape, _ in dense],
        dense_defaults=[default for _, _, default in dense],
    )


@pytest.fixture
def without_protobuf(monkeypatch):
    monkeypatch.delattr(features, "parse")


@pytest.mark.parametrize(
    ("key", "dtype", "pool"),
    [
        ("f", gpusess.float32, [0.5, -3.0, 2.0**100]),
        ("i", gpusess.int64, [0, 1, 127]),
        ("i", gpusess.int64, [0, 128, -1, 2**63 - 1, -(2**63), 300]),
        ("s", gpusess.string, [b"", b"a\0", b"x" * 200, b"y" * 20_000]),
    ],
)
@pytest.mark.usefixtures("without_protobuf")
def test_a_large_batch_gives_its_sparse_features(key, dtype, pool):
    rows = [[pool[(n + i) % len(pool)] for i in range(n % 5)] for n in range(COUNT)]
    texts = [serialized(**{key: row, key + "2": pool}) for row in rows]
    rows[3], texts[3] = [], b""
    texts[4] = serialized(f_other=[1.0])
    rows[4] = []
    (indices,), (values,), (shape,), _ = parse(texts, sparse=[(key, dtype)])
    assert indices.tolist() == [[n, i] for n, row in enumerate(rows) for i in range(len(row))]
    assert values.tolist() == [value for row in rows for value in row]
    assert shape.tolist() == [COUNT, 4]


@pytest.mark.usefixtures("without_protobuf")
def test_a_large_batch_gives_its_dense_features():
    texts = [
        serialized(f=[n], i_list=range(n % 3), **({"i": [n, -n]} if n % 2 else {}))
        for n in range(COUNT)
    ]
    dense = [
        ("f", [], np.zeros(0, np.float32)),
        ("i", [2], np.array([7, 8])),
        ("i_list", [None], np.array(-1)),
    ]
    required, optional, padded = parse(texts, dense=dense)[3]
    assert required.tolist() == list(range(COUNT))
    assert optional.tolist() == [[n, -n] if n % 2 else [7, 8] for n in range(COUNT)]
    assert padded.tolist() == [[-1, -1], [0, -1], [0, 1]] * (COUNT // 3)


def test_a_large_batch_may_have_examples_in_other_encodings():
    texts = [serialized(i=[1])] * COUNT
    texts[5] = serialized(i=[2]) + serialized(i=[3])  # Messages merge, and the last value counts.
    (values,) = parse(texts, dense=[("i", [], np.array(0))])[3]
    assert values.tolist() == [3 if n == 5 else 1 for n in range(COUNT)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (serialized(i=[1])[:-1], "Could not parse"),
        (serialized(i=[1])[:-1] + b"\x81", "Could not parse"),
        (b"\x0a\xff\xff\xff\xff\x7f", "Could not parse"),
        (serialized(i=[1, 2]), "Number of values"),
        (serialized(i=[]), "Number of values"),
        (serialized(f=[1.0]), "is required"),
        (serialized(f=[1.0]).replace(b"f", b"i"), "types don't match"),
    ],
)
@pytest.mark.parametrize("place", [0, -1])
def test_one_bad_example_fails_a_large_batch(text, complaint, place):
    texts = [serialized(i=[1])] * COUNT
    texts[place] = text
    with pytest.raises(errors.InvalidArgumentError, match=complaint):
        parse(texts, dense=[("i", [], np.zeros(0, np.int64))])


@pytest.mark.parametrize(("dtype", "step"), [("int8", 5), ("int64", 1), ("int64", 2**50)])
def test_unique_keeps_the_order_of_first_sightings(dtype, step):
    x = (np.random.default_rng(0).integers(-25, 25, 300) * step).astype(dtype)
    distinct, numbers = run("Unique", {"x": x})
    assert distinct.tolist() == list(dict.fromkeys(x.tolist()))
    np.testing.assert_array_equal(distinct[numbers], x)


def test_where_lists_a_large_mask_in_row_major_order():
    mask = np.random.default_rng(0).random((9, 10, 11)) < 0.1
    np.testing.assert_array_equal(run("Where", {"condition": mask}), np.argwhere(mask))


@pytest.mark.parametrize("limit", [30, 1000])
@pytest.mark.parametrize("has_ties", [False, True])
def test_suppression_goes_through_many_boxes_in_order(limit, has_ties):
    """Boxes at one place coincide, and boxes at different places do not touch."""
    random = np.random.default_rng(0)
    places, scores = random.integers(0, 300, 700), random.permutation(700) // (1 + 4 * has_ties)
    boxes = 2 * places[:, None] + np.array([0, 0, 1, 1])
    best = {}
    for box in sorted(range(700), key=lambda box: -scores[box]):
        best.setdefault(places[box], box)
    fed = {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}
    kept = run("NonMaxSuppressionV2", fed, max_output_size=limit, iou_threshold=0.5)
    assert kept.tolist() == list(best.values())[:limit]
