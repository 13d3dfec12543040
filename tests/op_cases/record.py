"""Records real TensorFlow's answers to the cases: python -m tests.op_cases.record [FAMILY...]

Each line of a recording is one case: the digest of its graph and feeds, and the exception's class
or the outputs as TensorProtos.
"""

import base64
import itertools
import json
import os
import sys

from gpusess.formats import tensor_proto
from tests.op_cases import table


def answer(api, case, built):
    config = api.ConfigProto(inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with api.Graph().as_default(), api.Session(config=config) as session:
        try:
            api.import_graph_def(
                api.GraphDef.FromString(built.graph_def.SerializeToString()), name=""
            )
        except ValueError as error:  # Shape inference found what a run would have.
            return api.errors.InvalidArgumentError(None, None, str(error))
        return built.run(api, session, case.runs)


def record(api, family):
    lines = []
    for number, case in enumerate(table.cases(family)):
        built = table.build(case)
        result = answer(api, case, built)
        entry = {"op": case.op.type, "digest": table.digest(case)}
        if isinstance(result, Exception):
            entry["error"] = type(result).__name__
            # Shown so that a mistake in a case does not pass for a test of an error.
            reason = [line for line in result.message.splitlines() if line.strip()]
            reason = next((x for x, y in itertools.pairwise(reason) if "[[" in y), reason[0])
            print(f"{family} {number} {case.op.type}: {entry['error']}: {reason[:160]}")
        else:
            protos = [tensor_proto.from_ndarray(x).SerializeToString() for x in result]
            entry["outputs"] = [base64.b64encode(proto).decode() for proto in protos]
        lines.append(json.dumps(entry) + "\n")
    (table.RECORDED / f"{family}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    # oneDNN's kernels differ from TensorFlow's own in edge cases.
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
    import tensorflow

    for name in sys.argv[1:] or table.families():
        record(tensorflow.compat.v1, name)
