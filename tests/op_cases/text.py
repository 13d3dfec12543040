"""Strings, hashes, encodings and Example parsing."""

import zlib

import numpy as np

from gpusess.formats.schema import message_class
from tests.op_cases.table import array, const, floats, ints, op

WORDS = [b"Hello", b" wORLD\t", b"", "é😊x".encode(), b"\xff\x00"]
LONG = ["", "a", "8 bytes!", "nine byte", "x" * 17, "y" * 40, "z" * 200]
SPECIAL = [1.5, -0.0, 1e-7, 123456789.0, np.inf, -np.inf, np.nan]
MALFORMED = [b"a\xe2\x82b\xff\x01", "é😊".encode(), b"", b"\xf0\x9f\x98"]
NO_STRINGS = array([], "string")
NO_FLOATS = array([], "float32")


def feature(values):
    if values is None:
        return {}
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return {kinds[type(values[0])]: {"value": values}}


def feature_map(features):
    return {"feature": {key: feature(values) for key, values in features.items()}}


def example(**features):
    return message_class("Example")(features=feature_map(features)).SerializeToString(
        deterministic=True
    )


def sequence_example(context, **lists):
    steps = {key: {"feature": list(map(feature, rows))} for key, rows in lists.items()}
    return message_class("SequenceExample")(
        context=feature_map(context), feature_lists={"feature_list": steps}
    ).SerializeToString(deterministic=True)


EXAMPLES = [
    example(s=[b"a", b"b\0"], d=[1.0, 2.0], v=[1, 2, 3, 4], r=[5]),
    example(s=None, d=None),
    example(s=[b"c"], d=[3.0, 4.0], v=[5, 6], r=[6, -7]),
]
SEQUENCES = [
    sequence_example(
        {"s": [b"a"], "d": [1.0], "r": [b"b"]},
        ls=[[1], None, [2, 3]],
        ld=[[b"x"], [b"y"]],
        lr=[[5, 6], None, [7]],
    ),
    sequence_example({}, ls=[[4]]),
]
EXAMPLE_TYPES = {"sparse_types": ["string"], "dense_shapes": [[2], [None, 2]]}
EXAMPLE_DEFAULTS = [[8.0, 9.0], np.int64(-1)]
SEQUENCE_TYPES = {
    "context_sparse_types": ["string"],
    "context_dense_shapes": [[]],
    "feature_list_sparse_types": ["int64"],
    "feature_list_dense_types": ["string"],
    "feature_list_dense_shapes": [[1]],
}
SEQUENCE_COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}


def parse_examples(serialized, dense=("d", "v"), defaults=EXAMPLE_DEFAULTS):
    keys = [const(["s"]), const(list(dense)), const(["r"])]
    ragged = {"ragged_value_types": ["int64"], "ragged_split_types": ["int32"]}
    inputs = [array(serialized), NO_STRINGS, *keys, defaults]
    return op("ParseExampleV2", *inputs, num_sparse=1, **EXAMPLE_TYPES, **ragged)


def parse_sequences(serialized, may_be_missing=True):
    names = NO_STRINGS if isinstance(serialized, list) else "name"
    keys = [const([key]) for key in ("s", "d", "r", "ls", "ld", "lr")]
    return op(
        "ParseSequenceExampleV2",
        *[array(serialized), names, *keys, const([may_be_missing]), [7.0]],
        context_ragged_value_types=["string"],
        context_ragged_split_types=["int64"],
        feature_list_ragged_value_types=["int64"],
        feature_list_ragged_split_types=["int32"],
        **SEQUENCE_TYPES,
        **SEQUENCE_COUNTS,
    )


def ngrams(widths, pad_width, preserve=False):
    return op(
        "StringNGrams",
        array(["a", "b", "c", "d"]),
        array([0, 3, 3, 4], "int64"),
        separator="|",
        ngram_widths=widths,
        left_pad="<",
        right_pad=">",
        pad_width=pad_width,
        preserve_short_sequences=preserve,
    )


def csv(records, **attrs):
    return op("DecodeCSV", array(records), [array([-1]), NO_FLOATS, array(["none"])], **attrs)


