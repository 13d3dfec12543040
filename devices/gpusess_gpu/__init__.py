"""The GPU back end: CuPy arrays, generated CUDA C, cuBLAS and cuDNN, replayed as CUDA graphs."""

from gpusess_gpu.factory import Factory

__all__ = ["Factory"]
