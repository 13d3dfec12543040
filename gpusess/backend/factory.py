"""Finds the devices of a session."""

from __future__ import annotations

import abc
import functools
import importlib
from dataclasses import dataclass, field
from typing import Literal

from gpusess.backend.device import Device
from gpusess.errors import AlreadyExistsError, NotFoundError, UnavailableError
from gpusess.formats.schema import ConfigProto, Message

ENTRY_POINT_GROUP = "gpusess.devices"


@dataclass(frozen=True)
class SessionOptions:
    target: str = ""
    config: Message = field(default_factory=ConfigProto)
    precision: Literal["float32", "tf32"] = "float32"


@dataclass(frozen=True)
class DeviceSet:
    """A session's devices, CPUs first, and for each type that has none, the reason."""

    devices: list[Device]
    missing: dict[str, str]

    @property
    def host(self) -> Device:
        return self.devices[0]

    @functools.cached_property
    def by_preference(self) -> list[Device]:
        return sorted(self.devices, key=lambda device: -DeviceFactory.priority(device.device_type))

    def holder(self, array: object) -> Device | None:
        return next((device for device in self.devices if device.holds(array)), None)


class DeviceFactory(abc.ABC):
    """Makes the devices of one type. Placement prefers the type with the highest priority."""

    @abc.abstractmethod
    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        """At most `limit` devices, or UnavailableError with the reason and the remedy."""

    @staticmethod
    def register(device_type: str, factory: DeviceFactory, priority: int = 50) -> None:
        """Add a device type, or replace its factory with one of a higher priority."""
        current = _factories().get(device_type)
        if current and current[0] == priority:
            raise AlreadyExistsError.of(
                f"A factory for {device_type} devices with priority {priority} exists already"
            )
        if current is None or current[0] < priority:
            _factories()[device_type] = priority, factory

    @staticmethod
    def priority(device_type: str) -> int:
        """The priority of a type's factory, or -1 if it has none."""
        return _factories().get(device_type, (-1,))[0]

    @staticmethod
    def add_devices(options: SessionOptions) -> DeviceSet:
        _load_plugins()
        devices: list[Device] = []
        missing: dict[str, str] = {}
        for device_type, (_, factory) in _factories().items():
            limit = options.config.device_count.get(device_type)
            if limit is not None and limit <= 0:
                missing[device_type] = f"The session's device_count for {device_type} is {limit}."
                continue
            try:
                devices += factory.create_devices(options, limit)
            except UnavailableError as error:
                missing[device_type] = error.message
        if "CPU" in missing:
            raise NotFoundError.of(f"A session needs a CPU device. {missing['CPU']}")
        return DeviceSet(devices, missing)


class _BuiltIn(DeviceFactory):
    """Imports its back end on first use, so that importing gpusess loads neither LLVM nor CuPy."""

    def __init__(self, module: str) -> None:
        self._module = module

    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        factory: DeviceFactory = importlib.import_module(self._module).Factory()
        return factory.create_devices(options, limit)


@functools.cache
def _factories() -> dict[str, tuple[int, DeviceFactory]]:
    return {"CPU": (60, _BuiltIn("gpusess_cpu")), "GPU": (210, _BuiltIn("gpusess_gpu"))}


@functools.cache
def _load_plugins() -> None:
    """An entry point names a function that calls `DeviceFactory.register`."""
    from importlib.metadata import entry_points  # Slow to import.

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()()
