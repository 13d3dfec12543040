"""Saving and restoring a session's variables, also when that goes wrong half way."""

import errno
import itertools
import os
import shutil
import tracemalloc

import numpy as np
import pytest

import gpusess
from gpusess import errors, train
from gpusess.graph.variables import Variable
from tests.data.state.make import HERE, MATRIX

TRAINED = HERE / "training/model-7"


@pytest.fixture
def session():
    with gpusess.Session(graph=gpusess.Graph()) as opened:
        yield opened


def restored(session, prefix=TRAINED):
    saver = train.import_meta_graph(f"{prefix}.meta")
    saver.restore(session, prefix)
    return saver


def initialized(session, **values):
    """Reference and resource variables by turns."""
    variables = [
        Variable(value, name=name, use_resource=bool(number % 2))
        for number, (name, value) in enumerate(values.items())
    ]
    session.run([x.initializer for x in variables])
    return variables


def test_train_save_and_go_back(tmp_path, backend):
    with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
        saver = restored(session)
        assert session.run("both:0").tolist() == [1, 2, 3, 4, 5]
        session.run("step")
        prefix = saver.save(session, tmp_path / "model", global_step=8)
        assert prefix == train.latest_checkpoint(tmp_path) == str(tmp_path / "model-8")
        saver.restore(session, TRAINED)
        assert session.run("both:0").tolist() == [1, 2, 3, 4, 5]
    with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
        restored(session, prefix)
        assert session.run("both:0").tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("folder", ["sharded_v1", "sharded_v2"])
def test_sharded_savers(session, tmp_path, folder):
    saver = train.import_meta_graph(HERE / folder / "model.meta", import_scope="inner")
    saver.restore(session, train.latest_checkpoint(HERE / folder))
    np.testing.assert_array_equal(session.run("inner/whole:0"), MATRIX)
    for _ in range(2):
        saver.save(session, tmp_path / "model")
        assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(HERE / folder))
        np.testing.assert_array_equal(train.load_variable(tmp_path, "matrix"), MATRIX)


def test_a_meta_graph_without_a_saver_gets_one(session):
    meta_graph = gpusess.formats.files.read_meta_graph(HERE / "sharded_v2/model.meta")
    meta_graph.ClearField("saver_def")
    train.import_meta_graph(meta_graph, import_scope="x").restore(
        session, HERE / "sharded_v2/model"
    )
    np.testing.assert_array_equal(session.run("x/whole:0"), MATRIX)


def test_restoring_under_other_names_and_shapes(session):
    column, _ = initialized(session, column=np.zeros((3, 1), np.float32), other=0.0)
    train.Saver({"b": column}, reshape=True).restore(session, TRAINED)
    assert session.run(column).tolist() == [[3], [4], [5]]


def test_tensorflow_loads_our_meta_graph_and_checkpoint(session, tmp_path):
    tf = pytest.importorskip("tensorflow").compat.v1
    initialized(session, a=[1.5, 2.5], b=[b"x", b""], step=np.int64(12))
    saver = train.Saver()
    saver.save(session, tmp_path / "model", global_step="step:0")
    saver.save(session, tmp_path / "model", global_step=12)
    with tf.Graph().as_default(), tf.Session() as theirs:
        prefix = tf.train.latest_checkpoint(str(tmp_path))
        tf.train.import_meta_graph(f"{prefix}.meta").restore(theirs, prefix)
        values = theirs.run(tf.global_variables())
    assert [x.tolist() for x in values] == [[1.5, 2.5], [b"x", b""], 12]


