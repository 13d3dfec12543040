"""Lookup tables."""

import numpy as np

from tests.op_cases.table import Case, array, const, floats, op

WORDS, IDS = array(["a", "b", ""]), array([4, -5, 2**40], "int64")
QUERY, MISSING = array([["b", "x"], ["", "a"]]), np.int64(-1)
WORD_TO_ID = {"key_dtype": "string", "value_dtype": "int64"}
ID_TO_VECTOR = {"key_dtype": "int64", "value_dtype": "float32", "value_shape": [2]}


def then(table, *steps):
    """Ops on one table, each after the last. A step is an op type and its other inputs."""
    last = []
    for op_type, *inputs in steps:
        attrs = inputs.pop() if inputs and isinstance(inputs[-1], dict) else {}
        last = [op(op_type, table, *inputs, after=last, **attrs)]
    return last[0]


def static():
    return op("HashTableV2", **WORD_TO_ID)


def dense(op_type="MutableDenseHashTableV2", reserved=(0, -1)):
    keys = [const(key, "int64") for key in reserved]
    return op(op_type, *keys, value_dtype="float32", value_shape=[2], initial_num_buckets=4)


FIND = "LookupTableFindV2", QUERY, MISSING
INSERT_VECTORS = "LookupTableInsertV2", array([4, -4, 12, 7], "int64"), floats(4, 2)
FIND_VECTORS = "LookupTableFindV2", array([12, 3, 4], "int64"), floats(2, seed=1)
EXPORT_VECTORS = "LookupTableExportV2", {"Tkeys": "int64", "Tvalues": "float32"}
PAIRS = array([[1, 2], [2, 1], [0, 1]], "int64")
SHARED = op("MutableHashTableV2", **WORD_TO_ID)

CASES = [
    then(static(), ("InitializeTableV2", WORDS, IDS), FIND),
    then(static(), FIND),
    then(static(), ("LookupTableSizeV2",)),
    then(static(), *[("LookupTableImportV2", WORDS, IDS)] * 2, FIND),
    then(static(), ("LookupTableImportV2", WORDS, IDS), ("LookupTableImportV2", WORDS, -IDS), FIND),
    then(static(), ("InitializeTableV2", array(["a", "a", "b"]), IDS)),
    then(static(), ("InitializeTableV2", WORDS, IDS[:2])),
    then(static(), ("InitializeTableV2", WORDS, IDS), ("LookupTableFindV2", QUERY, 0.5)),
    then(static(), ("InitializeTableV2", WORDS, IDS), ("LookupTableFindV2", QUERY[0], IDS[:2])),
    then(static(), ("LookupTableInsertV2", WORDS, IDS)),
    then(
        static(),
        (
            "InitializeTableFromTextFileV2",
            "no/such/vocabulary.txt",
            {"key_index": -2, "value_index": -1},
        ),
    ),
    then(
        op("HashTable", **WORD_TO_ID),
        ("InitializeTable", WORDS, IDS),
        ("LookupTableFind", QUERY, MISSING),
    ),
    then(op("AnonymousHashTable", **WORD_TO_ID), ("InitializeTableV2", WORDS, IDS), FIND),
    then(op("AnonymousMutableHashTable", **WORD_TO_ID), ("LookupTableInsertV2", WORDS, IDS), FIND),
    Case(
        then(SHARED, ("LookupTableRemoveV2", WORDS[:1]), ("LookupTableFindV2", QUERY[1], IDS[:2])),
        setup=op("LookupTableInsertV2", SHARED, WORDS, IDS),
        runs=2,
    ),
    then(
        op("MutableHashTable", **WORD_TO_ID),
        ("LookupTableInsert", WORDS, IDS),
        ("LookupTableImport", WORDS[:1], IDS[:1]),
        ("LookupTableExport", {"Tkeys": "string", "Tvalues": "int64"}),
    ),
    then(op("MutableHashTableOfTensors", **ID_TO_VECTOR), ("LookupTableSize",)),
    then(op("MutableHashTableOfTensorsV2", **ID_TO_VECTOR), INSERT_VECTORS, FIND_VECTORS),
    then(op("AnonymousMutableHashTableOfTensors", **ID_TO_VECTOR), EXPORT_VECTORS),
    then(dense(), INSERT_VECTORS, FIND_VECTORS),
    then(dense(), INSERT_VECTORS, EXPORT_VECTORS),
    then(dense("AnonymousMutableDenseHashTable", reserved=(4, -1)), INSERT_VECTORS),
    then(
        dense(reserved=([0, 0], [-1, -1])),
        ("LookupTableInsertV2", PAIRS, floats(3, 2)),
        EXPORT_VECTORS,
    ),
    then(
        dense(),
        ("LookupTableImportV2", array([[4], [0], [-1], [3]], "int64"), floats(4, 2)),
        FIND_VECTORS,
    ),
]
