"""All that a back end implements: a Device, and a DeviceFactory that finds its devices."""

from gpusess.backend.device import Device, KernelTime, Program
from gpusess.backend.device_spec import DeviceSpec
from gpusess.backend.factory import DeviceFactory, SessionOptions

__all__ = ["Device", "DeviceFactory", "DeviceSpec", "KernelTime", "Program", "SessionOptions"]
