"""gpusess devices"""

from __future__ import annotations

from collections.abc import Iterator

import click

from gpusess.backend import DeviceFactory, SessionOptions
from gpusess.cli import options
from gpusess.cli.terminal import Report, show, size_text, table
from gpusess.model.sessions import short_device_name


@click.command("devices")
@options.as_json
def command(as_json: bool) -> None:
    """List the devices, and say why a GPU cannot be used."""
    found = DeviceFactory.add_devices(SessionOptions())
    devices = [
        {
            "name": short_device_name(device.name),
            "full_name": device.name,
            "description": device.description,
            "memory_bytes": None if device.is_host else device.memory_limit,
            "compiles": device.generates_code,
        }
        for device in found.devices
    ]
    default = short_device_name(found.by_preference[0].name)
    for device in found.devices:
        device.close()
    show({"devices": devices, "default": default, "unavailable": found.missing}, as_json, _lines)


def _lines(report: Report) -> Iterator[str]:
    yield "Devices"
    yield from table(
        (
            x["name"],
            "default" if x["name"] == report["default"] else "",
            "compiled" if x["compiles"] else "uncompiled (GPUSESS_JIT=0)",
            size_text(x["memory_bytes"]) if x["memory_bytes"] else "",
            x["description"],
        )
        for x in report["devices"]
    )
    for device_type, reason in report["unavailable"].items():
        yield ""
        yield f"No {device_type} can be used. {reason}"
