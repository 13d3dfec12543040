"""Programs in the style of TF1, which must print the same with gpusess as with TensorFlow.

Each script says `import gpusess as tf`, and runs in an empty folder of its own.
`python -m tests.tf1_scripts` records what they print with `tensorflow.compat.v1` in its place.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
SCRIPTS = sorted(FOLDER.glob("[a-z]*.py"))
IMPORT = "import gpusess as tf\n"


def recording(script):
    return FOLDER / "recorded" / f"{script.stem}.txt"


def output_of(script, library):
    """What the script prints, with floats in arrays rounded so that last bits do not count."""
    source = script.read_text()
    assert IMPORT in source
    code = compile(source.replace(IMPORT, "\n"), script, "exec")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        np.printoptions(precision=3, suppress=True, floatmode="fixed"),
        library.Graph().as_default(),
    ):
        exec(code, {"tf": library, "__name__": "__main__"})
    return printed.getvalue()
