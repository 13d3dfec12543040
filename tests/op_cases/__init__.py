"""The one table of op cases, which drives the tests of NumPy, the compiled CPU and the GPU.

Each module here lists `CASES` for a family of ops. TensorFlow's answers to them are in `recorded/`.
After changing a module, record them again, with TensorFlow installed:

    python -m tests.op_cases.record FAMILY...
"""
