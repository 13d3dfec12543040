"""The GPU back end."""

from gpusess.backend import Device, DeviceFactory, SessionOptions
from gpusess.errors import UnavailableError


class Factory(DeviceFactory):
    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        raise UnavailableError.of("gpusess has no GPU back end.")
