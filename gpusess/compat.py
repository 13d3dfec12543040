"""The odds and ends that TF1 scripts use around their graphs and sessions."""

from __future__ import annotations

import glob
import logging as python_logging
import os
import sys
from types import SimpleNamespace

from gpusess.train import write_graph

v1 = sys.modules["gpusess"]


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)


def as_str(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode()


as_text = as_str


def disable_v2_behavior() -> None:
    """There is nothing to disable: gpusess has graphs only, and no eager execution."""


def get_logger() -> python_logging.Logger:
    return python_logging.getLogger("gpusess")


def _make_dirs(path: str) -> None:
    os.makedirs(path, exist_ok=True)


# For local files only.
gfile = SimpleNamespace(
    **dict.fromkeys(["GFile", "FastGFile", "Open"], open),
    **dict.fromkeys(["Exists", "exists"], os.path.exists),
    **dict.fromkeys(["Glob", "glob"], glob.glob),
    **dict.fromkeys(["MakeDirs", "makedirs"], _make_dirs),
)
io = SimpleNamespace(gfile=gfile, write_graph=write_graph)
logging = SimpleNamespace(
    **{name: getattr(python_logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
    **{name: getattr(get_logger(), name) for name in ("debug", "info", "warning", "error")},
    set_verbosity=get_logger().setLevel,
)
