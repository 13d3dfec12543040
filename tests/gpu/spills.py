"""Compiles kernels to machine code for the oldest and a recent GPU, and rejects register spills.

As a plugin, it does so for every kernel that a run generates: `pytest -p tests.gpu.spills ...`.
"""

import re

ARCHITECTURES = ("sm_75", "sm_90")


def assert_no_spills(text):
    from gpusess_gpu import modules

    for architecture in ARCHITECTURES:
        _, log = modules.compile_text(text, architecture, "--ptxas-options=--verbose")
        spills = re.findall(r"(\d+) bytes spill stores", log)
        assert len(spills) >= text.count("__global__"), log
        assert set(spills) == {"0"}, log


def pytest_configure():
    from gpusess_gpu import modules

    compile_module = modules.compile_module

    def compile_and_check(text, architecture):
        assert_no_spills(text)
        return compile_module(text, architecture)

    modules.compile_module = compile_and_check
