"""SavedModels, as `tf.compat.v1.saved_model`."""

import sys

from gpusess.formats.files import SAVED_MODEL_NAMES
from gpusess.session.saved_model_loader import ASSETS_DIRECTORY as ASSETS_DIRECTORY
from gpusess.session.saved_model_loader import ASSETS_KEY as ASSETS_KEY
from gpusess.session.saved_model_loader import LEGACY_INIT_OP_KEY as LEGACY_INIT_OP_KEY
from gpusess.session.saved_model_loader import MAIN_OP_KEY as MAIN_OP_KEY
from gpusess.session.saved_model_loader import VARIABLES_DIRECTORY as VARIABLES_DIRECTORY
from gpusess.session.saved_model_loader import VARIABLES_FILENAME as VARIABLES_FILENAME
from gpusess.session.saved_model_loader import contains_saved_model as contains_saved_model
from gpusess.session.saved_model_loader import load as load
from gpusess.session.saved_model_writer import (
    DEFAULT_SERVING_SIGNATURE_DEF_KEY as DEFAULT_SERVING_SIGNATURE_DEF_KEY,
)
from gpusess.session.saved_model_writer import PREDICT_METHOD_NAME as PREDICT_METHOD_NAME
from gpusess.session.saved_model_writer import SERVING as SERVING
from gpusess.session.saved_model_writer import build_tensor_info as build_tensor_info
from gpusess.session.saved_model_writer import simple_save as simple_save

SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT = SAVED_MODEL_NAMES
maybe_saved_model_directory = contains_saved_model

# Tags
TRAINING = "train"
GPU = "gpu"
TPU = "tpu"

# Signatures
CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
CLASSIFY_OUTPUT_CLASSES = "classes"
CLASSIFY_OUTPUT_SCORES = "scores"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"

# TensorFlow offers the same names again under these, as in `saved_model.tag_constants.SERVING`.
loader = utils = constants = tag_constants = signature_constants = sys.modules[__name__]
