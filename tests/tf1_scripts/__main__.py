import tensorflow.compat.v1 as tf

from tests.tf1_scripts import SCRIPTS, output_of, recording

for script in SCRIPTS:
    recording(script).write_text(output_of(script, tf))
