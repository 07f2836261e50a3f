"""Seeded changes to bytes, to JSON and to protobuf. `draw` is a `random.Random`."""

import copy
import json
import math
import struct

INTEGERS = (
    *(0, 1, -1, 2, -2, 3, 4, 5, 7, 64, 65, 129, 255, 1025, 2**16, 2**24, 2**28),
    *(2**31 - 1, 2**31, -(2**31), 2**32, 2**40, 2**55, 2**62, 2**63 - 1, -(2**63)),
)
REALS = (0.0, -0.0, 0.5, -1.5, 1e-40, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan)
TEXTS = ("", " ", "\0", "../x", "%s{0}", 'a"\\\n', "中", "x" * 300, "9" * 5000, "1e999", "nan")

_DEEP = "a place for deep nesting"


def mutated_bytes(draw, data):
    """A flip, a truncation, a gap, a splice, a run of one byte, or a number written over."""
    start, other = (draw.randrange(len(data) + 1) for _ in range(2))
    size = draw.choice((1, 2, 8, 100, 1000))
    number = struct.pack("<q", draw.choice(INTEGERS))[: draw.choice((2, 4, 8))]
    flipped = bytes(byte ^ 1 << draw.randrange(8) for byte in data[start : start + 1])
    new, dropped = draw.choice(
        [
            (flipped, 1),
            (b"", len(data)),
            (b"", size),
            (data[other : other + size], draw.choice((0, size))),
            (bytes([draw.choice(b"\0\xff\x80[\n ")]) * size, size),
            (number, len(number)),
        ]
    )
    return data[:start] + new + data[start + dropped :]


def places_in(tree):
    """The container and the key of every value under `tree`."""
    if not isinstance(tree, dict | list):
        return []
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    return [place for key in keys for place in ((tree, key), *places_in(tree[key]))]


def mutate_json(draw, tree, donor=None):
    """Change one value in place. Most keep their type, so that they pass the first checks."""
    if not (places := places_in(tree)):
        return
    container, key = draw.choice(places)
    for _ in range(3):  # Numbers are few, and matter most.
        if not isinstance(container[key], int | float):
            container, key = draw.choice(places)
    old, others = container[key], [owner[name] for owner, name in places_in(donor or tree)]
    kind = draw.random()
    if kind < 0.08:
        del container[key]
    elif kind < 0.14 and isinstance(container, list):
        container[key:key] = [copy.deepcopy(old) for _ in range(draw.choice((1, 1, 2, 70)))]
    elif kind < 0.3:
        swaps = None, True, 1.5, 10**30, 10**400, -1, "x", [], {}, [old], {"D": old}, _DEEP
        container[key] = copy.deepcopy(draw.choice((*swaps, draw.choice(others))))
    elif isinstance(old, bool):
        container[key] = not old
    elif isinstance(old, int):
        container[key] = draw.choice((old + 1, old - 1, *draw.choices(INTEGERS, k=3)))
    elif isinstance(old, float):
        container[key] = draw.choice(REALS)
    else:
        alike = [value for value in others if type(value) is type(old)] or others
        odd = (*TEXTS, "\ud800") if isinstance(old, str) and kind < 0.5 else ()
        container[key] = copy.deepcopy(draw.choice(odd or alike))


def as_json(draw, tree):
    depth = draw.choice((20, 400, 900, 100_000))
    return json.dumps(tree).replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()


def decode_protobuf(data, schema):
    """A list of [number, wire type, value]. `schema` has a schema for each field that is a message."""
    fields, at = [], 0

    def varint():
        nonlocal at
        value = shift = 0
        while True:
            byte, at = data[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while at < len(data):
        number, kind = divmod(varint(), 8)
        value = {1: 8, 5: 4}.get(kind) or varint()
        if kind:
            value, at = data[at : at + value], at + value
        is_message = kind == 2 and number in schema
        fields.append(
            [number, kind, decode_protobuf(value, schema[number]) if is_message else value]
        )
    return fields


def encode_protobuf(fields):
    parts = []
    for number, kind, value in fields:
        body = encode_protobuf(value) if isinstance(value, list) else value
        body = _varint(body) if isinstance(body, int) else body
        parts += _varint(8 * number + kind), _varint(len(body)) * (kind == 2), body
    return b"".join(parts)


def mutate_protobuf(draw, message, donor):
    if not (fields := _fields_in(message)):
        return
    owner, field = draw.choice(fields)
    others, kind = [other for _, other in _fields_in(donor)], draw.random()
    if kind < 0.08:
        owner.remove(field)
    elif kind < 0.16:
        owner += [copy.deepcopy(field) for _ in range(draw.choice((1, 2, 70)))]
    elif kind < 0.22:
        field[1:] = copy.deepcopy(draw.choice(others)[1:])
    elif kind < 0.26:
        field[draw.randrange(2)] = draw.randrange(8)
    elif kind < 0.28:
        for _ in range(2000):
            field[1:] = 2, encode_protobuf([field])
    elif isinstance(field[2], int):
        field[2] = draw.choice((field[2] + 1, field[2] - 1, *draw.choices(INTEGERS, k=3)))
    elif field[1] in (1, 5):
        field[2] = struct.pack("<d" if field[1] == 1 else "<f", draw.choice(REALS))
    elif kind < 0.4:
        field[2] = draw.choice(TEXTS).encode()
    else:
        alike = [other for other in others if other[:2] == field[:2]]
        field[2] = copy.deepcopy(draw.choice(alike or others)[2])


def _fields_in(message):
    nested = (field[2] for field in message if isinstance(field[2], list))
    return [(message, field) for field in message] + [p for m in nested for p in _fields_in(m)]


def _varint(value):
    value %= 2**64
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])
