"""Checkpoint files: those that TensorFlow wrote, those that we write, and damaged ones."""

import itertools
import os
import shutil

import cramjam
import numpy as np
import pytest

import gpusess
from gpusess import errors, train
from gpusess.formats import checkpoint
from gpusess.formats.checkpoint import bundle, legacy, table
from gpusess.formats.checkpoint.reader import Piece
from gpusess.formats.checkpoint.slices import Slice
from gpusess.formats.varints import varint
from tests.data.state.make import HERE, MATRIX, TENSORS, V1_TENSORS

VERSIONS = [("v1", legacy.write, V1_TENSORS), ("v2", bundle.write, TENSORS)]
each_version = pytest.mark.parametrize(("version", "write", "tensors"), VERSIONS, ids=["v1", "v2"])


def pieces(tensors):
    return [
        Piece(name.encode(), gpusess.as_dtype(x.dtype), Slice.whole(x.shape), x)
        for name, x in tensors.items()
    ]


def matrix_in_slices():
    parts = {"200 2 0,70:-": MATRIX[:70], "200 2 70,130:0,1": MATRIX[70:, :1]}
    parts["200 2 70,130:1,1"] = MATRIX[70:, 1:]
    return [Piece(b"matrix", gpusess.dtypes.float32, Slice.parse(s), x) for s, x in parts.items()]


def assert_holds(reader, tensors):
    assert reader.get_variable_to_shape_map() == {k: list(x.shape) for k, x in tensors.items()}
    for name, expected in tensors.items():
        assert (
            reader.get_variable_to_dtype_map()[name].name == gpusess.as_dtype(expected.dtype).name
        )
        assert np.array(reader.get_tensor(name), expected.dtype).tolist() == expected.tolist()


@each_version
def test_reads_every_dtype(version, write, tensors):
    assert_holds(train.load_checkpoint(HERE / "dtypes" / version), tensors)


@each_version
def test_reads_what_it_writes(tmp_path, version, write, tensors):
    many = {f"large/{i}": np.full(30_000, i, np.float32) for i in range(5)}  # Several V1 blocks.
    write(str(tmp_path / "c"), pieces(tensors | many) + matrix_in_slices())
    assert_holds(train.load_checkpoint(tmp_path / "c"), tensors | many | {"matrix": MATRIX})


def test_writes_the_data_file_that_tensorflow_does(tmp_path):
    bundle.write(str(tmp_path / "v2"), pieces(TENSORS))
    ours, theirs = (bundle.BundleReader(str(x / "v2")) for x in (tmp_path, HERE / "dtypes"))
    assert ours.entries == theirs.entries  # With each tensor's checksum.


@each_version
def test_tensorflow_reads_what_we_write(tmp_path, version, write, tensors):
    tf = pytest.importorskip("tensorflow")
    many = {f"a long name {i:0200}": np.array(i, np.int32) for i in range(1500)}  # Several blocks.
    write(str(tmp_path / "c"), pieces(tensors | many) + matrix_in_slices())
    expected = tensors | dict(list(many.items())[::499]) | {"matrix": MATRIX}
    restored = tf.raw_ops.RestoreV2(
        prefix=str(tmp_path / "c"),
        tensor_names=list(expected),
        shape_and_slices=[""] * len(expected),
        dtypes=[tf.as_dtype(x.dtype) for x in expected.values()],
    )
    for got, want in zip(restored, expected.values(), strict=True):
        assert np.array(got.numpy(), want.dtype).tolist() == want.tolist()


@pytest.mark.parametrize("folder", ["sharded_v1", "sharded_v2"])
def test_any_slice_can_be_read_across_shards(folder):
    assert train.list_variables(HERE / folder) == [("matrix", [200, 2])]
    np.testing.assert_array_equal(train.load_variable(HERE / folder, "matrix:0"), MATRIX)
    reader = checkpoint.open_reader(train.latest_checkpoint(HERE / folder))
    part = reader.read(b"matrix", wanted=Slice.parse("200 2 90,20:1,1"))
    np.testing.assert_array_equal(part, MATRIX[90:110, 1:])


