"""cuDNN's descriptors, which are bags of numbered attributes."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

from ..errors import CudaError, DnnStatus


class Kind(IntEnum):
    """Values of cudnnBackendDescriptorType_t."""

    ENGINE = 2
    ENGINE_CONFIG = 3
    HEURISTICS = 4
    PLAN = 5
    FORWARD = 10
    BACKWARD_FILTER = 11
    BACKWARD_DATA = 12
    POINTWISE_OPERATION = 13


class Name(IntEnum):
    """Values of cudnnBackendAttributeName_t."""

    POINTWISE_MODE = 0
    CONVOLUTION_MODE = 101
    DILATIONS = 102
    FILTER_STRIDES = 103
    POST_PADDINGS = 104
    PRE_PADDINGS = 105
    HEURISTICS_GRAPH = 201
    HEURISTICS_RESULTS = 202
    CONFIG_ENGINE = 300
    PLAN_CONFIG = 401
    PLAN_WORKSPACE_BYTES = 402
    POINTWISE = 750
    POINTWISE_X = 751
    POINTWISE_B = 752
    POINTWISE_Y = 753
    GRAPH_OPERATIONS = 801
    ALIGNMENT = 900
    DATA_TYPE = 901
    DIMENSIONS = 902
    STRIDES = 903
    UNIQUE_ID = 906
    IS_VIRTUAL = 907
    PACK_IDS = 1000
    PACK_ADDRESSES = 1001
    PACK_WORKSPACE = 1003
    ENGINE_GRAPH = 1300
    ENGINE_NOTES = 1303


@dataclass
class Descriptor:
    kind: int
    attributes: dict[int, list[Any]] = field(default_factory=dict)
    is_finalized: bool = False

    def __getitem__(self, name: int) -> Any:  # noqa: ANN401 - a number or a Descriptor
        """The one element of an attribute."""
        return self.attributes[name][0]

    def finalized(self) -> Self:
        if not self.is_finalized:
            reason = f"a descriptor of type {self.kind} is used before it is finalized"
            raise CudaError(DnnStatus.CUDNN_STATUS_BAD_PARAM, reason)
        return self
