"""cuDNN's graph API, for a convolution followed by additions and a ReLU."""

import ctypes
from dataclasses import dataclass

from ..config import settings
from ..errors import CudaError, DnnStatus, Unimplemented
from ..model import capture, handles, hardware, streams
from ..model.descriptors import Descriptor, Kind, Name
from .dispatch import Address, Handle, Int, Int64, WordOut, export

_DESCRIPTOR = 15
_ELEMENTS = {  # By cudnnBackendAttributeType_t. The others are enumerations.
    0: ctypes.c_uint64,
    2: ctypes.c_bool,
    3: ctypes.c_int64,
    4: ctypes.c_float,
    5: ctypes.c_double,
    6: ctypes.c_uint64,
    _DESCRIPTOR: ctypes.c_uint64,
}
_WORKSPACE_BYTES = 4096
# The numerical notes of the engines on offer, best first: with tensor cores, and without.
_ENGINE_NOTES = ([0], [])


@dataclass
class _Context:
    device: int
    stream: int = streams.DEFAULT_HANDLE


@export
def cudnnCreate(handle: WordOut) -> None:
    capture.forbid_unsafe_call("cudnnCreate")
    handle[0] = handles.add(_Context(hardware.current_device()))


@export
def cudnnDestroy(handle: Handle) -> None:
    handles.remove(handle, _Context)


@export
def cudnnSetStream(handle: Handle, stream: Handle) -> None:
    streams.resolve(stream)
    handles.get(handle, _Context).stream = stream


@export
def cudnnBackendCreateDescriptor(kind: Int, descriptor: WordOut) -> None:
    descriptor[0] = handles.add(Descriptor(kind))


@export
def cudnnBackendDestroyDescriptor(descriptor: Handle) -> None:
    handles.remove(descriptor, Descriptor)


def _elements(address: int, type_: int, count: int) -> ctypes.Array:
    return (_ELEMENTS.get(type_, ctypes.c_int) * count).from_address(address)


@export
def cudnnBackendSetAttribute(
    descriptor: Handle, name: Int, type_: Int, count: Int64, elements: Address
) -> None:
    values = list(_elements(elements, type_, count))
    if type_ == _DESCRIPTOR:
        values = [handles.get(value, Descriptor).finalized() for value in values]
    handles.get(descriptor, Descriptor).attributes[name] = values


@export
def cudnnBackendFinalize(descriptor: Handle) -> DnnStatus | None:
    found = handles.get(descriptor, Descriptor)
    if found.kind == Kind.PLAN:
        operations = found[Name.PLAN_CONFIG][Name.CONFIG_ENGINE][Name.ENGINE_GRAPH]
        if len(operations.attributes[Name.GRAPH_OPERATIONS]) > settings.most_cudnn_operations:
            return DnnStatus.CUDNN_STATUS_NOT_SUPPORTED
        found.attributes[Name.PLAN_WORKSPACE_BYTES] = [_WORKSPACE_BYTES]
    elif found.kind == Kind.HEURISTICS:
        graph = found[Name.HEURISTICS_GRAPH]
        engines = [
            Descriptor(Kind.ENGINE, {Name.ENGINE_GRAPH: [graph], Name.ENGINE_NOTES: notes})
            for notes in _ENGINE_NOTES
        ]
        found.attributes[Name.HEURISTICS_RESULTS] = [
            Descriptor(Kind.ENGINE_CONFIG, {Name.CONFIG_ENGINE: [engine]}) for engine in engines
        ]
    found.is_finalized = True
    return None


@export
def cudnnBackendGetAttribute(
    descriptor: Handle, name: Int, type_: Int, room: Int64, count: WordOut, elements: Address
) -> None:
    attributes = handles.get(descriptor, Descriptor).finalized().attributes
    if name not in attributes:
        raise Unimplemented(f"cuDNN attribute {name}", "add it to cuda_standin/api/cudnn.py")
    values, targets = attributes[name][:room], _elements(elements, type_, room)
    count[0] = len(values)
    for position, value in enumerate(values):
        if type_ == _DESCRIPTOR:  # The caller made these, and cuDNN fills them in.
            target = handles.get(targets[position], Descriptor)
            target.attributes, target.is_finalized = value.attributes, True
        else:
            targets[position] = value


@export
def cudnnBackendExecute(handle: Handle, plan: Handle, pack: Handle) -> None:
    from ..model import convolution  # It imports NumPy; see model/matrices.py.

    context = handles.get(handle, _Context)
    stream = streams.resolve(context.stream)
    hardware.check_is_current(context.device, "the cuDNN handle")
    hardware.check_is_current(stream.device, "the handle's stream")
    engine = handles.get(plan, Descriptor).finalized()[Name.PLAN_CONFIG][Name.CONFIG_ENGINE]
    given = handles.get(pack, Descriptor).finalized()
    ids, addresses = (given.attributes[name] for name in (Name.PACK_IDS, Name.PACK_ADDRESSES))
    if len(ids) != len(addresses):
        raise CudaError(DnnStatus.CUDNN_STATUS_BAD_PARAM, "a tensor needs an id and an address")
    run = convolution.Run(
        device=context.device,
        operations=engine[Name.ENGINE_GRAPH].attributes[Name.GRAPH_OPERATIONS],
        addresses=dict(zip(ids, addresses, strict=True)),
        workspace=(given[Name.PACK_WORKSPACE], _WORKSPACE_BYTES),
        uses_tensor_cores=bool(engine.attributes[Name.ENGINE_NOTES]),
    )
    stream.submit(run, {"convolutions": 1})
