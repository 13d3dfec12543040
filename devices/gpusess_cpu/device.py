"""The CPU device."""

from __future__ import annotations

from gpusess.backend import Device, DeviceFactory, SessionOptions


class CpuDevice(Device):
    device_type = "CPU"


class Factory(DeviceFactory):
    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        return [CpuDevice(index) for index in range(limit or 1)]
