"""Reading model files, telling their kinds apart, and loading SavedModels."""

import gzip
import shutil

import pytest
from google.protobuf import text_format

import gpusess
from gpusess import errors, saved_model
from gpusess.formats import files
from gpusess.formats.locate import find_model
from tests.data.state.make import HERE

META = HERE / "training" / "model-7.meta"
TEXT = '# A comment\nnode {\n  name: "x"\n  op: "NoOp"\n  long_gone { a: 1 }\n}\n'


@pytest.fixture
def graph_def():
    return files.read_meta_graph(META).graph_def


@pytest.mark.parametrize("name", ["g.pb", "g.pbtxt", "g.graphdef", "g"])
@pytest.mark.parametrize("as_text", [False, True])
def test_the_contents_decide_the_format_not_the_suffix(tmp_path, graph_def, name, as_text):
    path = gpusess.train.write_graph(graph_def, tmp_path / "new", name, as_text)
    assert files.read_graph_def(path) == graph_def


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_old_text_from_windows(tmp_path, encoding):
    (tmp_path / "g").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert [(x.name, x.op) for x in files.read_graph_def(tmp_path / "g").node] == [("x", "NoOp")]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (b"\x89HDF\r\n\x1a\n\0\0", "Keras"),
        (b"PK\x03\x04\x14\0", "zip"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (b'{"format": "graph-model"}', "JSON"),
        (b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
        (b"\x08\x07\x12\x07pytorch\x3a\x03\x12\x01g", "ONNX"),
        (TEXT[:-3].encode(), "truncated"),
        (b"node { name: 'x' " + b"a { " * 5000, "damaged"),
        (b"versions { producer: 22 }", "without nodes"),
        (META.read_bytes()[:3000], "truncated"),
        (META.read_bytes(), "a MetaGraphDef, not a GraphDef"),
        ((HERE / "tf2/saved_model.pb").read_bytes(), "a SavedModel, not a GraphDef"),
        ((HERE / "legacy_init_op/saved_model.pbtxt").read_bytes(), "a SavedModel, not a GraphDef"),
        ((HERE / "dtypes/v2.index").read_bytes(), "part of a checkpoint"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_errors_name_the_file_and_the_cause(tmp_path, contents, cause):
    (tmp_path / "model.pb").write_bytes(contents)
    with pytest.raises(errors.DataLossError, match=f"model.pb' is .*{cause}"):
        files.read_graph_def(tmp_path / "model.pb")


def test_a_graph_def_is_not_taken_for_a_meta_graph(tmp_path, graph_def):
    path = gpusess.train.write_graph(graph_def, tmp_path, "g.meta", as_text=False)
    with pytest.raises(OSError, match="a GraphDef, not a MetaGraphDef"):
        gpusess.train.import_meta_graph(path)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(errors.NotFoundError, match=r"gone\.pb' does not exist"):
        files.read_graph_def(tmp_path / "gone.pb")
    with pytest.raises(OSError, match="is a directory"):
        files.read_graph_def(tmp_path)
    with pytest.raises(OSError, match=r"holds no saved_model\.pb"):
        files.read_saved_model(tmp_path)


@pytest.mark.parametrize(
    ("path", "kind", "prefix"),
    [
        *(
            (f"training/{name}", "MetaGraphDef", "training/model-7")
            for name in ["", "checkpoint", "model-7", "model-7.meta", "model-7.index"]
        ),
        ("training/model-7.data-00000-of-00001", "MetaGraphDef", "training/model-7"),
        ("sharded_v1", "MetaGraphDef", "sharded_v1/model-?????-of-00002"),
        ("sharded_v1/model.meta", "MetaGraphDef", "sharded_v1/model-?????-of-?????"),
        ("sharded_v1/model-00001-of-00002", "MetaGraphDef", "sharded_v1/model-?????-of-?????"),
        ("tf2", "SavedModel", None),
        ("tf2/saved_model.pb", "SavedModel", None),
        ("legacy_init_op", "SavedModel", None),
    ],
)
def test_find_model(path, kind, prefix):
    found = find_model(HERE / path)
    assert (found.kind, found.checkpoint) == (kind, prefix and str(HERE / prefix))


def test_find_model_takes_a_copied_folder_over_its_original(tmp_path):
    folder = shutil.copytree(META.parent, tmp_path / "copy")
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{META.with_suffix("")}"')
    assert find_model(folder).checkpoint == str(folder / "model-7")


def test_find_model_says_what_is_missing():
    with pytest.raises(errors.NotFoundError, match="weights but no graph"):
        find_model(HERE / "dtypes/v2")
    with pytest.raises(errors.NotFoundError, match=r"Name one of: .*tf2/saved_model\.pb"):
        find_model(HERE)


@pytest.fixture
def session():
    with gpusess.Session(graph=gpusess.Graph()) as opened:
        yield opened


@pytest.mark.parametrize("name", ["main_op", "legacy_init_op"])
@pytest.mark.parametrize("scope", [None, "inner"])
def test_saved_model_has_its_variables_and_assets(session, name, scope):
    saved_model.loader.load(session, [saved_model.tag_constants.SERVING], HERE / name, scope)
    x, y, text = (f"{scope}/{name}:0" if scope else f"{name}:0" for name in ("x", "y", "text"))
    assert session.run([y, text], {x: 3}) == [6, b"from the asset"]


def test_object_based_saved_model(session):
    meta_graph = saved_model.load(session, ["serve"], HERE / "tf2")
    signature = meta_graph.signature_def[saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    fetches = {key: info.name for key, info in signature.outputs.items()}
    results = session.run(fetches, {signature.inputs["x"].name: 3})
    assert results == {"y": 6, "text": b"from the asset"}


def test_an_asset_recorded_by_its_old_path_is_found(session, tmp_path):
    folder = shutil.copytree(HERE / "main_op", tmp_path / "model")
    message = files.read_saved_model(folder)
    (packed,) = message.meta_graphs[0].collection_def[saved_model.ASSETS_KEY].any_list.value
    asset = files.message_class("AssetFileDef").FromString(packed.value)
    text_format.Merge('filename: "/elsewhere/note.txt"', asset)
    packed.value = asset.SerializeToString()
    files.write_message(folder / "saved_model.pb", message, as_text=False)
    saved_model.load(session, ["serve"], folder)
    assert session.run("text:0") == b"from the asset"


def test_wrong_tags_list_the_right_ones(session):
    with pytest.raises(RuntimeError, match=r"\['gpu', 'serve'\].*\['serve'\]"):
        saved_model.load(session, ["serve", "gpu"], HERE / "tf2")


def test_missing_variables_are_named(session, tmp_path):
    shutil.copy(HERE / "main_op/saved_model.pb", tmp_path)
    with pytest.raises(errors.NotFoundError, match=r"variables/variables\.index"):
        saved_model.load(session, ["serve"], tmp_path)


@pytest.mark.parametrize("library", ["gpusess", "tensorflow"])
def test_simple_save(session, tmp_path, library):
    api = gpusess if library == "gpusess" else pytest.importorskip(library).compat.v1
    gpusess.train.import_meta_graph(META).restore(session, META.with_suffix(""))
    both = session.graph.get_tensor_by_name("both:0")
    saved_model.simple_save(session, tmp_path, {}, {"out": both}, legacy_init_op="step")
    with api.Session(graph=api.Graph()) as other:
        meta_graph = api.saved_model.load(other, ["serve"], str(tmp_path))
        name = meta_graph.signature_def["serving_default"].outputs["out"].name
        assert other.run(name).tolist() == [2, 3, 4, 5, 6]
    with pytest.raises(AssertionError, match="isn't empty"):
        saved_model.simple_save(session, tmp_path, {}, {"out": both})
