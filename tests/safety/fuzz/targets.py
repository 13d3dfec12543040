"""Each target writes a damaged file of one kind into a folder, and uses it as a caller would."""

import contextlib
import functools
import io
import shutil
import wave

import numpy as np
from google.protobuf import text_format

import gpusess
from gpusess.formats import files
from gpusess.formats.checkpoint import table
from gpusess.formats.schema import message_class
from tests.data.state.make import HERE
from tests.flow_graphs import Net
from tests.op_cases.table import Case, build, cases, const, families, op
from tests.safety.fuzz.mutations import damage_bytes, damage_message

_CONFIG = gpusess.ConfigProto(operation_timeout_in_ms=300, device_count={"GPU": 0})


def _damaged(random, message, as_text=False):
    copy = type(message).FromString(message.SerializeToString())
    keeps_syntax = random.random() < 0.6
    if keeps_syntax:
        damage_message(random, copy)
    if as_text:
        data = text_format.MessageToString(copy).encode()
    else:
        data = copy.SerializeToString(deterministic=True)
    return data if keeps_syntax else damage_bytes(random, data)


@functools.cache
def _flow_graphs():
    """Each takes `x` and gives `y`."""

    def is_small(net, x):
        return net.op("Less", net.op("Sum", x, 0), 50.0)

    def doubled(net, x):
        return [net.op("AddV2", x, x)]

    def swapped(net, x):
        return [net.op("ConcatV2", net.op("Split", 0, x, num_split=2)[::-1], 0)]

    def dense(net, x):
        product = net.op("MatMul", net.op("Reshape", x, (2, 2)), np.ones((2, 3), np.float32))
        return [net.op("Softmax", net.op("BiasAdd", product, (1.0, 2.0, 3.0)))]

    bodies = [
        dense,
        lambda net, x: net.call(lambda inner, y: inner.call(swapped, [y]), [x]),
        lambda net, x: net.frame_while(is_small, doubled, [x]),
        lambda net, x: net.function_while(is_small, doubled, [x]),
        lambda net, x: net.switch_cond(is_small(net, x), doubled, swapped, [x]),
        lambda net, x: net.function_if(is_small(net, x), doubled, swapped, [x]),
        lambda net, x: net.case(1, [doubled, swapped], [x]),
    ]
    graphs = []
    for body in bodies:
        net = Net()
        (result,) = body(net, net.op("Placeholder", dtype="float32", shape=[4], name="x"))
        net.op("Identity", result, name="y")
        graphs.append(net.graph_def())
    return graphs


def _graph(random, folder, as_text):
    (folder / "graph").write_bytes(_damaged(random, random.choice(_flow_graphs()), as_text))
    with gpusess.Session(graph=gpusess.Graph(), config=_CONFIG) as session:
        gpusess.import_graph_def(files.read_graph_def(folder / "graph"), name="")
        with contextlib.suppress(gpusess.errors.DeadlineExceededError):  # A loop without end.
            session.run("y:0", {"x:0": [1, 2, 3, 4]})


def binary_graph(random, folder):
    _graph(random, folder, as_text=False)


def text_graph(random, folder):
    _graph(random, folder, as_text=True)


def _copy(name, folder):
    shutil.copytree(HERE / name, folder, dirs_exist_ok=True)


def _use(folder, **options):
    try:
        model = gpusess.load(folder, device="cpu", **options)
    except Exception as error:
        assert str(folder) in str(error), f"the error does not name the file: {error!r}"
        raise
    with model:
        model(*[2.0] * len(model.inputs))


def saved_model(random, folder):
    name = random.choice(["main_op", "tf2"])
    _copy(name, folder)
    path = folder / "saved_model.pb"
    path.write_bytes(_damaged(random, files.read_saved_model(path)))
    _use(folder, outputs=["y", "text"])


def meta_graph(random, folder):
    _copy(random.choice(["training", "sharded_v1", "sharded_v2"]), folder)
    (path,) = folder.glob("*.meta")
    path.write_bytes(_damaged(random, files.read_meta_graph(path)))
    _use(folder)


def _damage_behind_checksums(random, path):
    """A checksum catches nearly all damage to a table, which leaves what lies behind it untried."""
    items = dict(table.Table(str(path)).items())
    key = random.choice(sorted(items))
    v2_kind = "BundleEntryProto" if key else "BundleHeaderProto"
    kind = v2_kind if path.suffix == ".index" else "SavedTensorSlices"
    items[key] = _damaged(random, message_class(kind).FromString(items[key]))
    with path.open("wb") as file:
        table.write(file, items.items())


def checkpoint(random, folder):
    name, prefix, pattern = random.choice(
        [
            ("dtypes", "v1", "v1"),
            ("dtypes", "v2", "v2*"),
            ("sharded_v1", "", "*[0-9t]"),
            ("sharded_v2", "", "*[0-9tx]"),
        ]
    )
    _copy(name, folder)
    path = random.choice(sorted(folder.glob(pattern)))
    if table.is_table(str(path)) and random.random() < 0.7:
        _damage_behind_checksums(random, path)
    else:
        path.write_bytes(damage_bytes(random, path.read_bytes()))
    reader = gpusess.train.load_checkpoint(folder / prefix)
    for key in reader.get_variable_to_shape_map():
        reader.get_tensor(key)


@functools.cache
def _reader_of(kind):
    """A function from the bytes of a record to what an op reads from them."""
    record = np.array(b"", object)
    reading = op("DecodeWav", record)
    if kind == "Example":
        keys = [const(x, "string") for x in ([], ["words"], ["image", "label"], ["ids"])]
        reading = op(
            "ParseExampleV2",
            record,
            *keys,
            [const([], "float32"), const([], "int64")],
            num_sparse=1,
            sparse_types=["string"],
            dense_shapes=[[2, 2], []],
            ragged_value_types=["int64"],
            ragged_split_types=["int64"],
        )
    built = build(Case(reading))
    with gpusess.Graph().as_default():
        gpusess.import_graph_def(built.graph_def, name="")
        return gpusess.Session(config=_CONFIG).make_callable(built.fetches, built.feeds)


def example(random, folder):
    features = {
        "image": {"float_list": {"value": [0.5, 1, 2, 3]}},
        "label": {"int64_list": {"value": [7]}},
        "words": {"bytes_list": {"value": [b"a", b"bc"]}},
        "ids": {"int64_list": {"value": [1, -1, 2**40]}},
    }
    _reader_of("Example")(
        _damaged(random, message_class("Example")(features={"feature": features}))
    )


def wav(random, folder):
    data = io.BytesIO()
    with wave.open(data, "wb") as writer:
        writer.setparams((2, 2, 16000, 0, "NONE", ""))
        writer.writeframes(bytes(range(24)))
    _reader_of("WAV")(damage_bytes(random, data.getvalue()))


@functools.cache
def _op_cases():
    return [case for family in families() for case in cases(family)]


def any_op(random, folder):
    """A row of the op table, so that damaged attributes and constants reach every op."""
    built = build(random.choice(_op_cases()))
    damage_message(random, built.graph_def)
    built.graph_def.node.add(name="never_empty", op="NoOp")
    with gpusess.Session(graph=gpusess.Graph(), config=_CONFIG) as session:
        gpusess.import_graph_def(built.graph_def, name="")
        with contextlib.suppress(gpusess.errors.DeadlineExceededError):
            for fetches in filter(None, [built.setup, built.fetches]):
                session.run(fetches, built.feeds)


TARGETS = [any_op, binary_graph, text_graph, saved_model, meta_graph, checkpoint, example, wav]
