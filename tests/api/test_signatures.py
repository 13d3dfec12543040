import pytest

import gpusess as tf
from gpusess import ShapeHint, TensorSignature

INFO = "input, a/x:0, TF_INT64, [1, 3]\noutput, y:1, TF_FLOAT, []\n"
FROM_INFO = [
    TensorSignature("input", "a/x", [1, 3], tf.int64),
    TensorSignature("output", "y:1", [], tf.float32),
]
PROTOTXT = (
    'input {\n name: "x:0"\n dim { axis: 2 size: 7 } dim { size: 1 }\n}\noutput { name: "y:0" }\n'
)
FROM_PROTOTXT = [TensorSignature("input", "x", {0: 1, 2: 7}), TensorSignature("output", "y")]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "signature").write_bytes(text.encode(encoding))
    return tf.read_signatures(tmp_path / "signature")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("text", "expected"), [(INFO, FROM_INFO), (PROTOTXT, FROM_PROTOTXT)])
def test_untidy_files_read_the_same(tmp_path, text, expected, encoding):
    untidy = "# A comment, {with} [marks]\n \t\n" + text.replace(", ", " \t,  ")
    assert read(tmp_path, text, encoding) == expected
    assert read(tmp_path, untidy.replace("\n", " # more\r\n  "), encoding) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INFO + "\ninput, z:0, TF_FLOAT", "line 4: expected a line"),
        (INFO + "inptu, z:0, TF_FLOAT, []", "line 3: expected 'input' or 'output'"),
        (INFO + "input, z, TF_FLOAT, []", "line 3: .*index"),
        (INFO + "input, _z:0, TF_FLOAT, []", "line 3: .*not the name"),
        (INFO + "input, z:0, TF_REAL, []", "line 3: expected a dtype"),
        (INFO + "input, z:0, TF_FLOAT, [-1]", "line 3: dimensions"),
        (INFO + "input, z:0, TF_FLOAT, [1,]", "line 3: dimensions"),
        (INFO + INFO, "line 3: .*twice"),
        (PROTOTXT + 'output { name: "x:0" }', "line 6: .*twice"),
        (PROTOTXT + "output { }", "line 6: .*name"),
        (PROTOTXT + 'middle { name: "z:0" }', "line 6: .*middle"),
        (PROTOTXT + 'output { name: "z:0"', "line 6"),
        (PROTOTXT + 'input { name: "z:0" dim { size: 1 } dim { size: 2 } }', "line 6: axis 0"),
        ('input { name: "x:0" }', "no output"),
        ("# Nothing\n", "no tensor"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"signature.*{message}"):
        read(tmp_path, text)


def test_writing_both_forms(tmp_path):
    every_dtype = [
        TensorSignature("input", name, [2], dtype)
        for name in tf.dtypes.__all__
        if isinstance(dtype := getattr(tf, name), tf.DType)
    ]
    for name, signatures in (("a.info", every_dtype), ("b.info", FROM_INFO), ("c", FROM_PROTOTXT)):
        tf.write_signatures(tmp_path / name, signatures)
        assert tf.read_signatures(tmp_path / name) == signatures
    assert (tmp_path / "b.info").read_text() == INFO
    with pytest.raises(ValueError, match="whole shape"):
        tf.write_signatures(tmp_path / "d.info", FROM_PROTOTXT)


def test_a_hint_fills_unknown_axes_and_contradicts_nothing():
    hint = ShapeHint().add(2, 7).add(0, 1)
    assert list(hint.items()) == [(0, 1), (2, 7)]
    assert hint.apply([None, None, 7, 3]) == [1, None, 7, 3]
    for shape in ([None, None, 8], [None, None]):
        with pytest.raises(ValueError, match="contradicts"):
            hint.apply(shape)
    with pytest.raises(ValueError, match="twice"):
        hint.add(0, 1)


def test_a_signature_is_resolved_against_the_graph():
    signature = FROM_INFO[0]
    assert signature.resolve(tf.int64, tf.TensorShape(None)).shape == [1, 3]
    for dtype, shape in ((tf.int32, [1, 3]), (tf.int64, [None])):
        with pytest.raises(ValueError, match="a/x:0"):
            signature.resolve(dtype, tf.TensorShape(shape))
