"""Runs the examples in the guides: each page's Python as one script, and its commands in order."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["loading", "devices", "command", "scaling", "from-tensorflow", "adding-an-op"]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    script, commands = (
        "".join(re.findall(rf"(?ms)^```{kind}\n(.*?)^```", text)) for kind in ("python", "sh")
    )
    assert script or commands
    if "import dask" in script:
        pytest.importorskip("dask.array")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for program, *words in map(shlex.split, commands.splitlines()):
        installed = Path(sysconfig.get_path("scripts"), program)
        subprocess.run([installed, *words], cwd=tmp_path, check=True)
