from tests.op_cases.table import array, floats, ints, op


def longs(value):
    return array(value, "int64")


def sparse(indices, values, shape):
    return longs(indices).reshape(-1, len(shape)), array(values), longs(shape)


A = sparse([[0, 1], [0, 3], [2, 0], [2, 3]], [1.0, -2.0, -3.0, -4.0], [4, 5])
B = sparse([[0, 3], [1, 1], [2, 3]], [2.0, -5.0, 1.0], [4, 5])
SHUFFLED = sparse([[2, 3], [0, 3], [2, 0], [0, 1]], [1.0, 2.0, 3.0, 4.0], [4, 5])
OUTSIDE = sparse([[0, 1], [4, 0]], [1.0, 2.0], [4, 5])
NOTHING = sparse([], floats(0), [4, 5])
WORDS = sparse([[0, 0], [0, 1], [2, 0]], ["b", "a", "c"], [3, 2])
NUMBERS = sparse([[0, 0], [0, 1], [1, 0], [2, 1]], longs([7, -1, 2**40, 7]), [3, 2])


def columns(*tensors):
    """The lists of indices, of values and of shapes."""
    return [list(parts) for parts in zip(*tensors, strict=True)]


def to_dense(tensor, default, **attrs):
    indices, values, shape = tensor
    return op("SparseToDense", indices, shape, values, array(default), **attrs)


STRUCTURE = [
    to_dense(A, 9.0),
    to_dense(WORDS, "-"),
    to_dense(NOTHING, 1.0),
    to_dense(SHUFFLED, 0.0),
    to_dense(SHUFFLED, 0.0, validate_indices=False),
    to_dense(OUTSIDE, 0.0, validate_indices=False),
    op("SparseToDense", array([1, 3]), array([5]), array(True), array(False)),
    op("SparseToDense", array([1, 1]), array([5]), array(1), array(0)),
    op("SparseReshape", A[0], A[2], longs([2, -1, 2])),
    op("SparseReshape", A[0], A[2], longs([-1, 5])),
    op("SparseReshape", NOTHING[0], longs([0, 5]), longs([-1, 1, 2])),
    op("SparseReshape", NOTHING[0], longs([0, 5]), longs([0, -1])),
    op("SparseReshape", A[0], A[2], longs([3, -1])),
    op("SparseReorder", *SHUFFLED),
    op("SparseReorder", *OUTSIDE),
    op("SparseReorder", A[0], B[1], A[2]),
    op("SparseFillEmptyRows", *SHUFFLED, array(9.0)),
    op("SparseFillEmptyRows", *WORDS, array("-")),
    op("SparseFillEmptyRows", *NUMBERS, longs(0)),
    op("SparseFillEmptyRows", *NOTHING, array(9.0)),
    op("SparseFillEmptyRows", *sparse([], floats(0), [0, 2]), array(9.0)),
    op("SparseFillEmptyRows", *OUTSIDE, array(9.0)),
    op("SparseFillEmptyRowsGrad", longs([3, 0]), floats(5)),
    op("SparseConcat", *columns(A, NOTHING, B), concat_dim=-1),
    op("SparseConcat", *columns(A, sparse([], floats(0), [3, 5])), concat_dim=1),
    op("SparseSlice", *SHUFFLED, longs([0, 1]), longs([3, 9])),
    op("SparseSlice", *A, longs([5, 0]), longs([1, 2])),
    op("SparseSlice", *A, longs([-1, 0]), longs([3, 2])),
    op("SparseSlice", *A, longs([0, 0]), longs([-1, 2])),
    op("SparseSliceGrad", floats(2), A[0], longs([0, 2]), longs([[0, 1], [2, 1]])),
    op("SparseSplit", longs(-1), *SHUFFLED, num_split=3),
    op("SparseSplit", longs(0), *A, num_split=5),
]

