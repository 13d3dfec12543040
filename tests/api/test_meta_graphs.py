"""MetaGraphs, freezing, and exchanging graphs with TensorFlow."""

import numpy as np
import pytest

import gpusess as tf
from gpusess.graph.meta_graph import (
    copy_scoped_meta_graph,
    export_scoped_meta_graph,
    import_scoped_meta_graph,
)


def test_collections_make_the_round_trip(variable):
    c, v = tf.constant(1, name="c"), variable(1.0, name="v")
    given = {"nodes": [c, c, c.op], "text": ["a", b"b"], "ints": [1, 1], "floats": [0.1]}
    for key, items in (given | {"mixed": [1, "a"], "objects": [object()]}).items():
        tf.get_collection_ref(key).extend(items)
    graph = tf.Graph()
    imported = import_scoped_meta_graph(export_scoped_meta_graph(), graph=graph, import_scope="in")
    assert set(graph.collections) == {*given, "variables", "trainable_variables"}
    assert [x.name for x in graph.get_collection("nodes")] == ["in/c:0", "in/c:0", "in/c"]
    assert graph.get_collection("text") == [b"a", b"b"]
    assert graph.get_collection("ints") == [1, 1]
    assert graph.get_collection("floats") == [np.float32(0.1)]
    (copy,) = graph.get_collection("trainable_variables")
    assert imported.variables == {"v:0": copy}
    assert (copy.name, copy.dtype, copy.is_resource) == ("in/v:0", v.dtype, v.is_resource)


def test_collections_that_make_no_sense_do_not_stop_an_import():
    tf.constant(1, name="c")
    meta = export_scoped_meta_graph()
    meta.collection_def["variables"].bytes_list.value[:] = [b"\xff\xff", b"\n\x06gone:0"]
    meta.collection_def["nodes"].node_list.value[:] = ["gone", "c:5", "c:0"]
    meta.collection_def["cond_context"].bytes_list.value[:] = [b"opaque"]
    meta.collection_def["unwanted"].int64_list.value[:] = [1]
    graph = tf.Graph()
    import_scoped_meta_graph(meta, graph=graph, restore_collections_predicate="unwanted".__ne__)
    assert set(graph.collections) == {"nodes", "cond_context"}
    assert graph.get_collection("nodes") == [graph.get_tensor_by_name("c:0")]


@pytest.fixture
def layer(variable):
    x = tf.placeholder(tf.float32, name="x")
    with tf.name_scope("layer"), tf.device("/cpu:0"):
        tf.multiply(x, variable(3.0, name="w"), name="y")


def test_a_scope_is_exported_with_unbound_inputs(layer):
    meta = export_scoped_meta_graph(export_scope="layer", clear_devices=True)
    assert {node.device for node in meta.graph_def.node} == {""}
    assert meta.collection_def["unbound_inputs"].bytes_list.value == [b"$unbound_inputs_x"]
    with tf.Session(graph=tf.Graph()) as sess:
        with pytest.raises(ValueError, match="unbound_inputs_x"):
            import_scoped_meta_graph(meta)
        import_scoped_meta_graph(meta, input_map={"$unbound_inputs_x": tf.constant(2.0)})
        sess.run(tf.global_variables_initializer())
        assert sess.run("y:0") == 6


def test_a_copied_scope_has_variables_of_its_own(layer, sess):
    copy = copy_scoped_meta_graph("layer", "copy")["w:0"]
    sess.run(tf.global_variables_initializer())
    copy.load(5)
    assert sess.run(["layer/y:0", "copy/y:0"], {"x:0": 2}) == [6, 10]


def test_export_carries_meta_info_and_can_strip_defaults():
    product = tf.matmul([[1.0]], [[1.0]], transpose_a=True)
    info = tf.MetaGraphDef.MetaInfoDef(tags=["serve"])
    meta = export_scoped_meta_graph(meta_info_def=info, strip_default_attrs=True)
    assert meta.meta_info_def.tags == ["serve"]
    assert [op.name for op in meta.meta_info_def.stripped_op_list.op] == ["Const", "MatMul"]
    assert set(meta.graph_def.node[-1].attr) == {"T", "transpose_a"}
    assert "transpose_b" in product.op.node_def.attr


def run_graph_def(library, graph_def, fetch, feeds):
    with library.Session(graph=library.Graph()) as sess:
        library.import_graph_def(
            library.GraphDef.FromString(graph_def.SerializeToString()), name=""
        )
        return sess.run(fetch, feeds)


