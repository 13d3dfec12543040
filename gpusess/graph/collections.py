"""A graph's collections: named lists of variables, operations or anything else."""

from __future__ import annotations

import abc
import re
from collections.abc import Hashable, Iterable
from typing import Any

from gpusess.locks import fork_safe_lock


class GraphKeys:
    """The standard names of collections, as `tf.GraphKeys`."""

    ACTIVATIONS = "activations"
    ASSET_FILEPATHS = "asset_filepaths"
    BIASES = "biases"
    CONCATENATED_VARIABLES = "concatenated_variables"
    COND_CONTEXT = "cond_context"
    EVAL_STEP = "eval_step"
    GLOBAL_EPOCH = "global_epoch"
    GLOBAL_STEP = "global_step"
    GLOBAL_VARIABLES = VARIABLES = "variables"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    LOCAL_RESOURCES = "local_resources"
    LOCAL_VARIABLES = "local_variables"
    LOSSES = "losses"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    QUEUE_RUNNERS = "queue_runners"
    RANDOM_SEEDS = "random_seeds"
    READY_FOR_LOCAL_INIT_OP = "ready_for_local_init_op"
    READY_OP = "ready_op"
    REGULARIZATION_LOSSES = "regularization_losses"
    RESOURCES = "resources"
    SAVEABLE_OBJECTS = "saveable_objects"
    SAVERS = "savers"
    STREAMING_MODEL_PORTS = "streaming_model_ports"
    SUMMARIES = "summaries"
    SUMMARY_OP = "summary_op"
    TABLE_INITIALIZERS = "table_initializer"
    TRAIN_OP = "train_op"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    UNBOUND_INPUTS = "unbound_inputs"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"
    WHILE_CONTEXT = "while_context"


class Collections(abc.ABC):
    """The part of `Graph` that keeps collections. They are ordered, and may hold duplicates."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()  # Held while the graph changes.
        self._collections: dict[Hashable, list[Any]] = {}

    @abc.abstractmethod
    def assert_not_finalized(self) -> None: ...

    def add_to_collection(self, name: Hashable, value: Any) -> None:
        self.assert_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: str | Iterable[Hashable], value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def get_collection(self, name: Hashable, scope: str | None = None) -> list[Any]:
        """A copy. With `scope`, only the items whose name starts with a match of that pattern."""
        with self.lock:
            items = list(self._collections.get(name, ()))
        if scope is None:
            return items
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def get_collection_ref(self, name: Hashable) -> list[Any]:
        """The list itself, so that changing it changes the collection."""
        with self.lock:
            return self._collections.setdefault(name, [])

    def clear_collection(self, name: Hashable) -> None:
        self.assert_not_finalized()
        with self.lock:
            self._collections.pop(name, None)

    def get_all_collection_keys(self) -> list[str]:
        return [name for name in self.collections if isinstance(name, str)]

    @property
    def collections(self) -> list[Hashable]:
        with self.lock:
            return list(self._collections)
