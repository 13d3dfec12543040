"""Building, looking up, importing and exporting."""

import numpy as np
import pytest
from google.protobuf import text_format

import gpusess as tf

SMALL_GRAPH = """
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
"""


def parse(text):
    return text_format.Parse(text, tf.GraphDef())


def test_finalize_and_close(graph, sess):
    c = tf.constant(1)
    graph.finalize()
    for change in (
        lambda: c + 1,
        lambda: tf.add_to_collection("a", 1),
        lambda: graph.clear_collection("a"),
        lambda: tf.import_graph_def(parse(SMALL_GRAPH)),
    ):
        with pytest.raises(RuntimeError, match="finalized"):
            change()
    assert sess.run(c) == 1
    graph.unfinalize()
    assert sess.run(c + 1) == 2
    graph.close()
    for use in (tf.no_op, graph.get_operations, lambda: sess.run([c])):
        with pytest.raises(RuntimeError, match="closed Graph"):
            use()


def test_names_are_unique_whatever_their_case():
    assert [tf.no_op(name).name for name in "aaA"] == ["a", "a_1", "A_2"]
    with pytest.raises(ValueError, match="not a valid name"):
        tf.no_op("a b")


def test_looking_up_by_name(graph):
    with tf.name_scope("model"):
        logits = tf.constant(1, name="logits")
    assert graph.get_tensor_by_name("model/logits:0") is logits
    assert graph.find_operation("logits") is None
    for name in ("logits:0", "model/logit:0"):
        with pytest.raises(KeyError, match="Did you mean 'model/logits'"):
            graph.get_tensor_by_name(name)
    with pytest.raises(ValueError):
        graph.get_tensor_by_name("model/logits")
    with pytest.raises(ValueError):
        graph.get_operation_by_name("model/logits:0")


def test_import_is_lenient_where_tensorflow_is(sess):
    graph_def = parse(SMALL_GRAPH + "versions { producer: 99999 }")
    graph_def.node[0].attr["from_the_future"].i = 1
    names = [tf.import_graph_def(graph_def, return_elements=["y"])[0].name for _ in range(2)]
    assert names == ["import/y", "import_1/y"]
    assert sess.run("import_1/y:0", {"import_1/x:0": 1}) == -1


def test_an_unknown_op_fails_only_the_runs_that_need_it(sess):
    tf.import_graph_def(parse(SMALL_GRAPH + 'node { name: "z" op: "Mystery" input: "y" }'), name="")
    assert sess.run("y:0", {"x:0": 1}) == -1
    with pytest.raises(tf.errors.UnimplementedError, match="Mystery"):
        sess.run("z", {"x:0": 1})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SMALL_GRAPH * 2, {}),
        (SMALL_GRAPH.replace('input: "x"', 'input: "w"'), {}),
        (SMALL_GRAPH.replace('input: "x"', 'input: "x:1"'), {}),
        (SMALL_GRAPH.replace('input: "x"', 'input: "y"'), {}),
        (SMALL_GRAPH.replace('input: "x"', 'input: ""'), {}),
        (SMALL_GRAPH.replace('"T"', '"U"'), {}),
        (SMALL_GRAPH.replace("DT_FLOAT", "DT_INT32", 1), {}),
        (SMALL_GRAPH + "versions { min_consumer: 99999 }", {}),
        (SMALL_GRAPH, {"return_elements": ["z"]}),
        (SMALL_GRAPH, {"return_elements": ["y:1"]}),
        (SMALL_GRAPH, {"input_map": {"z:0": "integer:0"}}),
        (SMALL_GRAPH, {"input_map": {"x:0": "integer:0"}}),
    ],
)
def test_a_bad_import_adds_nothing(graph, text, options):
    tf.constant(1, name="integer")
    with pytest.raises(ValueError):
        tf.import_graph_def(parse(text), **options)
    assert len(graph.get_operations()) == 1


