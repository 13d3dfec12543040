"""The CPU back end: NumPy arrays, and kernels generated through LLVM."""

from gpusess_cpu.device import Factory

__all__ = ["Factory"]
