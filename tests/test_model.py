"""gpusess.load and Model."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusess as tf

EXAMPLES = Path(__file__).parent.parent / "examples"
DIGITS = EXAMPLES / "digits.pb"
IMAGES = np.load(EXAMPLES / "digit_images.npy").astype(np.float32)
LABELS = np.load(EXAMPLES / "digit_labels.npy")
RIGHT_IN_TENSORFLOW = 358


@pytest.fixture
def difference(tmp_path):
    """a - b, doubled while training. It is pinned to a device that is gone."""
    with tf.Graph().as_default() as graph, tf.device("/job:old/device:GPU:7"):
        a, b, _ = (tf.placeholder(tf.float32, [None], name=x) for x in ("a", "b", "unused"))
        phase = tf.placeholder(tf.bool, name="dropout/keras_learning_phase")
        tf.identity((a - b) * (1.0 + tf.cast(phase, tf.float32)), name="y")
    return tf.train.write_graph(graph, tmp_path, "difference.pbtxt")


def save_scale(folder, as_saved_model):
    with tf.Session(graph=tf.Graph()) as session:
        x = tf.placeholder(tf.float32, [None], name="x")
        scale = tf.Variable(1.0, name="scale")
        y = tf.identity(x * scale, name="y")
        session.run(scale.assign(3.0))
        if as_saved_model:
            tf.saved_model.simple_save(session, folder, {"value": x}, {"y": y})
        else:
            tf.train.Saver().save(session, folder / "model")


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_digits(device):
    model = tf.load(DIGITS, device=device)
    assert model.device == f"{device}:0"
    assert model.inputs["images"].shape == [None, 8, 8]
    assert (model(IMAGES)["probabilities"].argmax(1) == LABELS).sum() == RIGHT_IN_TENSORFLOW


@pytest.mark.gpu(count=2)
def test_results_stay_on_the_chosen_gpu():
    import cupy

    with cupy.cuda.Device(1):
        result = tf.load(DIGITS, device="gpu:1")(cupy.asarray(IMAGES[:2]))["probabilities"]
        assert result.device.id == 1
        assert result.get().argmax(1).tolist() == LABELS[:2].tolist()


def test_ways_to_pass_inputs(difference):
    model = tf.load(difference)
    assert (list(model.inputs), list(model.outputs)) == (["a", "b"], ["y"])
    for result in (
        model([5], [2]),
        model([5], b=[2]),
        model(b=[2], a=[5]),
        model({"a:0": [5], "b": [2]}),
    ):
        assert result["y"].tolist() == [3]
    assert model([5], [2], **{"dropout/keras_learning_phase": True})["y"].tolist() == [6]
    assert "'a' float32[?]" in repr(model.warm_up(1, 4))


def test_wrong_calls_say_what_the_model_takes(difference):
    model = tf.load(difference)
    for values, named in [([[1]], {}), ([[1]] * 3, {}), ([[1]] * 2, {"unused": [1]})]:
        with pytest.raises(TypeError, match="The model takes 'a' float32"):
            model(*values, **named)


def test_a_missing_device_is_an_error_with_a_reason(difference):
    with pytest.raises(tf.errors.UnavailableError, match=r"'gpu:9'\. \w"):
        tf.load(difference, device="gpu:9")


def test_signature_file_fills_unknown_axes(difference, tmp_path):
    (tmp_path / "s.info").write_text("input, b:0, TF_FLOAT, [2]\noutput, y:0, TF_FLOAT, [2]\n")
    model = tf.load(difference, signature=tmp_path / "s.info")
    assert model([1, 1], [5, 6])["y"].tolist() == [4, 5]
    with pytest.raises(ValueError, match="shape"):
        model([1], [5])


@pytest.mark.parametrize("as_saved_model", [False, True])
def test_a_pickle_holds_the_present_weights(tmp_path, as_saved_model):
    save_scale(tmp_path / "model", as_saved_model)
    model = tf.load(tmp_path / "model")
    assert model([2])["y"].tolist() == [6]
    model.session.run(model.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)[0].assign(5.0))
    shutil.rmtree(tmp_path / "model")
    assert pickle.loads(pickle.dumps(model))([2])["y"].tolist() == [10]


def test_a_graph_pickles(difference):
    graph = pickle.loads(pickle.dumps(tf.load(difference).graph))
    assert tf.Session(graph=graph).run("y:0", {"a:0": [5], "b:0": [2]}).tolist() == [3]


def test_importing_is_light():
    code = "import sys, gpusess; print({'cupy', 'llvmlite', 'click', 'dask'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_dask_loses_no_row_with_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask.array

    def kill_once(block, block_id=None, marker=tmp_path / "killed"):
        if block_id[0] == 6 and not marker.exists():
            import os

            marker.touch()
            os._exit(1)
        return block

    images = dask.array.from_array(IMAGES, chunks=(30, 8, 8)).map_blocks(kill_once, meta=IMAGES[:0])
    model = tf.load(DIGITS, device="cpu", threads=1)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    local["worker_dashboard_address"] = "127.0.0.1:0"
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster),
    ):
        result = model.map(images)["probabilities"].compute()
    assert (tmp_path / "killed").exists()
    assert (result.argmax(1) == LABELS).sum() == RIGHT_IN_TENSORFLOW
    np.testing.assert_allclose(result, model(IMAGES)["probabilities"], atol=1e-5)