ARITHMETIC = [
    op("SparseAdd", *A, *B, array(0.0)),
    op("SparseAdd", *A, *B, array(2.5)),
    op("SparseAdd", *NOTHING, *NOTHING, array(0.0)),
    op("SparseAdd", *A, *sparse([], floats(0), [4, 6]), array(0.0)),
    op("SparseAddGrad", floats(3), A[0], B[0], longs([[0, 1], [1, 1], [2, 3]])),
    op("SparseSparseMaximum", *A, *B),
    op("SparseSparseMinimum", *A, *B),
    op("SparseReduceSum", *SHUFFLED, array([-1])),
    op("SparseReduceSum", *A, array([0, 1]), keep_dims=True),
    op("SparseReduceSum", *A, ints(0)),
    op("SparseReduceSum", *A, array(2)),
    op("SparseReduceMax", *A, array(1)),
    op("SparseReduceMax", *NOTHING, array([0, 1])),
    op("SparseReduceSumSparse", *SHUFFLED, array([0]), keep_dims=True),
    op("SparseReduceMaxSparse", *A, array([1])),
    op("SparseSoftmax", *SHUFFLED),
    op("SparseSoftmax", *NOTHING),
    op("SparseDenseCwiseAdd", *A, floats(4, 1)),
    op("SparseDenseCwiseMul", *SHUFFLED, floats(5)),
    op("SparseDenseCwiseMul", *OUTSIDE, floats(4, 5)),
    op("SparseDenseCwiseMul", *A, floats(2, 4, 5)),
    op("SparseDenseCwiseDiv", *NUMBERS, longs([-2])),
    op("SparseTensorDenseAdd", *SHUFFLED, floats(4, 5)),
    op("SparseTensorDenseAdd", *OUTSIDE, floats(4, 5)),
    op("SparseTensorDenseMatMul", *SHUFFLED, floats(5, 2)),
    op("SparseTensorDenseMatMul", *NOTHING, floats(5, 2)),
    op("SparseTensorDenseMatMul", *OUTSIDE, floats(5, 2)),
    op(
        "SparseTensorDenseMatMul",
        A[0],
        floats(4, dtype="complex64"),
        A[2],
        floats(2, 4, dtype="complex64"),
        adjoint_a=True,
        adjoint_b=True,
    ),
]

TABLE = floats(5, 2)
LOOKUPS = array([4, 0, 4, 1]), array([0, 0, 0, 2])
SEGMENTS = [
    *(
        row
        for kind in ("Sum", "Mean", "SqrtN")
        for row in (
            op(f"SparseSegment{kind}", TABLE, *LOOKUPS),
            op(f"SparseSegment{kind}WithNumSegments", TABLE, *LOOKUPS, array(4)),
            op(f"SparseSegment{kind}Grad", floats(3, 2), *LOOKUPS, array(6)),
            op(f"SparseSegment{kind}GradV2", floats(3, 2), *LOOKUPS, array(6)),
        )
    ),
    op("SparseSegmentMean", floats(5, dtype="float16"), longs([3, 1]), longs([0, 1])),
    op("SparseSegmentSum", ints(5, 2, dtype="int8"), *LOOKUPS),
    op("SparseSegmentSum", TABLE, ints(0), ints(0)),
    op("SparseSegmentSum", TABLE, array([0, 5]), array([0, 1])),
    op("SparseSegmentSum", TABLE, array([0, 1, 2]), array([1, 0, 1])),
    op("SparseSegmentSum", TABLE, array([0, 1]), array([-1, 0])),
    op("SparseSegmentSumWithNumSegments", TABLE, *LOOKUPS, array(2)),
    op("SparseSegmentMeanGrad", floats(3, 2), *LOOKUPS, array(4)),
]

LEFT, RIGHT = array([[[3, 1, 3], [9, 8, 7]]]), array([[[3, 4], [0, 0]]])
SETS = [
    *(
        op("DenseToDenseSetOperation", LEFT, RIGHT, set_operation=operation)
        for operation in ("a-b", "b-a", "intersection", "union")
    ),
    op("DenseToDenseSetOperation", ints(2, 0), ints(2, 0), set_operation="union"),
    op("DenseToDenseSetOperation", ints(2, 1), ints(3, 1), set_operation="union"),
    op("DenseToSparseSetOperation", array([["a"], ["z"], ["d"]]), *WORDS, set_operation="union"),
    op(
        "SparseToSparseSetOperation",
        *NUMBERS,
        *sparse([[0, 0], [1, 3]], longs([7, 1]), [3, 4]),
        set_operation="a-b",
    ),
    op("SetSize", *sparse([[0, 0], [0, 1], [2, 0], [2, 1]], [1, 1, 1, 2], [3, 2])),
    op("SetSize", *sparse([[1, 0], [0, 0]], [1, 2], [2, 1])),
]

