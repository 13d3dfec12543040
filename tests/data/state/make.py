"""Writes the files of this folder with real TensorFlow: python -m tests.data.state.make"""

import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np

HERE = Path(__file__).parent
MATRIX = np.arange(400, dtype=np.float32).reshape(200, 2)  # Long enough for offsets of two bytes.
V1_TENSORS = {
    "float32": np.array([[1.5, -2.0], [np.inf, 0.25]], np.float32),
    "float64": np.array(1e300),
    "float16": np.array([0.5, -3.0], np.float16),
    "int8": np.array([-128, 127], np.int8),
    "uint8": np.array([0, 255], np.uint8),
    "int32": np.array([-(2**31), 7], np.int32),
    "int64": np.array([2**62, -1], np.int64),
    "bool": np.array([True, False, True]),
    "complex64": np.array([1 + 2j, -3j], np.complex64),
    "string": np.array([[b"", b"a\0"], [b"\xff" * 200, b"word"]], object),
}
TENSORS = V1_TENSORS | {
    "bfloat16": np.array([1.0, -2.5], ml_dtypes.bfloat16),
    "uint64": np.array([2**64 - 1, 1], np.uint64),
    "empty": np.zeros((0, 3), np.float32),
    "scalar_string": np.array(b"one", object),
}


def checkpoints(tf):
    with tf.Graph().as_default(), tf.Session() as session:
        for name, save, tensors in [
            ("v2", tf.raw_ops.SaveV2, TENSORS),
            ("v1", tf.raw_ops.SaveSlices, V1_TENSORS),
        ]:
            keys = ("prefix", "tensor_names", "shape_and_slices", "tensors")
            if name == "v1":
                keys = ("filename", "tensor_names", "shapes_and_slices", "data")
            values = [tf.constant(x) for x in tensors.values()]
            arguments = (f"dtypes/{name}", list(tensors), [""] * len(tensors), values)
            os.makedirs("dtypes", exist_ok=True)
            session.run(save(**dict(zip(keys, arguments, strict=True))))


def partitioned(tf):
    """`matrix` in two slices, each in a shard of its own."""
    for folder, version in [("sharded_v2", 2), ("sharded_v1", 1)]:
        config = tf.ConfigProto(device_count={"CPU": 2})
        devices = iter(["/cpu:0", "/cpu:1"])

        def place(operation, devices=devices):
            return next(devices) if operation.type == "VariableV2" else ""

        with tf.Graph().as_default(), tf.Session(config=config) as session:
            with tf.device(place):
                matrix = tf.get_variable(
                    "matrix",
                    MATRIX.shape,
                    partitioner=tf.fixed_size_partitioner(2),
                    initializer=tf.zeros_initializer(),
                    use_resource=False,
                )
            tf.identity(matrix, name="whole")
            for part, rows in zip(matrix, np.split(MATRIX, 2), strict=True):
                part.load(rows, session)
            os.makedirs(folder)
            saver = tf.train.Saver(sharded=True, write_version=version)
            saver.save(session, f"{folder}/model", write_meta_graph=False)
            saver.export_meta_graph(f"{folder}/model.meta", clear_devices=True)


def training(tf):
    """One reference and one resource variable; `step` adds 1 to both."""
    with tf.Graph().as_default(), tf.Session() as session:
        a = tf.Variable([1.0, 2.0], name="a", use_resource=False)
        b = tf.Variable([3.0, 4.0, 5.0], name="b", use_resource=True)
        tf.concat([a, b], 0, name="both")
        tf.group(a.assign_add([1.0] * 2), b.assign_add([1.0] * 3), name="step")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, "training/model", global_step=7)


def saved_models(tf):
    """Each gives `y = weight * x`, and as `text` the contents of its asset, read by the init op."""
    Path("note.txt").write_text("from the asset")
    for kind in ("main_op", "legacy_init_op"):
        with tf.Graph().as_default() as graph, tf.Session() as session:
            weight = tf.Variable(2.0, name="weight")
            tf.multiply(weight, tf.placeholder(tf.float32, name="x"), name="y")
            path = tf.constant("note.txt", name="path")
            text = tf.Variable("", name="holder", collections=[], trainable=False)
            tf.identity(text, name="text")
            init = tf.group(text.assign(tf.read_file(path)))
            session.run(weight.initializer)
            builder = tf.saved_model.Builder(kind)
            if kind == "legacy_init_op":
                graph.add_to_collection(kind, init)
            builder.add_meta_graph_and_variables(
                session,
                ["serve"],
                assets_collection=[path],
                main_op=init if kind == "main_op" else None,
            )
            builder.save(as_text=kind == "legacy_init_op")


def object_based(tensorflow):
    model = tensorflow.Module()
    model.weight = tensorflow.Variable(2.0)
    model.note = tensorflow.saved_model.Asset("note.txt")

    @tensorflow.function(input_signature=[tensorflow.TensorSpec([], "float32", "x")])
    def serve(x):
        return {"y": model.weight * x, "text": tensorflow.io.read_file(model.note)}

    tensorflow.saved_model.save(model, "tf2", serve)
    os.remove("tf2/fingerprint.pb")


if __name__ == "__main__":
    import tensorflow

    os.chdir(HERE)  # The files record paths, which must be relative.
    for old in filter(Path.is_dir, HERE.iterdir()):
        shutil.rmtree(old)
    for write in (checkpoints, partitioned, training, saved_models):
        write(tensorflow.compat.v1)
    object_based(tensorflow)
    os.remove("note.txt")
