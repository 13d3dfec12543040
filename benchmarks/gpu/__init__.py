"""gpusess against PyTorch and JAX on one GPU. Run `python -m benchmarks.gpu --help`."""