CASES = [
    op("StringLength", array(WORDS)),
    op("StringLength", array(WORDS), unit="UTF8_CHAR"),
    op("StringStrip", array(WORDS)),
    op("StringLower", array(WORDS)),
    op("StringUpper", array(["straße", "é"]), encoding="utf-8"),
    op("Substr", array(["Hello", "é😊x"]), -3, 2),
    op("Substr", array(["Hello", "é😊x"]), 1, -1),
    op("Substr", array(["Hello", "é😊x"]), array([[1], [-2]]), array([[9], [1]]), unit="UTF8_CHAR"),
    op("Substr", "é😊x", 3, 1, unit="UTF8_CHAR"),
    op("Substr", "é😊x", 1, -1, unit="UTF8_CHAR"),
    op("Substr", "abc", 4, 1),
    op("StringSplit", array(["a b,,c ", "", ","]), " ,"),
    op("StringSplit", array(["a b,,c ", "", ","]), " ,", skip_empty=False),
    op("StringSplit", array(["ab", ""]), ""),
    op("StringSplit", NO_STRINGS, " "),
    op("StringSplitV2", array(["a<>b<><>c", ""]), "<>", maxsplit=2),
    op("StringSplitV2", array(["  a  b \t c ", " ", "d "]), "", maxsplit=1),
    op("StringJoin", [array(["a", "b"]), "-", array(["c", ""])], separator="/"),
    op("StringJoin", [array(["a", "b"]), array(["c"])]),
    op("ReduceJoin", array([["a", "b"], ["c", "d"]]), array([0, 1]), separator="-"),
    op("ReduceJoin", array([["a", "b"], ["c", "d"]]), -1, keep_dims=True),
    op("ReduceJoin", array(["a"]), 1),
    op("UnsortedSegmentJoin", array([["a", "b"], ["c", "d"]]), array([2, 2]), 3, separator="-"),
    ngrams([1, 2], 0),
    ngrams([3], -1),
    ngrams([4], 1, preserve=True),
    ngrams([2, 5], 2),
    op("StaticRegexFullMatch", array(WORDS[:4]), pattern=r"\pL.."),
    op("RegexFullMatch", array(["ab", "abc"]), "[[:alpha:]]b"),
    op("RegexFullMatch", "a", "("),
    op("StaticRegexReplace", array(["baaé", ""]), pattern="a*", rewrite="-"),
    op("StaticRegexReplace", array(["ab ab"]), pattern=r"^a|(x)|\bb", rewrite=r"[\1\0\\]"),
    op("RegexReplace", array(["abab"]), "(a)(b)", r"\2\1", replace_global=False),
    op("RegexReplace", array(["abab"]), "a", r"\1"),
    op("AsString", array(SPECIAL)),
    op("AsString", array(SPECIAL), shortest=True, width=8, fill="0"),
    op("AsString", floats(2, dtype="float16"), scientific=True, precision=2),
    op("AsString", floats(2, dtype="complex64"), precision=1),
    op("AsString", ints(3, dtype="int64"), width=4, fill="0"),
    op("AsString", array([True, False]), width=6),
    op("AsString", array(["a", "long"]), width=3),
    op("AsString", ints(2), precision=2),
    op("StringToNumber", array([" 1.5 ", "-inf", "NaN", "1e50", "0x1F", "+.5e1"])),
    op("StringToNumber", array([" -7", "+007 ", "2147483647"]), out_type="int32"),
    op("StringToNumber", "18446744073709551615", out_type="uint64"),
    op("StringToNumber", "2147483648", out_type="int32"),
    op("StringToNumber", "1_0"),
    op("StringToNumber", ""),
    op("StringFormat", [array(SPECIAL), array(WORDS)], template="%s and %s", summarize=-1),
    op("StringFormat", [ints(5, 2, 5), array([True]), "a\n"], template="%s%s%s", summarize=2),
    op("StringFormat", [floats(2), floats(2, dtype="float64"), floats(0)], template="%s %s %s"),
    op("Print", floats(2), [ints(5), "text"], message="shown: "),
    op("PrintV2", "shown", output_stream="stdout"),
    op("StringToHashBucketFast", array(LONG), num_buckets=2**62 + 1),
    op("StringToHashBucket", array(LONG), num_buckets=2**62 + 1),
    op("StringToHashBucketStrong", array(LONG), num_buckets=2**62 + 1, key=[98765, -132]),
    op("Fingerprint", floats(2, 3), "farmhash64"),
    op("Fingerprint", array(LONG), "farmhash64"),
    op("Fingerprint", array([["a", "b"], ["c", ""]]), "farmhash64"),
    op("EncodeBase64", array(WORDS), pad=True),
    op("DecodeBase64", op("EncodeBase64", array(WORDS))),
    op("DecodeBase64", "ab+/"),
    op("DecodeRaw", array([b"abcd", b"\0\1\2\3"]), out_type="int16", little_endian=False),
    op("DecodeRaw", array([b"abcdefgh"]), out_type="complex64", little_endian=False),
    op("DecodeRaw", array([b"", b""]), out_type="float32"),
    op("DecodeRaw", array([b"abc"]), out_type="int16"),
    op("DecodePaddedRaw", array([b"a", b"abcdef"]), 4, out_type="uint16"),
    op("DecodeCompressed", array([zlib.compress(b"abc")]), compression_type="ZLIB"),
    op("ParseTensor", op("SerializeTensor", floats(2, 3)), out_type="float32"),
    op("SerializeTensor", array(WORDS)),
    op("ParseTensor", op("SerializeTensor", ints(2)), out_type="float32"),
    csv(['1, 2.5,"a,""b"""', ",1e3,", '"3",4,NA'], na_value="NA"),
    csv(['x;1;2;y;"z;more'], field_delim=";", use_quote_delim=False, select_cols=[1, 2, 4]),
    csv(["1,,a"]),
    csv(["1,2"]),
    csv(['1,2,a"b']),
    op("UnicodeDecode", array(MALFORMED), input_encoding="UTF-8", errors="ignore"),
    op("UnicodeDecode", array(MALFORMED), input_encoding="UTF-8", errors="strict"),
    op(
        "UnicodeDecodeWithOffsets",
        array(MALFORMED),
        input_encoding="utf8",
        replace_control_characters=True,
    ),
    op("UnicodeEncode", array([97, 0x1F60A, -1]), array([0, 0, 3]), output_encoding="UTF-8"),
    op("UnicodeTranscode", array(MALFORMED), input_encoding="UTF-8", output_encoding="UTF-16-BE"),
    parse_examples(EXAMPLES),
    parse_examples(EXAMPLES[0]),
    parse_examples(NO_STRINGS),
    parse_examples([EXAMPLES[0] + EXAMPLES[2]]),
    parse_examples(EXAMPLES, defaults=[NO_FLOATS, np.int64(0)]),
    parse_examples(EXAMPLES, dense=("v", "d")),
    parse_examples([example(d=[1.0])]),
    parse_examples([b"\x0a\x05no"]),
    op(
        "ParseExample",
        *[array(EXAMPLES), NO_STRINGS, [const("s")], [const("d"), const("v")], EXAMPLE_DEFAULTS],
        **EXAMPLE_TYPES,
    ),
    op(
        "ParseSingleExample",
        EXAMPLES[0],
        EXAMPLE_DEFAULTS,
        num_sparse=1,
        sparse_keys=["s"],
        dense_keys=["d", "v"],
        **EXAMPLE_TYPES,
    ),
    parse_sequences(SEQUENCES),
    # Without a batch, TensorFlow leaves the outer splits of ragged features unset.
    op("IdentityN", [parse_sequences(SEQUENCES[0])[i] for i in (0, 2, 3, 6, 8, 9, 10, 11, 13)]),
    parse_sequences(SEQUENCES, may_be_missing=False),
    op(
        "ParseSequenceExample",
        *[array(SEQUENCES), NO_STRINGS, [7.0]],
        feature_list_dense_missing_assumed_empty=["ld"],
        context_sparse_keys=["s"],
        context_dense_keys=["d"],
        feature_list_sparse_keys=["ls"],
        feature_list_dense_keys=["ld"],
        Ncontext_dense=1,
        **SEQUENCE_TYPES,
        **SEQUENCE_COUNTS,
    ),
    op(
        "ParseSingleSequenceExample",
        *[SEQUENCES[0], NO_STRINGS, ["s"], ["d"], ["ls"], ["ld"], [7.0], "name"],
        **SEQUENCE_TYPES,
    ),
    op(
        "DecodeJSONExample",
        '{"features": {"feature": {"z": {"int64List": {"value": [1, "-300"]}}, "n": {},'
        '"a": {"float_list": {"value": [1.5]}}, "b": {"bytesList": {"value": ["YQ=="]}}}}}',
    ),
    op("DecodeJSONExample", "{]"),
]
