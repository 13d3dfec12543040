"""Installs gpusess into .venv, with CuPy if there is an NVIDIA GPU, and runs the example.

    python3 examples/quickstart.py           classifies handwritten digits
    python3 examples/quickstart.py test      runs the tests; more arguments go to pytest

It changes nothing outside the checkout but pip's cache.
"""

import ctypes
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
IS_WINDOWS = sys.platform == "win32"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")
COMPUTE_CAPABILITY = (75, 76)  # The driver's numbers for the attributes "major" and "minor".


def cuda_extra():
    """The extra that suits the first GPU, or None if no driver reports one that CuPy can use."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if IS_WINDOWS else "libcuda.so.1")
    except OSError:
        return None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    for value, attribute in zip((major, minor), COMPUTE_CAPABILITY, strict=True):
        if driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0):
            return None
    if version.value >= 13000 and (major.value, minor.value) >= (7, 5):  # CUDA 13's oldest GPUs.
        return "cuda13"
    return "cuda12" if version.value >= 12000 else None


def install(extras):
    """Debian's Python can make an environment only without pip, so the outer pip fills it."""
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, symlinks=not IS_WINDOWS)
    requirement = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    print(f"Installing {requirement} into {ENVIRONMENT}", flush=True)
    pip = [sys.executable, "-m", "pip", "--python", PYTHON, "--disable-pip-version-check"]
    return subprocess.call([*pip, "install", "--quiet", "--editable", requirement])


def main(arguments):
    is_test = arguments[:1] == ["test"]
    if arguments and not is_test:
        return __doc__
    extras = [extra for extra in (cuda_extra(), is_test and "test") if extra]
    command = ["-m", "pytest", *arguments[1:]] if is_test else ["examples/classify_digits.py"]
    return install(extras) or subprocess.call([PYTHON, *command], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
