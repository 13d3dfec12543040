"""Full and partial device names."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

_PART = re.compile(
    r"job:(?P<job>\w+|\*)|replica:(?P<replica>\d+|\*)|task:(?P<task>\d+|\*)"
    r"|(?:device:|(?=(?i:cpu|gpu)\b))(?P<device_type>[A-Za-z]\w*|\*)(?::(?P<device_index>\d+|\*))?"
)


class DeviceSpec(NamedTuple):
    """As `tf.DeviceSpec`: a field that is None matches anything."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def from_string(spec: str) -> DeviceSpec:
        fields: dict[str, Any] = {}
        for part in filter(None, spec.split("/")):
            match = _PART.fullmatch(part)
            if not match:
                raise ValueError(f"Malformed device {spec!r}; expected one like '/device:GPU:0'")
            fields |= {k: v for k, v in match.groupdict().items() if v not in (None, "*")}
        for name in fields.keys() & {"replica", "task", "device_index"}:
            fields[name] = int(fields[name])
        if fields.get("device_type") in ("cpu", "gpu"):
            fields["device_type"] = fields["device_type"].upper()
        return DeviceSpec(**fields)

    def to_string(self) -> str:
        named = zip(("job", "replica", "task"), self, strict=False)
        text = "".join(f"/{name}:{value}" for name, value in named if value is not None)
        if self.device_type is None and self.device_index is None:
            return text
        index = "*" if self.device_index is None else self.device_index
        return f"{text}/device:{self.device_type or '*'}:{index}"

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """This spec, with every field that `dev` sets taken from there."""
        return self._replace(**{k: v for k, v in dev._asdict().items() if v is not None})

    def matches(self, device: DeviceSpec) -> bool:
        return device.make_merged_spec(self) == device
