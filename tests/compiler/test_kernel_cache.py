import errno
import os
import stat
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gpusess.backend.kernel_cache import cached

COUNT_COMPILES = """
from unittest import mock
import numpy
from gpusess_cpu import jit
from tests.compiler.programs import run
with mock.patch.object(jit, "compile_object", wraps=jit.compile_object) as compile_object:
    print(run(lambda x: x * x, numpy.float32([3]))[0], compile_object.call_count)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSESS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def build():
    return mock.Mock(return_value=b"machine code")


def test_a_warm_start_compiles_nothing(folder):
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", COUNT_COMPILES], text=True).split()
        for _ in range(2)
    )
    assert cold == ["9.0", str(len(list(folder.iterdir())))] and cold[1] != "0"
    assert warm == ["9.0", "0"]


def test_the_folder_is_private(folder, build):
    assert cached("key", build) == cached("key", build) == b"machine code"
    assert build.call_count == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("exposure", ["writable by others", "owned by another"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(
    folder, build, exposure, monkeypatch
):
    cached("key", lambda: b"planted")
    if exposure == "writable by others":
        folder.chmod(0o770)
    else:
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert cached("key", build) == cached("other key", build) == b"machine code"
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b"?" + x[1:]]
)
def test_a_damaged_entry_is_rebuilt(folder, build, damage):
    cached("key", build)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cached("key", build) == cached("key", build) == b"machine code"
    assert build.call_count == 2


def test_an_entry_serves_only_its_own_key(folder, build):
    cached("other key", lambda: b"other code")
    (other,) = folder.iterdir()
    cached("key", build)
    other.replace(next(path for path in folder.iterdir() if path != other))
    assert cached("key", build) == b"machine code"


def test_a_read_only_disk_costs_only_a_compile(folder, build):
    with mock.patch.object(Path, "mkdir", side_effect=OSError(errno.EROFS, "Read-only")):
        assert cached("key", build) == b"machine code"
    assert not folder.exists()


def test_a_full_disk_costs_only_a_compile(folder, build):
    def write_part(path, content):
        path.write_text("part")
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(Path, "write_bytes", write_part):
        assert cached("key", build) == b"machine code"
    assert not list(folder.iterdir())