def test_reads_snappy_blocks(tmp_path):
    def compressed_block(file, entry_bytes):
        block = bytes(cramjam.snappy.compress_raw(entry_bytes + b"\0\0\0\0\1\0\0\0"))
        location = varint(file.tell()) + varint(len(block))
        file.write(block + b"\1" + table._checksum(block, 1).to_bytes(4, "little"))
        return location

    with open(tmp_path / "t", "wb") as file:
        data = compressed_block(file, b"\0\3\x40key" + b"v" * 64 + b"\3\1\1sw")
        index = compressed_block(file, b"\0\1" + varint(len(data)) + b"l" + data)
        file.write((b"\0\0" + index).ljust(40, b"\0") + table.MAGIC)
    assert dict(table.Table(str(tmp_path / "t")).items()) == {b"key": b"v" * 64, b"keys": b"w"}


def test_requests_that_do_not_match():
    reader = checkpoint.open_reader(str(HERE / "dtypes/v2"))
    with pytest.raises(errors.NotFoundError, match=r"'other' in the checkpoint .*v2"):
        reader.read(b"other")
    with pytest.raises(errors.InvalidArgumentError, match="is float32, not int32"):
        reader.read(b"float32", gpusess.dtypes.int32)
    with pytest.raises(errors.InvalidArgumentError, match=r"has shape \[2, 2\], not \[3, 2\]"):
        reader.read(b"float32", wanted=Slice.parse("3 2 0,1:-"))


@pytest.mark.parametrize("spec", ["4", "4 0,5", "4 4 -", "4 -1,2", "x 0,1", "4 0,1:"])
def test_bad_slices(spec):
    with pytest.raises(errors.InvalidArgumentError, match="Bad slice"):
        Slice.parse(spec)


def test_a_missing_shard_is_named(tmp_path):
    for folder in ("sharded_v1", "sharded_v2"):
        shutil.copytree(HERE / folder, tmp_path / folder)
    os.remove(tmp_path / "sharded_v2/model.data-00001-of-00002")
    with pytest.raises(errors.NotFoundError, match=r"model\.data-00001-of-00002"):
        train.load_variable(tmp_path / "sharded_v2", "matrix")
    os.remove(tmp_path / "sharded_v1/model-00001-of-00002")
    with pytest.raises(errors.InvalidArgumentError, match="shard is missing"):
        train.load_variable(tmp_path / "sharded_v1", "matrix")


@pytest.mark.parametrize("name", ["v1", "v2.index", "v2.data-00000-of-00001"])
def test_damage_is_reported_or_harmless(tmp_path, name):
    """A flipped bit is harmless only in the padding of a table."""
    folder = shutil.copytree(HERE / "dtypes", tmp_path / "dtypes")
    whole = (folder / name).read_bytes()
    cuts = (whole[:size] for size in range(0, len(whole), 7))
    flips = (whole[:i] + bytes([x ^ 1 << i % 8]) + whole[i + 1 :] for i, x in enumerate(whole))
    harmless = 0
    for damaged in itertools.chain(cuts, flips):
        (folder / name).write_bytes(damaged)
        try:
            tensors = V1_TENSORS if name == "v1" else TENSORS
            assert_holds(train.load_checkpoint(folder / name[:2]), tensors)
            harmless += 1
        except errors.DataLossError as error:
            assert name in error.message
    assert harmless <= (0 if "data" in name else 53)


def test_a_moved_folder_still_has_a_latest_checkpoint(tmp_path):
    folder = shutil.copytree(HERE / "training", tmp_path / "moved")
    (folder / "checkpoint").write_text(r'model_checkpoint_path: "C:\\runs\\model-7"')
    assert train.latest_checkpoint(folder) == str(folder / "model-7")
    os.remove(folder / "model-7.index")
    assert train.latest_checkpoint(folder) is None
    assert train.latest_checkpoint(tmp_path) is None
    (folder / "checkpoint").write_text("model_checkpoint_pa")
    with pytest.raises(errors.DataLossError, match="moved/checkpoint"):
        train.get_checkpoint_state(folder)
