import pytest

import gpusess
from tests.tf1_scripts import SCRIPTS, output_of, recording

each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)


@each_script
def test_prints_what_tensorflow_printed(script):
    assert output_of(script, gpusess) == recording(script).read_text()


@each_script
def test_the_recording_is_what_tensorflow_prints(script):
    tensorflow = pytest.importorskip("tensorflow.compat.v1")
    assert output_of(script, tensorflow) == recording(script).read_text()