SPLITS = [longs([0, 2, 2, 3]), longs([0, 1, 4, 5])]
RAGGED = [
    op("RaggedTensorToSparse", SPLITS, floats(5, 2)),
    op("RaggedTensorToSparse", [array([0])], floats(0, 2)),
    op("RaggedTensorToSparse", [longs([0, 3, 2])], floats(2)),
    op(
        "RaggedTensorToTensor",
        longs([4, -1, 2, 2]),
        floats(5, 2),
        floats(2),
        SPLITS,
        row_partition_types=["ROW_SPLITS", "ROW_SPLITS"],
    ),
    op(
        "RaggedTensorToTensor",
        longs(-1),
        WORDS[1],
        array(""),
        [longs(4), longs([0, 0, 2])],
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
    op("RaggedGather", SPLITS, floats(5, 2), array([[2, 0], [1, 0]]), OUTPUT_RAGGED_RANK=3),
    op("RaggedGather", SPLITS, floats(5), array(0), OUTPUT_RAGGED_RANK=1),
    op("RaggedGather", SPLITS, floats(5), array([3]), OUTPUT_RAGGED_RANK=2),
    op("RaggedRange", array([0, 5, 8, 3]), array([5, 5, 1, 0]), array([2, 1, -3, 1])),
    op("RaggedRange", array(0.5), array([1.6, 0]), array(0.25), Tsplits="int32"),
    op("RaggedRange", array(0), array(1), array(0)),
    op("RaggedFillEmptyRows", longs([0, 0, 2]), floats(3), longs(4), array(9.0)),
    op("RaggedFillEmptyRowsGrad", longs([0, 1, 3]), floats(5)),
]

COUNTS = [
    op("DenseCountSparseOutput", array([3, 1, 3]), floats(0), binary_output=False, minlength=6),
    op(
        "DenseCountSparseOutput",
        array([[3, 1, 1], [0, 5, 0]]),
        floats(2, 3),
        binary_output=False,
        maxlength=4,
    ),
    op("DenseCountSparseOutput", array([1, 2]), floats(0), binary_output=False, maxlength=0),
    op("DenseCountSparseOutput", array([-1]), floats(0), binary_output=False),
    op("SparseCountSparseOutput", A[0], array([2, 2, 0, 7]), A[2], ints(0), binary_output=True),
    op("RaggedCountSparseOutput", SPLITS[1], array([1, 2, 0, 2, 2]), ints(5), binary_output=False),
]

FEATURES = *columns(WORDS, NUMBERS), [longs([[5], [6], [-7]]), array([["x", ""]] * 3)]
CROSSES = [
    op(
        "SparseCross",
        *FEATURES,
        hashed_output=False,
        num_buckets=0,
        hash_key=0,
        out_type="string",
        internal_type="int64",
    ),
    op(
        "SparseCross",
        *FEATURES,
        hashed_output=True,
        num_buckets=100,
        hash_key=-3,
        out_type="int64",
        internal_type="int64",
    ),
    op("SparseCrossV2", *FEATURES, array("+")),
    op("SparseCrossV2", *columns(WORDS), [longs([[5]])], array("+")),
    op("SparseCrossHashed", *FEATURES, longs(0), array(False), longs([1, -2])),
    op(
        "SparseCrossHashed",
        *FEATURES[:3],
        FEATURES[3][1:],
        longs(1000),
        array(True),
        longs([1, -2]),
    ),
    *(
        op(
            "RaggedCross",
            [longs([1, 2, 3, 4, 5])],
            SPLITS[1:],
            *FEATURES,
            input_order="SDRDS",
            hashed_output=dtype == "int64",
            num_buckets=0,
            hash_key=11,
            out_values_type=dtype,
            out_row_splits_type="int64",
        )
        for dtype in ("string", "int64")
    ),
]

SERIALIZED = [
    op("SerializeSparse", *A),
    op("SerializeManySparse", *A),
    op("SerializeManySparse", *SHUFFLED),
    op("DeserializeSparse", op("SerializeSparse", *WORDS), dtype="string"),
    op("DeserializeSparse", op("SerializeSparse", *A), dtype="int32"),
    op(
        "DeserializeManySparse",
        op(
            "Pack",
            [op("SerializeSparse", *A), op("SerializeSparse", *sparse([[4, 0]], [1.0], [6, 1]))],
        ),
        dtype="float32",
    ),
]

CASES = [*STRUCTURE, *ARITHMETIC, *SEGMENTS, *SETS, *RAGGED, *COUNTS, *CROSSES, *SERIALIZED]
