"""Reads at computed indices as copies and vector gathers, and shifts and masks in vectors."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops._tvm import te

NPUS = ("ascend+sim", "mlu+sim")
WIDE = pytest.mark.wide
RANDOM = np.random.default_rng(0)


def anything(dtype, *shape):
    """Any bits at all, signalling NaNs too."""
    size = int(np.prod(shape)) * dtypes.itemsize(dtype)
    return RANDOM.integers(0, 256, size, np.uint8).view(dtypes.NUMPY[dtype]).reshape(shape)


def assert_runs_in_vectors(operator, *inputs, target):
    executable = operator.compile(*inputs, target=target)
    expected = operator.definition.reference(*inputs)
    for number, (found, wanted) in enumerate(zip(executable(*inputs), expected, strict=True)):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(
            *(np.ascontiguousarray(x).view(np.uint8) for x in (found, wanted)), str(number)
        )
    assert "for each element" not in executable.explain()
    return executable


def rows_reference(table, ids):
    twice = np.arange(2 * table.shape[1]) % table.shape[1]
    return table[ids], table[ids[np.arange(2 * len(ids)) // 3]], table[ids][:, twice]


@co.operator(reference=rows_reference, integers=["ids"])
def rows(table, ids):
    count, width = ids.shape[0], table.shape[1]
    return (
        te.compute([count, width], lambda t, j: table[ids[t], j]),
        te.compute([2 * count, width], lambda t, j: table[ids[t // 3], j]),
        te.compute([count, 2 * width], lambda t, j: table[ids[t], j % width]),
    )


@pytest.mark.parametrize(
    ("target", "dtype", "width", "index"),
    [
        ("ascend+sim", "float16", 77, "int64"),
        pytest.param("mlu+sim", "float16", 77, "int32", marks=WIDE),
        pytest.param("ascend+sim", "float64", 64, "uint8", marks=WIDE),
        pytest.param("mlu+sim", "int8", 96, "int64", marks=WIDE),
    ],
)
def test_rows_are_copied_bit_for_bit(target, dtype, width, index):
    table, ids = anything(dtype, 200, width), RANDOM.integers(0, 200, 701).astype(index)
    assert_runs_in_vectors(rows, table, ids, target=target)


def runs_reference(text, starts):
    at = starts[:, None].astype(np.int64) + np.arange(100)
    inside = text[np.clip(at, 0, len(text) - 1)]
    is_text = (at >= 0) & (at < len(text))
    return inside, np.where(is_text, inside, np.float32(-1))


@co.operator(reference=runs_reference, integers=["starts"], runtime_extents={"starts": ["n"]})
def runs(text, starts):
    def guarded(t, j):
        at = starts[t].astype("int64") + j
        return te.if_then_else(te.all(at >= 0, at < text.shape[0]), text[at], -1.0)

    def clamped(t, j):
        return text[te.max(te.min(starts[t].astype("int64") + j, text.shape[0] - 1), 0)]

    return tuple(te.compute([starts.shape[0], 100], element) for element in (clamped, guarded))


@WIDE
@pytest.mark.parametrize("target", NPUS)
def test_a_run_that_meets_the_end_of_its_array(target):
    text = np.arange(50_000, dtype=np.float32)
    starts = np.array(
        [0, -1, -99, -100, 49_900, 49_901, 50_000, 2**31 - 1, -(2**31), 777], np.int32
    )
    executable = runs.compile(text, starts, target=target)
    for found, wanted in zip(executable(text, starts), runs_reference(text, starts), strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert "reading text" not in executable.explain()


def elements_reference(x, at):
    c = np.arange(x.shape[1])
    return np.take_along_axis(x, at, 1), x[:, c * 2 // 3], x[:, np.abs(c - 7)], x[:, c ^ 1]


@co.operator(reference=elements_reference, integers=["at"])
def elements(x, at):
    return (
        te.compute(at.shape, lambda r, c: x[r, at[r, c]]),
        te.compute(x.shape, lambda r, c: x[r, c * 2 // 3]),
        te.compute(x.shape, lambda r, c: x[r, te.max(c - 7, 7 - c)]),
        te.compute(x.shape, lambda r, c: x[r, c // 2 * 2 + 1 - c % 2]),
    )


@WIDE
@pytest.mark.parametrize(
    ("target", "dtype", "shape"),
    [
        ("ascend+sim", "float32", (45, 150)),
        ("ascend+sim", "uint8", (3, 5002)),
        ("mlu+sim", "uint16", (45, 150)),
        ("mlu+sim", "float32", (3, 5002)),
    ],
)
def test_elements_are_gathered_on_chip(target, dtype, shape):
    at = RANDOM.integers(0, shape[1], (shape[0], 333))
    assert_runs_in_vectors(elements, anything(dtype, *shape), at, target=target)


def bits_reference(words, counts):
    nibbles = np.stack([words.view(np.uint8) & 15, words.view(np.uint8) >> 4], -1)
    bits, other = 8 * words.itemsize, words[::-1]
    is_inside = (counts >= 0) & (counts < bits)
    by = np.where(is_inside, counts, 0).astype(words.dtype)
    return (
        nibbles.reshape(len(words), -1).astype(np.float32),
        np.where(is_inside, words >> by, words >> (bits - 1) >> 1),
        np.where(is_inside, words << by, 0).astype(words.dtype),
        (words & other) ^ (words | 0x55) ^ (other & 0x3C),
    )


@co.operator(reference=bits_reference, integers=["words", "counts"])
def bits(words, counts):
    each, last = 2 * dtypes.itemsize(str(words.dtype)), words.shape[0] - 1

    def nibble(n, k):
        return ((words[n, k // each] >> (k % each * 4)) & 15).astype("float32")

    def mixed(n, k):
        a, b = words[n, k], words[last - n, k]
        return (a & b) ^ (a | 0x55) ^ (b & 0x3C)

    return (
        te.compute([words.shape[0], words.shape[1] * each], nibble),
        te.compute(words.shape, lambda *i: words[i] >> counts[i]),
        te.compute(words.shape, lambda *i: words[i] << counts[i]),
        te.compute(words.shape, mixed),
    )


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("mlu+sim", "int32"),
        pytest.param("ascend+sim", "int32", marks=WIDE),
        pytest.param("ascend+sim", "uint8", marks=WIDE),
        pytest.param("ascend+sim", "uint32", marks=WIDE),
        pytest.param("mlu+sim", "int16", marks=pytest.mark.slow),
    ],
)
def test_shifts_and_masks(target, dtype):
    counts = RANDOM.integers(-3, 40, (21, 333)).astype(dtype)
    assert_runs_in_vectors(bits, anything(dtype, 21, 333), counts, target=target)


@WIDE
@pytest.mark.parametrize("target", NPUS)
def test_packed_weights_are_unpacked_on_their_way_to_the_matrix_unit(target):
    x = RANDOM.integers(-3, 4, (5, 384)).astype(np.float32)
    given = x, anything("uint8", 70, 192), RANDOM.integers(1, 4, (70, 6)).astype(np.float32)
    executable = co.quantized_matmul.compile(*given, bits=4, target=target)
    np.testing.assert_array_equal(
        executable(*given)[0], co.quantized_matmul.definition.reference(*given, bits=4)
    )
    text = executable.explain()
    assert (
        "the matrix unit is used" in text and "scalar unit" not in text and "of its own" not in text
    )


@WIDE
@pytest.mark.parametrize("target", NPUS)
def test_a_few_indices_are_checked_in_the_same_launch(target):
    table, ids = anything("int32", 90, 64), RANDOM.integers(0, 90, 200)
    executable, out = co.gather.compile(table, ids, target=target), np.full((200, 64), 7, np.int32)
    assert len(executable.kernels[0].binary.module.launches) == 1
    np.testing.assert_array_equal(executable(table, ids)[0], table[ids])
    ids[[150, 199]] = 90, -1
    with pytest.raises(co.ArgumentError, match="row 150 of index is 90"):
        executable.run([table, ids], out=[out])
    assert (out == 7).all()


@WIDE
@pytest.mark.parametrize("target", NPUS)
def test_open_extents_keep_the_check_in_vectors(target):
    specs = co.Spec(("v", "d"), "int32"), co.Spec(("b", "s"), "int64")
    executable = co.lookup_table.compile(*specs, target=target)
    assert "scalar unit" not in executable.explain()
    table, ids = anything("int32", 90, 300), RANDOM.integers(0, 90, (5, 301))
    np.testing.assert_array_equal(executable(table, ids)[0], table[ids])
    for bad in (90, 2**32 + 1, -(2**63)):
        ids[3, 299] = bad
        with pytest.raises(co.ArgumentError, match=rf"ids\[3, 299\] is {bad}"):
            executable(table, ids)
