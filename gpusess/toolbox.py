"""The public names that a program which only loads and runs a model does not need.

`gpusess` imports this module when one of them is first used, which keeps its own import quick.
"""

# Every name that is imported here is public.
# ruff: noqa: F401, F403
# mypy: implicit-reexport

from gpusess.compat import disable_v2_behavior, get_logger, gfile, io, logging
from gpusess.extending import register_op
from gpusess.formats.schema import message_class as _message_class
from gpusess.formats.signature_files import read_signatures, write_signatures
from gpusess.formats.signatures import ShapeHint, TensorSignature
from gpusess.graph import meta_graph
from gpusess.graph.builders import math, nn, random
from gpusess.graph.builders.arrays import *
from gpusess.graph.builders.control_flow import *
from gpusess.graph.builders.math import *
from gpusess.graph.builders.state import *

GraphOptions = _message_class("GraphOptions")
OptimizerOptions = _message_class("OptimizerOptions")
TensorInfo = _message_class("TensorInfo")

disable_eager_execution = disable_v2_behavior
newaxis = None
random_normal, random_uniform, random_shuffle = random.normal, random.uniform, random.shuffle
set_random_seed, truncated_normal = random.set_random_seed, random.truncated_normal
