from tests.op_cases.table import floats, ints, op

CASES = [
    op("AddV2", floats(2, 3), floats(3)),
    op("AddV2", floats(2, 3), floats(4)),
    op("Sub", ints(5, 1), ints(7)),
    op("Mul", floats(0, 3), floats(3)),
]