def test_max_to_keep(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    initialized(session, a=1.0)
    saver = train.Saver(max_to_keep=2)
    for step in (1, 2, 3, 2):
        saver.save(session, "run/m", step, write_meta_graph=step == 1)
    kept = ["run/m-3", "run/m-2"]
    assert saver.last_checkpoints == kept
    assert train.get_checkpoint_state("run").all_model_checkpoint_paths == kept
    assert {name.partition(".")[0] for name in os.listdir("run")} == {"checkpoint", "m-2", "m-3"}

    successor = train.Saver(max_to_keep=2)
    successor.recover_last_checkpoints(kept)
    successor.save(session, "run/m", 4)
    assert not train.checkpoint_exists("run/m-3")


def test_what_a_saver_refuses(session):
    with pytest.raises(ValueError, match="No variables"):
        train.Saver()
    (a,) = initialized(session, a=1.0)
    with pytest.raises(TypeError, match="is not one"):
        train.Saver([a.value()])
    with pytest.raises(ValueError, match="not a valid checkpoint: nowhere"):
        train.Saver().restore(session, "nowhere")


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"a": [0.0] * 2, "b": [0.0] * 4}, errors.InvalidArgumentError),
        ({"b": [0.0] * 4, "a": [0.0] * 2}, errors.InvalidArgumentError),
        ({"a": [0.0] * 3, "b": [0.0] * 3}, errors.InvalidArgumentError),
        ({"a": [0.0] * 2, "b": [0] * 3}, errors.InvalidArgumentError),
        ({"a": [0.0] * 2, "c": [0.0] * 3}, errors.NotFoundError),
    ],
)
def test_a_failed_restore_changes_nothing(session, values, error):
    variables = initialized(session, **values)
    with pytest.raises(error):
        train.Saver().restore(session, TRAINED)
    assert [x.tolist() for x in session.run(variables)] == list(values.values())


def test_a_restore_makes_no_copy(session, tmp_path):
    weights = np.ones(1 << 20, np.float32)
    initialized(session, a=weights, b=weights)
    saver = train.Saver()
    prefix = saver.save(session, tmp_path / "model", write_meta_graph=False)
    tracemalloc.start()
    try:
        saver.restore(session, prefix)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1.0 <= peak / (2 * weights.nbytes) < 1.1


def latest_values(folder):
    with gpusess.Session(graph=gpusess.Graph()) as session:
        restored(session, train.latest_checkpoint(folder))
        return session.run("both:0").tolist()


def before_each_change(monkeypatch, action):
    """Call `action` before each step by which a save changes what is on the disk."""

    def wrap(original):
        def wrapped(*arguments):
            action()
            return original(*arguments)

        return wrapped

    for name in ("replace", "link", "remove", "unlink", "fsync"):
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("steps", [(1, 2), (1, 1)], ids=["new prefix", "same prefix"])
def test_a_save_may_be_killed_at_any_point(session, tmp_path, monkeypatch, steps, has_links):
    """What a kill would leave is a copy of the folder at that moment."""
    saver = restored(session)
    saver.saver_def.max_to_keep = 1
    monkeypatch.chdir(tmp_path)
    saver.save(session, "live/model", steps[0])
    session.run("step")
    copies = []

    def no_link(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    with monkeypatch.context() as patch:
        if not has_links:
            patch.setattr(os, "link", no_link)
        before_each_change(patch, lambda: copies.append(shutil.copytree("live", f"{len(copies)}")))
        saver.save(session, "live/model", steps[1])
    seen = [values for values, _ in itertools.groupby(map(latest_values, [*copies, "live"]))]
    assert seen == [[1, 2, 3, 4, 5], [2, 3, 4, 5, 6]]
    assert len(os.listdir("live")) == 4
    for copy in copies:  # And the next process can save over what is left.
        saver = train.Saver(saver_def=saver.saver_def)
        saver.save(session, f"{copy}/model", steps[1])
        assert latest_values(copy) == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("failing_write", range(3))
def test_a_full_disk_leaves_the_old_checkpoint(session, tmp_path, monkeypatch, failing_write):
    saver = restored(session)
    saver.save(session, tmp_path / "model")
    before = sorted(os.listdir(tmp_path))
    session.run("step")
    writes = itertools.count()

    def fsync(descriptor):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(errors.ResourceExhaustedError, match=r"model.*No space"):
        saver.save(session, tmp_path / "model")
    assert sorted(os.listdir(tmp_path)) == before
    assert latest_values(tmp_path) == [1, 2, 3, 4, 5]
