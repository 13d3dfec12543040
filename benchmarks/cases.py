"""Reads a benchmark case: a folder with a model, `case.json` (its runs) and `io.npz` (tensors)."""

import json

import numpy as np
from google.protobuf import text_format


class Case:
    def __init__(self, folder):
        self.folder = folder
        self.description = json.loads((folder / "case.json").read_text())
        self.path = folder / self.description["model"]
        self._archive = np.load(folder / "io.npz")

    def tensor(self, key):
        """Strings are stored as their joined bytes and their lengths."""
        if key in self._archive:
            return self._archive[key]
        joined, lengths = self._archive[f"{key}.bytes"], self._archive[f"{key}.lengths"]
        items = [part.tobytes() for part in np.split(joined, np.cumsum(lengths))[:-1]]
        return np.array(items, object).reshape(lengths.shape)

    def feeds(self, run):
        return {name: self.tensor(key) for name, key in run["feeds"].items()}

    def check(self, run, values, slack=10):
        """Raise unless the values are those that the case recorded from TensorFlow."""
        for (name, key), got in zip(run["fetches"].items(), values, strict=True):
            want, got = self.tensor(key), np.asarray(got)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, err_msg=name)
                continue
            rtol, atol = self.description["rtol"], self.description["atol_by_key"].get(key, 0)
            np.testing.assert_allclose(got, want, slack * rtol, slack * atol, err_msg=name)

    def load(self, api, session):
        """Into the default graph. `api` is gpusess or `tensorflow.compat.v1`."""
        kind = self.description["format"]
        if kind == "saved_model":
            api.saved_model.load(session, self.description["tags"], str(self.path))
        elif kind == "metagraph":
            checkpoint = self.folder / self.description["checkpoint"]
            api.train.import_meta_graph(str(self.path)).restore(session, str(checkpoint))
        elif kind == "graphdef_text":
            api.import_graph_def(text_format.Parse(self.path.read_text(), api.GraphDef()), name="")
        else:
            api.import_graph_def(api.GraphDef.FromString(self.path.read_bytes()), name="")
        for name in self.description["init"]:
            session.run(name)

    def session(self, api, threads, target="", fill=None, grappler=True):
        """A CPU session with the model loaded, or with whatever `fill` builds."""
        # inter_op=-1 runs ops on the calling thread, TensorFlow's lowest-latency setting.
        config = api.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=-1,
            allow_soft_placement=True,
            device_count={"GPU": 0},
        )
        config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
        with api.Graph().as_default():
            session = api.Session(target, config=config)
            if fill is None:
                self.load(api, session)
            else:
                fill()
        return session
