"""Damages our own test files at random, then loads and runs them. A seed decides the whole case."""

import contextlib
import dis
import random
import tempfile
import traceback
from pathlib import Path

import gpusess
from gpusess import errors
from tests.safety.fuzz.targets import TARGETS

_PACKAGE = str(Path(gpusess.__file__).parent)


def target_of(seed):
    return TARGETS[seed % len(TARGETS)]


def try_case(seed):
    """Gives "ran", "refused", or "internal" if the error names a node but no fault of the file.

    An error that does not say where the trouble lies is raised.
    """
    with tempfile.TemporaryDirectory(prefix="damaged") as folder, contextlib.chdir(folder):
        try:
            target_of(seed)(random.Random(seed), Path(folder))
        except Exception as error:
            if not _is_deliberate(error) or not _names_the_place(error, Path(folder).name):
                raise
            is_accident = isinstance(error, errors.InternalError) and error.__cause__
            return "internal" if is_accident else "refused"
    return "ran"


def _is_deliberate(error):
    """Whether a `raise` statement of gpusess made it."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raised and code.co_filename.startswith(_PACKAGE)


def _names_the_place(error, folder):
    """That is the file, a tensor, or a quoted node or key."""
    return any(mark in str(error) for mark in (folder, "Tensor ", "'", '"'))


def describe(error):
    cause = error.__cause__ or error
    place = traceback.extract_tb(cause.__traceback__)[-1]
    return f"{Path(place.filename).name}:{place.lineno} {type(error).__name__}: {error}"[:300]
