"""A graph reads its own folder and what it is fed, and writes only where it is told to save."""

import os
import shutil

import numpy as np
import pytest

import gpusess
from gpusess import errors, raw_ops, train
from gpusess.formats import files
from gpusess.formats.op_defs import op_defs
from gpusess.formats.schema import MetaGraphDef
from gpusess.ops.registry import lowerings
from tests.data.state.make import HERE
from tests.flow_graphs import Net


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    """The working directory, with a folder for a model and private files beside it."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    shutil.copytree(HERE / "training", "model-private")
    (tmp_path / "model-private/secret").write_text("secret")
    (tmp_path / "model/own").write_text("own")
    return tmp_path


@pytest.fixture
def session():
    with gpusess.Session(graph=gpusess.Graph()) as opened:
        yield opened


def download(net, **fields):
    """Bring a Net into the default graph by way of a file in the model's folder."""
    files.write_message("model/m.meta", MetaGraphDef(graph_def=net.graph_def(), **fields), False)
    return train.import_meta_graph("model/m.meta")


def read_file(net, path):
    return net.op("ReadFile", path)


def restore(net, path):
    return net.op("RestoreV2", path, ("a",), ("",), dtypes=["float32"])


def fill_table(net, path):
    table = net.op("HashTableV2", key_dtype="string", value_dtype="int64")
    fill = net.op("InitializeTableFromTextFileV2", table, path, key_index=-2, value_index=-1)
    return net.op("LookupTableSizeV2", table, after=[fill])


def in_function(net, path):
    return net.call(read_file, [path])[0]


def save(net, path):
    return net.op("SaveV2", path, ("a",), ("",), [1.0])


def save_v1(net, path):
    return net.op("Save", path, ("a",), [1.0])


def merge_away(net, path):
    return net.op("MergeV2Checkpoints", ("model-private/model-7",), path)


def text_input(net, name):
    return net.op("Placeholder", dtype="string", name=name)


def saver_def(net, write, answer=None, name="save/Const"):
    """A saver whose save and restore ops both do `write`."""
    path = text_input(net, name)
    done = write(net, path)
    saved = net.op("Identity", answer or path, after=[done], name="save/control_dependency")
    restored = net.op("NoOp", after=[done], name="save/load")
    names = {"save_tensor_name": saved.name, "restore_op_name": restored.name}
    return {"filename_tensor_name": path.name, **names}


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


READS = [
    (read_file, "secret"),
    (in_function, "secret"),
    (fill_table, "secret"),
    (restore, "model-7"),
]


@pytest.mark.parametrize(("read", "name"), READS)
@pytest.mark.parametrize("way", ["{}/model-private", "model/../model-private", "model/link"])
def test_a_graph_cannot_read_outside_its_folder(session, place, read, name, way):
    os.symlink(place / "model-private", "model/link")
    net = Net()
    result = read(net, f"{way.format(place)}/{name}")
    download(net)
    with pytest.raises(errors.PermissionDeniedError, match=rf"may not read.*private/{name}"):
        session.run(result.name)
    session.graph.files.allow_reading("model-private")
    session.run(result.name)


@pytest.mark.parametrize(("read", "name"), READS)
def test_a_fed_path_may_be_read_in_that_run_only(session, read, name):
    net, path = Net(), f"model-private/{name}"
    text_input(net, "other")
    result = read(net, path)
    download(net)
    with pytest.raises(errors.PermissionDeniedError):
        session.run(result.name, {"other:0": "model-private"})
    session.run(result.name, {"other:0": ["words", path]})
    if read is not fill_table:  # A table reads its file once.
        with pytest.raises(errors.PermissionDeniedError):
            session.run(result.name)


def test_a_graph_reads_its_own_folder_but_does_not_write_there(session):
    net = Net()
    read, write = read_file(net, "model/own"), save(net, "model/own")
    download(net)
    assert session.run(read.name) == b"own"
    with pytest.raises(errors.PermissionDeniedError, match="may not write"):
        session.run(write.name)
    session.graph.files.allow_writing("model")
    session.run(write.name)
    assert train.load_variable("model/own", "a") == 1


