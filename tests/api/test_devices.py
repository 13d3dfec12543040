"""Device factories and placement, shown on a third-party device with a memory of its own."""

import numpy as np
import pytest

import gpusess as tf
from gpusess.backend import Program
from gpusess.backend import factory as registry

LOCAL = "/job:localhost/replica:0/task:0/device:"


class Remote:
    """An array in the toy device's memory."""

    def __init__(self, array, index):
        self.array, self.index = array, index
        self.shape, self.dtype, self.size = array.shape, array.dtype, array.size

    def __dlpack_device__(self):
        return 12, self.index  # kDLExtDev


class Host(tf.Device):
    device_type = "CPU"


class Toy(tf.Device):
    device_type = "TOY"
    is_host = False

    def __init__(self, index, uploads):
        super().__init__(index)
        self.index, self.uploads = index, uploads

    def holds(self, array):
        return isinstance(array, Remote) and array.index == self.index

    def upload(self, array):
        self.uploads.append((self.index, array.shape))
        return Remote(np.array(array), self.index)

    def download(self, array):
        return array.array.copy()

    def compile(self, function):
        on_host = Host(0).compile(function)

        def run(*arrays):
            arrays = [x if self.holds(x) else self.upload(x) for x in arrays]
            results = on_host.run(*[x.array for x in arrays])
            pairs = zip(results, function.outputs_on_host, strict=True)
            return tuple(x if is_on_host else Remote(x, self.index) for x, is_on_host in pairs)

        return Program(run)


class ToyFactory(tf.DeviceFactory):
    def __init__(self, count=2):
        self.count, self.uploads = count, []

    def create_devices(self, options, limit):
        if not self.count:
            raise tf.errors.UnavailableError.of("No toy is plugged in. Plug one in.")
        return [Toy(index, self.uploads) for index in range(min(limit or self.count, self.count))]


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    factories = {"CPU": registry._factories()["CPU"]}
    monkeypatch.setattr(registry, "_factories", lambda: factories)
    tf.DeviceFactory.register("TOY", factory := ToyFactory(), priority=100)
    return factory


def device_names(**config):
    with tf.Session(config=tf.ConfigProto(**config)) as sess:
        return [device.name.removeprefix(LOCAL) for device in sess.list_devices()]


def placement(fetches, feeds=None, **config):
    """Each node's device, by the node's name."""
    metadata = tf.RunMetadata()
    with tf.Session(config=tf.ConfigProto(**config)) as sess:
        sess.run(fetches, feeds, tf.RunOptions(output_partition_graphs=True), metadata)
    nodes = [node for graph in metadata.partition_graphs for node in graph.node]
    return {node.name: node.device.removeprefix(LOCAL) for node in nodes}


@pytest.fixture
def x():
    return tf.placeholder(tf.float32, name="x")


def test_device_count():
    assert device_names() == ["CPU:0", "TOY:0", "TOY:1"]
    assert device_names(device_count={"CPU": 3, "TOY": 1}) == ["CPU:0", "CPU:1", "CPU:2", "TOY:0"]
    assert device_names(device_count={"TOY": 0}) == ["CPU:0"]
    with pytest.raises(tf.errors.NotFoundError):
        device_names(device_count={"CPU": 0})


def test_the_factory_with_the_highest_priority_serves_a_type():
    tf.DeviceFactory.register("TOY", ToyFactory(3), priority=99)
    assert device_names() == ["CPU:0", "TOY:0", "TOY:1"]
    tf.DeviceFactory.register("TOY", ToyFactory(1), priority=101)
    assert device_names() == ["CPU:0", "TOY:0"]
    with pytest.raises(tf.errors.AlreadyExistsError):
        tf.DeviceFactory.register("TOY", ToyFactory(), priority=101)
    assert [tf.DeviceFactory.priority(name) for name in ("TOY", "CPU", "NONE")] == [101, 60, -1]


