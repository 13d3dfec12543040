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
EXAMPLES = re.compile(r"(?ms)^```(python|sh)\n(.*?)^```")


def examples(page):
    """The page's Python as one script, and its lines that call the gpusess command."""
    blocks = EXAMPLES.findall(page.read_text(encoding="utf-8"))
    script, shell = ("".join(text for kind, text in blocks if kind == x) for x in ("python", "sh"))
    return script, [line for line in shell.splitlines() if line.startswith("gpusess ")]


PAGES = [x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(examples(x))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, tmp_path):
    script, commands = examples(page)
    if "import dask" in script:
        pytest.importorskip("dask.array")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for program, *words in map(shlex.split, commands):
        installed = Path(sysconfig.get_path("scripts"), program)
        subprocess.run([installed, *words], cwd=tmp_path, check=True)