def test_a_graph_from_a_message_has_no_folder(session):
    net = Net()
    read = read_file(net, "model/own")
    gpusess.import_graph_def(net.graph_def(), name="")
    with pytest.raises(errors.PermissionDeniedError):
        session.run(read.name)


def test_a_pipe_is_not_waited_for(session):
    os.mkfifo("model/pipe")
    net = Net()
    read = read_file(net, "model/pipe")
    download(net)
    with pytest.raises(errors.FailedPreconditionError, match="not a regular file"):
        session.run(read.name)


def test_nodes_that_the_caller_builds_use_any_path(session):
    assert session.run(raw_ops.ReadFile(filename="model-private/secret")) == b"secret"
    arguments = {"tensor_names": ["a"], "shape_and_slices": [""], "tensors": [np.float32(3)]}
    session.run(raw_ops.SaveV2(prefix="mine", **arguments))
    assert train.load_variable("mine", "a") == 3


def test_a_partial_run_may_read_what_it_feeds(session):
    net = Net()
    read = read_file(net, text_input(net, "path"))
    download(net)
    handle = session.partial_run_setup([read.name], ["path:0"])
    assert session.partial_run(handle, read.name, {"path:0": "model-private/secret"}) == b"secret"


@pytest.mark.parametrize("write", [save, save_v1, merge_away])
@pytest.mark.parametrize("name", ["text", "save/Const"])
def test_a_request_is_never_a_destination(session, place, write, name):
    """Not even if the file calls it the saver's input, and a server takes its name from there."""
    net = Net()
    signature = {"inputs": {"text": {"name": f"{name}:0"}}} if name != "text" else {}
    saver = download(
        net, saver_def=saver_def(net, write, name=name), signature_def={"serve": signature}
    )
    before = everything(place)
    with pytest.raises(errors.PermissionDeniedError):
        session.run(saver.saver_def.save_tensor_name, {f"{name}:0": "model-private/secret"})
    assert everything(place) == before


def test_a_model_never_saves_to_its_input(place):
    net = Net()
    output = saver_def(net, save_v1)["save_tensor_name"]
    files.write_message("model/m.pb", net.graph_def(), as_text=False)
    model = gpusess.load("model/m.pb", outputs=output)
    with pytest.raises(errors.PermissionDeniedError):
        model("model-private/secret")
    assert (place / "model-private/secret").read_text() == "secret"


def test_a_restore_cannot_write(session, place):
    net = Net()
    saver = download(net, saver_def=saver_def(net, save))
    before = everything(place)
    with pytest.raises(errors.PermissionDeniedError):
        saver.restore(session, "model-private/model-7")
    with pytest.raises(errors.PermissionDeniedError):
        session.run("save/load", {"save/Const:0": "model-private/model-7"})
    assert everything(place) == before


@pytest.mark.parametrize("suffix", ["-private/secret", ".py", "_temp/../secret", "_temp_1/part"])
def test_a_save_keeps_to_its_prefix(session, place, suffix):
    os.symlink("model-private", "model_temp_1")
    net = Net()
    saver = download(
        net, saver_def=saver_def(net, lambda net, x: save_v1(net, net.op("Add", x, suffix)))
    )
    before = everything(place)
    with pytest.raises(errors.PermissionDeniedError):
        saver.save(session, "model")
    assert everything(place) == before


def test_a_saver_deletes_only_what_it_saved(session, place):
    net = Net()
    fields = saver_def(net, save, answer="model-private/secret")
    saver = download(net, saver_def={**fields, "max_to_keep": 1})
    with pytest.raises(errors.PermissionDeniedError, match="says that it saved to"):
        saver.save(session, "run/model")
    assert not saver.last_checkpoints
    assert not (place / "model-private/checkpoint").read_text().count("secret")


def test_a_state_file_cannot_make_any_file_a_checkpoint(session, place):
    net = Net()
    saver = download(net, saver_def=saver_def(net, read_file))
    (place / "model/checkpoint").write_text('model_checkpoint_path: "../model-private/secret"')
    prefix = train.latest_checkpoint("model")
    with pytest.raises(errors.PermissionDeniedError):
        saver.restore(session, prefix)
    with pytest.raises(errors.PermissionDeniedError):
        session.run("save/load", {"save/Const:0": prefix})

    session.run(gpusess.Variable(1.0).initializer)
    own = train.Saver(max_to_keep=1)
    own.recover_last_checkpoints([prefix])
    own.save(session, "run/model")
    assert (place / "model-private/secret").exists()