def test_an_unavailable_type_is_silent_until_it_is_asked_for(toys, x):
    toys.count = 0
    assert placement(tf.negative(x, "y"), {x: 1})["y"] == "CPU:0"
    with tf.device("/device:TOY:0"), pytest.raises(tf.errors.InvalidArgumentError, match="Plug"):
        placement(-x, {x: 1})


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("", "TOY:0"),
        ("/job:localhost", "TOY:0"),
        ("/device:*:1", "TOY:1"),
        ("/cpu:0", "CPU:0"),
        ("/device:CPU", "CPU:0"),
        (f"{LOCAL}TOY:1", "TOY:1"),
        (tf.DeviceSpec(device_type="TOY", device_index=1), "TOY:1"),
        (lambda op: "/cpu:0" if op.type == "Neg" else "", "CPU:0"),
    ],
)
def test_full_and_partial_requests(x, request_, expected):
    with tf.device(request_):
        y = tf.negative(x, "y")
    assert placement(y, {x: 1})["y"] == expected


def test_device_scopes_merge():
    with tf.device("/job:a/device:TOY:1"), tf.device("/task:2/device:CPU"):
        assert tf.no_op().device == "/job:a/task:2/device:CPU:1"
        with tf.device(None):
            assert tf.no_op().device == ""


def test_strings_and_shape_arithmetic_stay_on_the_host(x):
    y = tf.matmul(x, x, name="y")  # A cheap op would stay on the host, beside its reader.
    fetches = tf.as_string(y, name="text"), tf.multiply(tf.size(y), 2, "count")
    devices = placement(fetches, {x: [[1, 2], [3, 4]]})
    assert [devices[name] for name in ("y", "text", "count")] == ["TOY:0", "CPU:0", "CPU:0"]


def test_colocation(x):
    with tf.device("/device:TOY:1"):
        first, v = tf.negative(x, "first"), tf.Variable(1.0)
    with tf.device("/cpu:0"), tf.colocate_with(first):
        second = tf.square(first, "second")
    devices = placement([second, v.assign(x, name="update", read_value=False)], {x: 1})
    assert devices["second"] == devices["update"] == "TOY:1"
    with tf.colocate_with(first), tf.device("/cpu:0"):
        torn = tf.square(first)
    with pytest.raises(tf.errors.InvalidArgumentError, match="share a device"):
        placement(torn, {x: 1})


def test_a_missing_device_fails_even_runs_that_do_not_need_it(x):
    y = tf.negative(x, "y")
    with tf.device("/device:TOY:7"):
        stray = tf.square(x, "stray")
    with pytest.raises(tf.errors.InvalidArgumentError, match="stray"):
        placement(y, {x: 1})
    assert placement(y, {x: 1}, graph_options={"place_pruned_graph": True})["y"] == "TOY:0"
    assert placement(stray, {x: 1}, allow_soft_placement=True)["stray"] == "TOY:0"


def test_soft_placement_does_not_drop_the_job(x):
    with tf.device("/job:ps/task:3"), pytest.raises(tf.errors.InvalidArgumentError):
        placement(-x, {x: 1}, allow_soft_placement=True)


def test_log_device_placement(x, capsys):
    placement(tf.negative(x, "y"), {x: 1}, log_device_placement=True)
    assert f"y: (Neg): {LOCAL}TOY:0" in capsys.readouterr().err


def test_a_tensor_is_copied_to_a_device_once(toys, x):
    with tf.device("/cpu:0"):
        source = -x
    with tf.device("/device:TOY:1"):
        early = tf.reduce_sum(source * source)
    # Host ops between the two readers put them into different programs.
    parsed = tf.raw_ops.StringToNumber(string_tensor=tf.as_string(early))
    with tf.device("/device:TOY:1"):
        late = tf.reduce_sum(source + parsed)
    with tf.Session() as sess:
        assert sess.run(late, {x: [1, 2, 3]}) == 3 * 14 - 6
    assert toys.uploads.count((1, (3,))) == 1
