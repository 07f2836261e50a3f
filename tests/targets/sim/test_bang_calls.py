"""Every vector call that a chip lists, for every dtype, against NumPy.

One kernel for each chip makes all the calls, and saves the result buffer after each.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from compiler_ops.targets.mlu.chips import CHIPS, MLU370, NUMBERS
from compiler_ops.targets.sim import Kernel

COUNT, PERIOD, ROW_BYTES = 192, 24, 800
UNTOUCHED = 0x5A
C_TYPES = {"float32": "float", "float16": "half"} | {d: f"{d}_t" for d in NUMBERS[2:]}


def dtype_of(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def is_float(array):
    return array.dtype.kind not in "iu"


@functools.cache
def operands(name):
    """a and b with every pair of special values; c with no zero; d finite and small."""
    dtype, random = dtype_of(name), np.random.default_rng(NUMBERS.index(name))
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        a, b = random.integers(low, high, (2, COUNT), endpoint=True)
        special = np.array([low, high, 0, 1, -1 if low else 2, 3, 65519, 65520]).clip(low, high)
        edges = np.array([2049, 2051, -2049, 2**24 + 1, 2**24 + 3, -(2**24) - 1]).clip(low, high)
    else:
        a, b = random.normal(0, 8, (2, COUNT))
        special = np.array([np.nan, np.inf, -np.inf, 0, 1, -2.5, 2.5, 0.5])
        ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1.5, 65520, 65519, 3.4e38, 1e-9, 3e9]
        edges = np.array([*ties, *np.negative(ties), -np.nan])
    a[:64], b[:64] = np.repeat(special, 8), np.tile(special, 8)
    a[64 : 64 + len(edges)] = edges
    b[100:110] = a[100:110]
    c, d = random.integers(1, 100, COUNT), random.integers(0, 8, COUNT)
    with np.errstate(over="ignore"):
        return tuple(x.astype(dtype) for x in (a, b, c, d))


def ordered_ne(a, b):
    return (a < b) | (a > b)


def divide(a, b):
    return a / b if is_float(a) else np.trunc(a / b)


def bitwise(function):
    return lambda a, b: function(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")).view(a.dtype)


COMPARISONS = {
    "eq": np.equal,
    "ne": ordered_ne,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    **COMPARISONS,
    **{
        name + "u": lambda a, b, compare=compare: compare(a, b) | np.isnan(a) | np.isnan(b)
        for name, compare in COMPARISONS.items()
    },
    "maxequal": lambda a, b: np.where(np.isnan(b), a, np.maximum(a, b)),
    "minequal": lambda a, b: np.where(np.isnan(b), a, np.minimum(a, b)),
    "maximum": np.fmax,
    "minimum": np.fmin,
    "nan_maximum": np.maximum,
    "nan_minimum": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "band": bitwise(np.bitwise_and),
    "bor": bitwise(np.bitwise_or),
    "bxor": bitwise(np.bitwise_xor),
}
UNARY = {
    "abs": np.abs,
    "relu": lambda a: np.maximum(a, a.dtype.type(0)),
    "square": np.square,
    "not": np.logical_not,
    "bnot": np.invert,
    "floor": np.floor,
    "nearbyint": np.rint,
    "round": lambda a: np.trunc(a.astype(float) + np.copysign(0.5, a)),
}
TRANSCENDENTAL = {
    "recip": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "pow2": np.exp2,
    "log": np.log2,
    "log2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
}
TURNS = {
    "transpose": np.transpose,
    "mirror": np.fliplr,
    "rotate90": lambda a: np.rot90(a, -1),
    "rotate180": lambda a: np.rot90(a, 2),
    "rotate270": np.rot90,
}
FUSED = {"M": np.multiply, "A": np.add, "S": np.subtract}


def neighbours(exact, dtype):
    """The values of `dtype` just below and above, and whether the lower is the even one."""
    if dtype.kind in "iu":
        return np.floor(exact), np.ceil(exact), np.floor(exact) % 2 == 0
    info = ml_dtypes.finfo(dtype)
    unit = 2.0 ** (np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    return np.floor(exact / unit) * unit, np.ceil(exact / unit) * unit, exact // unit % 2 == 0


def converted(source, dtype, mode, scale, is_370):
    exact = source.astype(float) * scale
    below, above, below_is_even = neighbours(exact, dtype)
    tie_goes_up = {"rn": ~below_is_even, "rd": exact > 0, "rm": True}
    directed = {"dn": False, "up": True, "tz": exact < 0, "oz": exact > 0}
    if mode in directed:
        goes_up = directed[mode]
    else:
        past_half = (exact - below) - (above - exact)
        goes_up = np.where(past_half == 0, tie_goes_up[mode], past_half > 0)
    result = np.where(goes_up, above, below)
    if dtype.kind in "iu":
        result = np.where(np.isnan(exact), np.copysign(np.inf, exact) if is_370 else 0, result)
        return result.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    saturates = is_370 and (dtype.name == "bfloat16" or not is_float(source) or mode == "rm")
    stays_finite = saturates | (directed[mode] != (exact > 0) if mode in directed else False)
    largest = float(ml_dtypes.finfo(dtype).max)
    result = np.where(stays_finite & np.isfinite(exact), result.clip(-largest, largest), result)
    return np.where(np.isfinite(exact), result, exact).astype(dtype)


class Case(NamedTuple):
    """`code` writes r from a, b, c and d; r must then start with `expected()`, and hold no more."""

    code: str
    expected: Callable[[], np.ndarray]
    last_places: int = 0


def conversion_case(call, source, result, is_370):
    mode = call[-2:] if call[-3] == "_" else "tz"
    spelled = re.match(r"__bang_(\w+?(?:16|32|8)?)2([a-z]\w*?)(_..)?$", call).groups()[:2]
    source_is_fixed, result_is_fixed = ("int" in name for name in spelled)
    positions = ", 2" * result_is_fixed + ", 1" * source_is_fixed
    scale = 2.0**source_is_fixed / 4**result_is_fixed
    return Case(
        f"{call}(({C_TYPES[result]} *)r, a, {COUNT}{positions})",
        lambda: converted(operands(source)[0], dtype_of(result), mode, scale, is_370),
    )


def elementwise_cases(call, a, b, c) -> Iterator[Case]:
    name = call.removeprefix("__bang_")
    stem = re.sub(r"^cycle_|_scalar$", "", name)
    stem = {"maxeq": "maxequal", "mineq": "minequal"}.get(stem, stem)

    def case(arguments, function, *inputs, last_places=0):
        def expected():
            return function(*inputs).astype(a.dtype)

        return Case(f"{call}({arguments})", expected, last_places)

    if stem in BINARY and name.startswith("cycle_"):
        yield case(f"r, a, b, {COUNT}, {PERIOD}", BINARY[stem], a, np.resize(b[:PERIOD], COUNT))
    elif stem in BINARY and name.endswith("_scalar"):
        for i in (0, 6):
            yield case(f"r, a, b[{i}], {COUNT}", BINARY[stem], a, b[i : i + 1])
    elif name in BINARY:
        yield case(f"r, a, b, {COUNT}", BINARY[name], a, b)
    elif name in ("div", "rem"):
        function = divide if name == "div" else np.fmod
        yield case(
            f"r, a, {'b' if is_float(a) else 'c'}, {COUNT}", function, a, b if is_float(a) else c
        )
        yield case(f"r, a, c[0], {COUNT}", function, a, c[:1])
    elif name in UNARY:
        yield case(f"r, a, {COUNT}", UNARY[name], a)
    elif name in TRANSCENDENTAL:
        yield case(f"r, a, {COUNT}", lambda: TRANSCENDENTAL[name](a.astype(float)), last_places=1)
    elif name in ("sll", "sra", "srl"):
        shift = np.left_shift if name == "sll" else np.right_shift
        yield case(f"r, a, 5, {COUNT}", shift, a, 5)
    elif name == "fusion":
        cycle_b, cycle_c = (np.resize(x[:PERIOD], COUNT) for x in (b, c))
        forms = [
            (f"b[6], c[0], {COUNT}", b[6:7], c[:1]),
            (f"b, c[0], {COUNT}, {PERIOD}", cycle_b, c[:1]),
            (f"b[6], c, {COUNT}, {PERIOD}", b[6:7], cycle_c),
            (f"b, c, {COUNT}, {COUNT}", b, c),
        ]
        for i, (one, two) in enumerate(["MA", "MS", "AM", "SM", "AA", "AS", "SS", "SA"]):
            rest, *inputs = forms[i % 4]
            yield case(
                f"FUSION_F{one}{two}, r, a, {rest}",
                lambda y, z, one=one, two=two: FUSED[two](FUSED[one](a, y), z),
                *inputs,
            )


def extreme(values, index):
    return np.frombuffer(values[index].tobytes() + np.uint64(index).tobytes(), np.uint8)


def windows_of(values):
    """[6, 8, 4] under a window of 2 by 3, with strides of 2 across and 1 down."""
    windows = np.lib.stride_tricks.sliding_window_view(values.reshape(6, 8, 4), (2, 3), (0, 1))
    return windows[:, ::2]


def pooled(values, reduce):
    return reduce(windows_of(values).astype(float), axis=(3, 4)).astype(values.dtype)


def bit_case(call, a, b, c):
    name = call.removeprefix("__bang_").removesuffix("_bitindex")
    bits = np.unpackbits(c.view(np.uint8), bitorder="little").astype(bool)
    if name == "filter":
        code = f"unsigned n = {call}(r, a, c, 150); r[n] = c[0]"
        return Case(code, lambda: np.append(a[:150][bits[:150]], c[:1]))
    if name == "count":
        return Case(f"*(unsigned *)r = {call}(c, {COUNT})", lambda: np.uint32([bits.sum()]))
    if name == "maskmove":
        return Case(f"{call}(r, a, c, {COUNT})", lambda: np.where(bits[:COUNT], a, UNTOUCHED))
    return Case(
        f"{call}(r, a, b, {COUNT})", lambda: np.packbits(BINARY[name](a, b), bitorder="little")
    )


def whole_vector_cases(call, a, b, c, d, is_370) -> Iterator[Case]:
    name, untouched = call.removeprefix("__bang_"), np.full(ROW_BYTES, UNTOUCHED, np.uint8)
    if name in TURNS:
        yield Case(f"{call}(r, a, 7, 27)", lambda: TURNS[name](a[:189].reshape(7, 27)))
    elif name in ("write_value", "__memset_nram"):
        yield Case(f"{call}(r, 7, c[0])", lambda: np.full(7, c[0]))
    elif name == "write_zero":
        yield Case(f"{call}(r, 7)", lambda: np.zeros(7, a.dtype))
    elif name == "move":
        yield Case(
            f"{call}(r, a, 50); {call}((char *)r + 1, r, 50)", lambda: a.view("u1")[[0, *range(50)]]
        )
        spread = untouched[:390].reshape(3, 130).copy()
        spread[:, :128] = a.view("u1")[np.c_[[0, 7, 14]] + np.arange(128)]
        yield Case(f"{call}(r, a, 128, 130, 7, 2)", lambda: spread)
    elif name.startswith("lut"):
        index = "c" if name != "lut" else f"(u{C_TYPES[a.dtype.name]} *)c"
        kept = untouched.view(a.dtype)[0]
        yield Case(f"{call}(r, {index}, a, {COUNT}, 64)", lambda: np.where(c < 64, a[c], kept))
    elif name == "sum":
        yield Case(
            f"r[0] = {call}(d, 70)", lambda: np.array([d[:70].astype(int).sum()]).astype(d.dtype)
        )
    elif name == "reduce_sum":
        block, sums = 128 // d.itemsize, untouched.view(d.dtype)[:COUNT].copy()
        sums[::block] = d.astype(int).reshape(-1, block).sum(axis=1)
        yield Case(f"{call}(r, d, {COUNT})", lambda: sums)
    elif name.endswith(("argmax", "argmin")):
        plain, skipping = (np.argmax, np.nanargmax) if "max" in name else (np.argmin, np.nanargmin)
        yield Case(f"{call}(r, d, {COUNT})", lambda: extreme(d, plain(d.astype(float))))
        for start, nan_wins in ((1, "nan" in name), (0, "nan" in name or is_370)):
            index = (plain if nan_wins else skipping)(b[start:].astype(float))
            code = f"{call}(r, b + {start}, {COUNT - start})"
            yield Case(code, functools.partial(extreme, b[start:], index))
    elif name.endswith(("pool_index", "pool_value_index")):
        reduce, find = (np.max, np.argmax) if "max" in name else (np.min, np.argmin)
        unsigned = np.dtype(f"u{d.itemsize}")
        places = find(windows_of(d).reshape(5, 3, 4, 6).astype(float), axis=3).astype(unsigned)
        if "value" in name:
            both = np.append(pooled(d, reduce).view(unsigned), places)
            yield Case(f"{call}(r, d, 4, 6, 8, 2, 3, 2, 1, 60 * sizeof(T))", lambda: both)
        else:
            yield Case(f"{call}(({unsigned.name}_t *)r, d, 4, 6, 8, 2, 3, 2, 1)", lambda: places)
    elif name == "pad":
        image, sides = a[:24].reshape(3, 4, 2), ((1, 2), (3, 0), (0, 0))
        yield Case(f"{call}(r, a, 2, 3, 4, 1, 2, 3, 0)", lambda: np.pad(image, sides))
        if not is_370:
            code = f"{call}(r, a, 2, 3, 4, 1, 2, 3, 0, c[0])"
            yield Case(code, lambda: np.pad(image, sides, constant_values=c[0]))
    elif name.endswith("_bitindex") or name == "maskmove":
        yield bit_case(call, a, b, c)
    elif name.endswith("pool"):
        reduce = {"sumpool": np.sum, "maxpool": np.max, "minpool": np.min}[name]
        yield Case(f"{call}(r, d, 4, 6, 8, 2, 3, 2, 1)", lambda: pooled(d, reduce))
    elif name == "filter":
        code = f"unsigned n = {call}(r, a, d, {COUNT}); r[n] = c[0]"
        yield Case(code, lambda: np.append(a[d != 0], c[:1]))
    elif name in ("count", "findfirst1", "findlast1"):
        start = int(np.argmin(d))
        found = np.flatnonzero(d[start:])
        answer = {"count": len(found), "findfirst1": found[0], "findlast1": found[-1]}[name]
        code = f"*(unsigned *)r = {call}(d + {start}, {COUNT - start})"
        yield Case(code, lambda: np.array([answer], np.uint32))


@functools.cache
def cases_of(chip, call):
    is_370, cases = chip is MLU370, []
    for dtype in chip.instructions[call].rates:
        source, _, result = dtype.partition(">")
        if result:
            found = [conversion_case(call, source, result, is_370)]
        else:
            inputs = operands(source)
            found = [
                *elementwise_cases(call, *inputs[:3]),
                *whole_vector_cases(call, *inputs, is_370),
            ]
        cases += [(source, case) for case in found]
    return cases


def vector_calls(chip):
    """Copies, atomics, activations, the matrix unit and the library have tests of their own."""
    others = re.compile("_active_|conv|matmul|expand_channel|reshape_filter|__cn_|__vv")
    return [
        call
        for call, instruction in chip.instructions.items()
        if (instruction.pipe == "compute" and not others.search(call)) or call == "__memset_nram"
    ]


@functools.cache
def results_of(chip):
    """The bytes of r after each case."""
    cases = [
        (call, number, *entry)
        for call in vector_calls(chip)
        for number, entry in enumerate(cases_of(chip, call))
    ]
    cases.sort(key=lambda case: NUMBERS.index(case[2]))
    lines = [
        f"__nram__ char result[{ROW_BYTES}], inputs[{len(NUMBERS)}][4][{ROW_BYTES}];",
        "void save(char *&out) {",
        f"  __memcpy(out, result, {ROW_BYTES}, NRAM2GDRAM);",
        f"  __bang_write_value(result, {ROW_BYTES}, char({UNTOUCHED}));",
        f"  out += {ROW_BYTES};",
        "}",
        "void all_calls(char *out, const char *given) {",
        "  __memcpy(inputs, given, sizeof inputs, GDRAM2NRAM);",
        f"  __bang_write_value(result, {ROW_BYTES}, char({UNTOUCHED}));",
    ]
    given = np.zeros((len(NUMBERS), 4, ROW_BYTES), np.uint8)
    for i, dtype in enumerate(NUMBERS):
        given[i, :, : operands(dtype)[0].nbytes] = np.stack(operands(dtype)).view(np.uint8)
        pointers = ", ".join(f"*{x} = (T *)inputs[{i}][{j}]" for j, x in enumerate("abcd"))
        lines.append(f"[&] {{ using T = {C_TYPES[dtype]}; T *r = (T *)result, {pointers};")
        lines += [f"{{ {case.code}; }} save(out);" for _, _, name, case in cases if name == dtype]
        lines.append("}();")
    out = np.zeros((len(cases), ROW_BYTES), np.uint8)
    Kernel("\n".join([*lines, "}"]), entry="all_calls", chip=chip).run([out, given])
    return {case[:2]: row for case, row in zip(cases, out, strict=True)}


@pytest.mark.parametrize(
    ("chip", "call"),
    [pytest.param(c, call, id=f"{c.name}-{call}") for c in CHIPS for call in vector_calls(c)],
)
@np.errstate(all="ignore")
def test_a_call_computes_what_numpy_does_and_writes_nothing_else(chip, call):
    cases = cases_of(chip, call)
    assert len({dtype for dtype, _ in cases}) == len(chip.instructions[call].rates)
    for number, (dtype, case) in enumerate(cases):
        expected, row = case.expected().ravel(), results_of(chip)[call, number]
        found, label = row[: expected.nbytes].view(expected.dtype), f"{dtype}: {case.code}"
        assert (row[expected.nbytes :] == UNTOUCHED).all(), label
        info = ml_dtypes.finfo(expected.dtype) if case.last_places else None
        np.testing.assert_allclose(
            found.astype(float),
            expected.astype(float),
            rtol=case.last_places * float(info.eps) if info else 0,
            err_msg=label,
        )
