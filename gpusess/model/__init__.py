"""The short way in: `load` a file, and call the `Model`."""

from gpusess.model.model import Model, load

__all__ = ["Model", "load"]
