"""The immutable sequence under TensorLists, against Python's lists."""

from hypothesis import given
from hypothesis import strategies as st

from gpusess import primitives as p
from gpusess.ops.containers.items import Items

_steps = st.tuples(st.integers(0, 3), st.sampled_from(["set", "resize"]), st.integers(0, 5))


def contents(items):
    found = map(items.get, range(items.length))
    return [None if item is None else int(item.array) for item in found]


@given(st.lists(_steps, max_size=40))
def test_no_change_shows_in_an_earlier_version(steps):
    versions = [(Items.unstacked(p.constant([-1, -2, -3])), [-1, -2, -3])]
    for number, (age, verb, index) in enumerate(steps):
        items, model = versions[max(len(versions) - 1 - age, 0)]
        if verb == "resize":
            versions.append((items.resized(index), (model + [None] * index)[:index]))
        else:
            model = model + [None] * (index + 1 - len(model))
            model[index] = number
            versions.append((items.updated({index: p.constant(number)}), model))
    for items, model in versions:
        assert contents(items) == contents(items.map(lambda item: item)) == model


def test_pushes_copy_nothing():
    first = items = Items(0)
    for index in range(1000):
        items = items.updated({index: p.constant(index)})
    assert items.history is first.history


def test_items_that_are_written_over_are_let_go():
    items = Items(1)
    for number in range(1000):
        items = items.updated({0: p.constant(number)})
    assert items.history.count < 20
