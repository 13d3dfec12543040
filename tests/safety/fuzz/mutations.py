"""Ways to damage bytes, and messages so that they still parse."""

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

_NUMBERS = [0, 1, 2, 3, 7, 20, 21, 101, 255, -1, -2, -7, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
_TEXTS = ["", ":", "^", "x:-1", "x:99", "a:b:c", "\0", "\x1b[2J", "é", "Const", "Merge", "Enter"]


def damage_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 8])):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        length = random.randint(1, 40)
        kind = random.choice(["flip", "flip", "flip", "set", "cut", "drop", "repeat"])
        if kind == "flip" and at < len(data):
            data[at] ^= 1 << random.randrange(8)
        elif kind == "set":
            data[at : at + 4] = random.choice([b"\0", b"\xff", b"\x7f", b"9"]) * 4
        elif kind == "cut":
            del data[at:]
        elif kind == "drop":
            del data[at : at + length]
        else:
            data[at:at] = data[other : other + length]
    return bytes(data)


def damage_message(random, message):
    """Change or remove a few fields, anywhere in the message."""
    for _ in range(random.choice([1, 1, 2, 3])):
        places = list(_places(message))
        if not places:
            return
        holder, field = random.choice(places)
        value = getattr(holder, field.name)
        texts = _TEXTS + [x.name for x, f in places if f.name == "name" and f.type == f.TYPE_STRING]
        if isinstance(value, Message) or random.random() < 0.15:
            holder.ClearField(field.name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            del value[random.choice(sorted(value))]
        elif field.message_type:
            _drop_or_repeat(random, value)
        elif isinstance(value, str | bytes | int | float):
            setattr(holder, field.name, _other(random, field, value, texts))
        elif random.random() < 0.3:
            _drop_or_repeat(random, value)
        else:
            at = random.randrange(len(value))
            value[at] = _other(random, field, value[at], texts)


def _places(message):
    for field, value in message.ListFields():
        if field.name in ("stripped_op_list", "object_graph_def"):  # Nothing reads these.
            continue
        yield message, field
        if isinstance(value, Message):
            children = [value]
        elif field.message_type and field.message_type.GetOptions().map_entry:
            children = [value[key] for key in sorted(value)]
        else:
            children = value if field.message_type else []
        for child in children:
            if isinstance(child, Message):
                yield from _places(child)


def _drop_or_repeat(random, items):
    at = random.randrange(len(items))
    if random.random() < 0.5:
        del items[at]
    else:
        items.append(items[at])


def _other(random, field, value, texts):
    if field.type == Field.TYPE_STRING:
        return random.choice(_TEXTS if random.random() < 0.5 else texts)
    if field.type == Field.TYPE_BYTES:
        return damage_bytes(random, value)
    if field.type == Field.TYPE_BOOL:
        return not value
    if field.type == Field.TYPE_ENUM:
        return random.choice([*field.enum_type.values_by_number, 77])
    if isinstance(value, float):
        return random.choice([0.0, -1.0, 1e38, float("nan"), float("inf")])
    bits = 63 if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64) else 31
    is_unsigned = field.cpp_type in (Field.CPPTYPE_UINT32, Field.CPPTYPE_UINT64)
    lowest = 0 if is_unsigned or field.type == Field.TYPE_FIXED32 else -(2**bits)
    return random.choice([n for n in _NUMBERS if lowest <= n < 2**bits])
