from math import inf, nan

from tests.op_cases.table import array, bools, const, floats, ints, op

WITH_NAN = array([[1.0, nan, 3.0, 3.0], [nan, nan, nan, nan], [-inf, 2.0, -inf, inf]])
SORTED_IDS, UNSORTED_IDS = array([0, 0, 2, 2, 2]), array([[3, 0], [-1, 3]])
NO_WEIGHTS = floats(0)

ALONG_AXES = [
    op("Sum", floats(2, 3, 4), const([0, -1]), keep_dims=True),
    op("Sum", floats(2, 3), array(1)),
    op("Sum", floats(2, 3), const([], "int32")),
    op("Sum", array([200, 100], "uint8"), const(0)),
    op("Sum", floats(2, 3), array([1, -1])),
    op("Sum", floats(2, 3), array([2])),
    op("Prod", floats(2, 3, dtype="complex64"), const(0)),
    *(op(name, WITH_NAN, const(1)) for name in ("Max", "Min", "ArgMax", "ArgMin")),
    *(op(name, floats(0, 2), const(0)) for name in ("Sum", "Prod", "Max", "Min", "Mean", "ArgMax")),
    op("Mean", floats(2, 3, 4), const([1, 2])),
    op("Mean", floats(9, dtype="float16"), const(0)),
    op("Mean", array([[-1, -2], [2**31 - 1, 2**31 - 3]]), const(1)),
    op("Mean", ints(0, 2), const(0)),
    *(op(name, bools(4, 2), const(1)) for name in ("All", "Any")),
    op("EuclideanNorm", floats(2, 3, dtype="complex64"), const(1)),
    op("EuclideanNorm", ints(2, 3), const(0)),
    op("ArgMax", ints(3, 4, 2, high=-6), const(-2), output_type="int32"),
    op("ArgMax", bools(3, 4), const(1)),
    op("ArgMin", floats(2, 2), array([0])),
    op("Cumsum", floats(2, 4), const(-1)),
    op("Cumsum", ints(4, 2), const(0), exclusive=True, reverse=True),
    op("Cumsum", floats(0, 2), const(0), exclusive=True),
    op("Cumprod", floats(2, 4), const(1), exclusive=True),
    op("CumulativeLogsumexp", array([-inf, -inf, -200.0, -201.0, 150.0, inf]), const(0)),
    op("CumulativeLogsumexp", floats(2, 5), const(1), exclusive=True, reverse=True),
]

SEGMENTS = [
    *(
        op(f"Segment{how}", floats(5, 2), SORTED_IDS)
        for how in ("Sum", "Prod", "Max", "Min", "Mean")
    ),
    op("SegmentMean", ints(5), SORTED_IDS),
    op("SegmentSum", floats(0, 2), ints(0)),
    op("SegmentSum", floats(3), array([0, 2, 1])),
    op("SegmentSum", floats(2), array([-1, 0])),
    op("SegmentMax", floats(3), array([0, 1])),
    *(
        op(f"UnsortedSegment{how}", floats(2, 2, 3), UNSORTED_IDS, const(4))
        for how in ("Sum", "Prod", "Max")
    ),
    op("UnsortedSegmentMin", ints(2, 2), UNSORTED_IDS, const(4)),
    op("UnsortedSegmentSum", floats(2, 2), UNSORTED_IDS, const(3)),
    op("UnsortedSegmentSum", floats(3, 2), UNSORTED_IDS, const(4)),
]

BINS = [
    op("Bincount", array([[1, 1], [9, 3]]), const(5), NO_WEIGHTS),
    op("Bincount", array([1, 1, 3]), const(4), floats(3)),
    op("Bincount", array([1, -1]), const(4), NO_WEIGHTS),
    op("DenseBincount", ints(2, 6, low=0, high=5), const(4), floats(2, 6)),
    op("DenseBincount", array([2, 2, 0]), const(3), NO_WEIGHTS, binary_output=True),
    op("DenseBincount", array([2, 2, 0]), const(3), floats(2)),
    op(
        "SparseBincount",
        array([[0, 0], [2, 0], [2, 1]], "int64"),
        array([1, 2, 2]),
        array([3, 2], "int64"),
        const(3),
        floats(3),
    ),
    op(
        "RaggedBincount", array([0, 0, 3, 3, 4], "int64"), array([1, 1, 5, 0]), const(3), NO_WEIGHTS
    ),
    op("RaggedBincount", array([0, 3], "int64"), array([1, 1]), const(3), NO_WEIGHTS),
    op("HistogramFixedWidth", array([-9.0, 0.0, 1.0, 1.5, 4.0, inf]), array([0.0, 4.0]), const(4)),
    op("HistogramFixedWidth", floats(3), array([1.0, 1.0]), const(4)),
    op("Bucketize", WITH_NAN, boundaries=[0.0, 1.0, 1.0, 2.5, 3.0]),
    op("Bucketize", ints(6), boundaries=[-2.5, 3.0]),
    op("Bucketize", floats(2), boundaries=[]),
    op("Bucketize", floats(2), boundaries=[1.0, 0.0]),
]

CASES = ALONG_AXES + SEGMENTS + BINS