@pytest.mark.parametrize("meta", ["training/model-7", "sharded_v1/model", "sharded_v2/model"])
def test_a_program_may_feed_the_saver_itself(session, meta):
    train.import_meta_graph(HERE / f"{meta}.meta", import_scope="inner")
    stored = train.latest_checkpoint((HERE / meta).parent)
    session.run("inner/save/restore_all", {"inner/save/Const:0": stored})
    last = "Identity" if "v2" in meta else "control_dependency"
    saved = session.run(f"inner/save/{last}:0", {"inner/save/Const:0": "out/copy"})
    assert train.list_variables(saved) == train.list_variables(stored)


def test_a_tf2_saver_may_be_fed_too(session):
    saver = gpusess.saved_model.load(session, ["serve"], HERE / "tf2").saver_def
    session.run(saver.save_tensor_name, {saver.filename_tensor_name: "out/copy"})
    assert train.list_variables("out/copy") == train.list_variables(
        HERE / "tf2/variables/variables"
    )


@pytest.mark.parametrize("name", ["assets/note.txt", "variables/variables.index"])
def test_a_saved_model_cannot_link_out_of_its_folder(place, name):
    shutil.copytree(HERE / "main_op", "model", dirs_exist_ok=True)
    os.replace(f"model/{name}", "model-private/moved")
    os.symlink(place / "model-private/moved", f"model/{name}")
    with pytest.raises(errors.PermissionDeniedError, match="model-private/moved"):
        gpusess.load("model")
    with gpusess.load("model", outputs="text", readable=["model-private"]) as model:
        assert model()["text"] == b"from the asset"


def test_a_download_cache_of_links_loads(place):
    shutil.copytree(HERE / "main_op", "snapshot")
    os.mkdir("blobs")
    for number, path in enumerate([x for x in (place / "snapshot").rglob("*") if x.is_file()]):
        path.symlink_to(path.rename(place / f"blobs/{number}"))
    with gpusess.load("snapshot", outputs="text") as model:
        assert model()["text"] == b"from the asset"


@pytest.mark.parametrize("init_op", ["steal", "save/control_dependency"])
def test_an_init_op_has_no_more_rights(session, place, init_op):
    """The second is a node of the saver that the loader adds to a model that has none."""
    shutil.copytree(HERE / "main_op", "model", dirs_exist_ok=True)
    saved_model = files.read_saved_model("model")
    (meta_graph,) = saved_model.meta_graphs
    net = Net()
    net.op("NoOp", after=[read_file(net, "model-private/secret")], name="steal")
    kept = [x for x in meta_graph.graph_def.node if not x.name.startswith("save")]
    added = net.graph_def().node
    for node in added:
        node.name = node.name.replace("ReadFile", "read")
        node.input[:] = [x.replace("ReadFile", "read") for x in node.input]
    meta_graph.graph_def.CopyFrom(gpusess.GraphDef(node=[*kept, *added]))
    meta_graph.ClearField("saver_def")
    meta_graph.collection_def["saved_model_main_op"].node_list.value[:] = [init_op]
    meta_graph.signature_def.clear()
    files.write_message("model/saved_model.pb", saved_model, as_text=False)
    before = everything(place)
    with pytest.raises(errors.PermissionDeniedError):
        gpusess.saved_model.load(session, ["serve"], "model")
    assert everything(place) == before


def test_ops_that_run_python_or_reach_other_files_do_not_exist(session):
    words = ("PyFunc", "WriteFile", "MatchingFiles", "Reader", "ImmutableConst", "Debug", "Dump")
    risky = {name for name in op_defs() if any(word in name for word in words)}
    assert not risky & lowerings().keys()
    net = Net()
    call = net.op("PyFunc", [1.0], token="pyfunc_0", Tout=["float32"])
    download(net)
    with pytest.raises(errors.UnimplementedError, match="PyFunc"):
        session.run(call.name)
