"""Makes the session that `load`'s options ask for."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gpusess.backend import DeviceSpec
from gpusess.errors import UnavailableError
from gpusess.formats.schema import ConfigProto
from gpusess.graph.graph import Graph
from gpusess.session.session import Session


class Settings(NamedTuple):
    """As the caller gave them, so that a copy in another process finds its own best device."""

    device: str | None = None
    threads: int | None = None
    precision: Literal["float32", "tf32"] = "float32"


def open_session(settings: Settings) -> tuple[Session, str]:
    """A session with an empty graph, and the device for the graph's nodes to ask for, if any."""
    threads = settings.threads
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads must be a whole number from 1 up, not {threads!r}")
    spec = DeviceSpec() if settings.device is None else _parse_device(settings.device)
    # Soft placement sends strings and tables to the host; the device itself is checked below.
    config = ConfigProto(allow_soft_placement=True, intra_op_parallelism_threads=threads)
    if spec.device_type == "CPU":
        config.device_count["GPU"] = 0
    session = Session(graph=Graph(), config=config, precision=settings.precision)
    found = session._direct.devices
    if not any(spec.matches(device.spec) for device in found.devices):
        listed = ", ".join(short_device_name(device.name) for device in found.devices)
        reason = found.missing.get(spec.device_type or "", f"The devices are {listed}.")
        session.close()
        raise UnavailableError.of(f"Cannot use the device {settings.device!r}. {reason}")
    return session, spec.to_string()


def _parse_device(name: str) -> DeviceSpec:
    try:
        return DeviceSpec.from_string(name if "/" in name else f"/device:{name.upper()}")
    except (ValueError, TypeError):
        raise ValueError(f"device must be like 'cpu', 'gpu' or 'gpu:1', not {name!r}") from None


def short_device_name(name: str) -> str:
    """As `load` takes it, such as "gpu:0"."""
    return name.rpartition("/device:")[2].lower()