def test_import_maps_and_adds_control_dependencies(sess):
    mapped, added = tf.Variable(0), tf.Variable(0)
    graph_def = parse(SMALL_GRAPH + 'node { name: "done" op: "NoOp" input: "^x" }')
    y, done = tf.import_graph_def(
        graph_def,
        {"x": np.float32(2)},
        ["y:0", "done"],
        control_dependency_map={"x": mapped.assign_add(1)},
        control_dependencies=[added.assign_add(1)],
    )
    sess.run(tf.global_variables_initializer())
    assert (sess.run(y), sess.run([mapped, added])) == (-2, [0, 1])
    assert (sess.run(done), sess.run([mapped, added])) == (None, [1, 2])


@pytest.mark.parametrize(("listed", "expected"), [([1, 2], [1, 2, 2]), ([], [0, 0, 0])])
def test_a_constant_with_too_few_values(sess, listed, expected):
    tensor = {"dtype": 3, "tensor_shape": {"dim": [{"size": 3}]}, "int_val": listed}
    attrs = {"dtype": {"type": 3}, "value": {"tensor": tensor}}
    tf.import_graph_def(tf.GraphDef(node=[{"name": "c", "op": "Const", "attr": attrs}]))
    assert sess.run("import/c:0").tolist() == expected


@pytest.mark.parametrize(("producer", "rank"), [(21, None), (22, 0)])
def test_an_empty_placeholder_shape_depends_on_the_producer(graph, producer, rank):
    graph_def = parse(SMALL_GRAPH + f"versions {{ producer: {producer} }}")
    graph_def.node[1].attr["shape"].shape.SetInParent()
    tf.import_graph_def(graph_def, name="")
    (again,) = tf.import_graph_def(graph.as_graph_def(), return_elements=["x:0"])
    assert graph.get_tensor_by_name("x:0").shape.rank == again.shape.rank == rank


def test_constants_take_tensorflows_dtypes(sess):
    values = [1, 2**40, 1.0, 1j, True, "a", [], np.ones(1), [np.int64(1), 2.0]]
    names = "int32 int64 float32 complex128 bool string float32 float64 float32"
    assert [tf.constant(value).dtype.name for value in values] == names.split()
    assert sess.run(tf.constant([1, 2], shape=[2, 2])).tolist() == [[1, 2], [2, 2]]
    assert tf.get_static_value(tf.constant(np.ones(300), tf.int32)).tolist() == [1] * 300
    assert tf.constant(0.5, shape=[10**6, 10**3]).op.node_def.ByteSize() < 100
    with pytest.raises(ValueError):
        tf.constant([1, 2, 3], shape=[2])


def test_building_checks_dtypes_and_graphs():
    with tf.Graph().as_default():
        stranger = tf.constant(1)
    assert (stranger + 1).graph is stranger.graph
    with pytest.raises(ValueError, match="another graph"):
        tf.constant(1) + stranger
    with pytest.raises(TypeError, match="does not take"):
        tf.sin(tf.constant(1))
    with pytest.raises(TypeError, match="truth value"):
        bool(stranger > 0)


def test_raw_ops_are_the_supported_ops(sess):
    assert {"Conv2D", "Switch", "While"} <= set(dir(tf.raw_ops))
    assert all(callable(getattr(tf.raw_ops, name)) for name in dir(tf.raw_ops))
    assert not hasattr(tf.raw_ops, "TPUExecute")
    halves = tf.raw_ops.Split(axis=0, value=[1, 2], num_split=2)
    assert sess.run(tf.raw_ops.Sum(input=halves, axis=[0, 1])) == 3
    for arguments in ({"x": 1.0}, {"x": 1.0, "y": 1.0, "colour": "red"}):
        with pytest.raises(TypeError):
            tf.raw_ops.Mul(**arguments)


def unranked():
    return tf.placeholder(tf.float32)