@pytest.fixture
def model(variable):
    """y = 8x if x > 0, else -1; the branch not taken at inference updates a variable."""
    x, scale, average = tf.placeholder(tf.float32, [], "x"), variable(2.0, name="s"), variable(0.0)

    def scaled():
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * scale), (0, x))[1]

    tf.identity(tf.cond(x > 0, scaled, lambda: average.assign_sub(1.0)), name="y")


@pytest.fixture
def frozen(model, sess):
    sess.run(tf.global_variables_initializer())
    return tf.graph_util.convert_variables_to_constants(sess, sess.graph_def, ["y"])


def test_freezing_leaves_no_variable(frozen, caplog):
    assert not [node for node in frozen.node if "Var" in node.op or "Ref" in node.op]
    assert run_graph_def(tf, frozen, "y:0", {"x:0": 3}) == 24
    assert "no longer changes" in caplog.get_records("setup")[0].getMessage()


def test_freezing_can_spare_variables(model, sess):
    sess.run(tf.global_variables_initializer())
    freeze = tf.graph_util.convert_variables_to_constants
    for options, is_frozen in (("whitelist", True), ("blacklist", False)):
        result = freeze(sess, sess.graph_def, ["y"], **{f"variable_names_{options}": ["s"]})
        is_const = {node.name: node.op == "Const" for node in result.node}
        assert (is_const["s"], is_const["Variable"]) == (is_frozen, not is_frozen)
    with pytest.raises(AssertionError, match="z is not in graph"):
        freeze(sess, sess.graph_def, ["z"])


def test_tensorflow_runs_a_frozen_graph(frozen, tensorflow):
    assert run_graph_def(tensorflow, frozen, "y:0", {"x:0": 3}) == 24


def test_tensorflow_imports_a_meta_graph(model, tensorflow):
    data = export_scoped_meta_graph().SerializeToString()
    with tensorflow.Session(graph=tensorflow.Graph()) as sess:
        tensorflow.train.import_meta_graph(tensorflow.MetaGraphDef.FromString(data))
        sess.run(tensorflow.global_variables_initializer())
        assert [sess.run("y:0", {"x:0": x}) for x in (3, 0, 0)] == [24, -1, -2]


def test_a_saved_model_with_functions_is_frozen(tensorflow, tmp_path):
    module = tensorflow.Module()
    module.table = tensorflow.Variable([[1.0, 2.0], [3.0, 4.0]])
    module.scale = tensorflow.Variable(2.0)

    @tensorflow.function(autograph=False)
    def repeat(x):
        def body(i, x):
            return i + 1, tensorflow.cond(i > 0, lambda: x * module.scale, lambda: x + module.scale)

        return tensorflow.while_loop(lambda i, x: i < 3, body, (0, x))[1]

    @tensorflow.function(input_signature=[tensorflow.TensorSpec([None], "int32")], autograph=False)
    def serve(ids):
        return {"y": repeat(tensorflow.gather(module.table, ids))}

    tensorflow.saved_model.save(module, str(tmp_path), serve)
    with tf.Session() as sess:
        signature = tf.saved_model.load(sess, ["serve"], tmp_path).signature_def["serving_default"]
        x, y = signature.inputs["ids"].name, signature.outputs["y"].name
        frozen = tf.graph_util.convert_variables_to_constants(sess, sess.graph_def, [y])
    assert "VarHandleOp" not in {node.op for node in frozen.node}
    for library in (tf, tensorflow):
        assert run_graph_def(library, frozen, y, {x: [1]}).tolist() == [[20, 24]]


def test_tensorflows_graph_and_protos_are_accepted(tensorflow):
    with tensorflow.Graph().as_default() as theirs:
        x, v = tensorflow.placeholder(tensorflow.float32), tensorflow.Variable(2.0)
        y = x * v
    sess = tf.Session(graph=theirs, config=tensorflow.ConfigProto())
    sess.run(v.initializer)
    options, metadata = tensorflow.RunOptions(trace_level=3), tensorflow.RunMetadata()
    assert sess.run({"y": y, "v": v}, {x: 3}, options, metadata) == {"y": 6, "v": 2}
    assert metadata.step_stats.dev_stats
    with theirs.as_default():
        later = tensorflow.cond(x > 0, lambda: y + 1, lambda: y)
    assert [sess.run([later], {x: 3}) for _ in range(2)] == [[7], [7]]
    assert tf.Session(graph=theirs).graph is sess.graph
    assert tf.placeholder(tensorflow.int8, tensorflow.TensorShape([None, 2])).shape == [None, 2]
