import pytest

from gpusess_cpu import program
from gpusess_cpu.target import host_target


@pytest.fixture(autouse=True)
def generated_code(monkeypatch, tmp_path_factory):
    """Kernels are compiled anew for each run of the tests, and stay out of the user's cache."""
    monkeypatch.setenv("GPUSESS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "compiler"))
    monkeypatch.setenv("GPUSESS_JIT", "1")


@pytest.fixture(params=["x86-64-v4", "x86-64-v3", "x86-64"])
def each_cpu(request, monkeypatch):
    """Runs a test on each level of x86-64 that this processor has."""
    monkeypatch.setenv("GPUSESS_CPU", request.param)
    try:
        host_target()
    except ValueError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def launches(monkeypatch):
    """Gathers the kernel launches of the programs that a test builds."""
    planned, plan = [], program.plan_launch

    def plan_and_note(kernel, target):
        planned.append(plan(kernel, target))
        return planned[-1]

    monkeypatch.setattr(program, "plan_launch", plan_and_note)
    return planned