def floats(*shape):
    return tf.placeholder(tf.float32, shape)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: floats(None, 3) + floats(5, 1), [5, 3]),
        (lambda: floats(None, None) @ floats(3, 4), [None, 4]),
        (lambda: tf.nn.conv2d(unranked(), floats(3, 3, 3, 8), 1, "VALID"), [None, None, None, 8]),
        (lambda: tf.shape(unranked()), [None]),
        (lambda: tf.matmul(unranked(), floats(3, 4)), None),
        (lambda: unranked() + floats(*[2] * 7), None),
        (lambda: floats(None)[:5], [None]),
        (lambda: floats(None)[:500], [None]),
        (lambda: tf.squeeze(floats(None, 1)), None),
        (lambda: tf.reshape(floats(None), [7, -1, 13]), [7, None, 13]),
        (lambda: tf.reshape(unranked(), [-1, 2]), [None, 2]),
        (lambda: tf.concat([floats(1, 2), floats(None, 3)], 1), [1, 5]),
        (lambda: tf.random_normal(tf.shape(floats(None, 3))), [None, 3]),
        (lambda: tf.fill(tf.placeholder(tf.int32, [2]), 0), [None, None]),
        (
            lambda: tf.nn.conv2d(floats(None, None, 9, 3), floats(3, 3, 3, 8), 2, "VALID"),
            [None, None, 4, 8],
        ),
    ],
)
def test_static_shapes(build, expected):
    assert build().shape == tf.TensorShape(expected)


def test_a_probe_refuses_no_graph_and_no_feed(sess):
    x, y = floats(None), floats(None)
    seventh = tf.split(x, 7)[0]
    surplus = tf.zeros([tf.size(x) - tf.size(y)])  # Empty whenever both have the probe's size.
    assert sess.run(seventh, {x: range(7)}).tolist() == [0]
    assert sess.run(-surplus, {surplus: [1, 2]}).tolist() == [-1, -2]


def test_shapes_of_an_imported_graph_need_no_recursion(graph):
    x = floats(None, 2)
    graph_def = graph.as_graph_def()
    for index in range(2000):
        source = graph_def.node[-1].name
        graph_def.node.add(name=f"n{index}", op="Neg", input=[source], attr={"T": {"type": 1}})
    (last,) = tf.import_graph_def(graph_def, return_elements=["n1999:0"])
    assert last.shape == x.shape


def test_output_shapes_are_written_and_read(graph):
    words = tf.as_string(floats(None, 2), name="words")
    words.set_shape([None, 2])
    with pytest.raises(ValueError):
        words.set_shape([3])
    (copy,) = tf.import_graph_def(graph.as_graph_def(add_shapes=True), None, ["words:0"])
    assert copy.shape == [None, 2]


def test_layers_of_nn_match_their_definitions(sess):
    image = np.arange(32, dtype=np.float32).reshape(1, 4, 4, 2)
    blocks, kernel = image.reshape(1, 2, 2, 2, 2, 2), np.ones((2, 2, 2, 1), np.float32)
    exponentials = np.exp(image / 10)
    pairs = [
        (tf.nn.avg_pool(image, 2, 2, "VALID"), blocks.mean((2, 4))),
        (tf.nn.depthwise_conv2d(image, kernel, [1, 2, 2, 1], "VALID"), blocks.sum((2, 4))),
        (
            tf.nn.conv2d_transpose(image[..., :1], kernel, [1, 8, 8, 2], 2),
            image[..., :1].repeat(2, 1).repeat(2, 2).repeat(2, 3),
        ),
        (tf.nn.softmax(image / 10, axis=1), exponentials / exponentials.sum(1, keepdims=True)),
        (tf.matmul(image, image, transpose_b=True), image @ image.swapaxes(2, 3)),
    ]
    for tensor, expected in pairs:
        assert tensor.shape == expected.shape
        np.testing.assert_allclose(sess.run(tensor), expected, rtol=1e-5)
