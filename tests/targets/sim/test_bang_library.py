"""Vector registers, inline assembly, the math library and scalar conversions, against NumPy."""

import functools
import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from compiler_ops.targets.sim import Kernel, Program

KERNELS = Path(__file__).with_name("kernels")
X, Y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 64)).astype(np.float32)
LANES = np.arange(64)
SAME_NAMES = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt abs floor ceil"
UNARY = {
    **{name: getattr(np, name) for name in SAME_NAMES.split()},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "trunc": np.trunc},
    **{"rsqrt": lambda x: x**-0.5, "erf": np.vectorize(math.erf)},
}
BINARY = {"hypot": np.hypot, "pow": np.power, "atan2": np.arctan2, "div": np.divide}


def placed(places, values):
    row = np.zeros(64, np.float32)
    row[places] = values
    return row


def exact_rows():
    ramp, words = np.float32(2 + LANES / 2), (0x7000000 + 0x1234567 * LANES).astype(np.uint64)
    words, factor = words % 2**32, np.uint64(0xD2511F53)
    return {
        "float registers": (X * ramp + 3 - ramp) * (LANES < 60),
        "integer registers": (words * factor >> 32 ^ (words ^ factor | 9) ^ 5) & 0xFFFFF,
        "index.vvr": 0.5 + 2 * LANES,
        "fuse on floats": X * 2.5 - Y + 1,
        "fuse on bits": (X.view(np.int32) & -65536).view(np.float32),
        "gather, div and findlast1": np.append(8, X[LANES[1:] * 7 % 64] / 4),
        "__scatter": placed([10, 11, 7, 8, 1, 2], X[[0, 1, 4, 5, 12, 13]]),
        "__bang_gather_async": placed([0, 1, 3, 4, 9, 10], X[[10, 11, 7, 8, 1, 2]]),
        "__extension": placed(range(6), np.repeat(X[:4], range(4))),
        "strided atomics": placed((np.c_[[0, 10, 20]] + [0, 1, 3, 4]).ravel(), X[:12]),
        "casts through integers": np.trunc(X * -9),
        "casts through half": X.astype(np.float16),
    }


@functools.cache
def rows():
    names = [*(f"UNARY({name})" for name in UNARY), *(f"BINARY({name})" for name in BINARY)]
    source = f"#define FUNCTIONS {' '.join(names)}\n" + (KERNELS / "bang_library.mlu").read_text()
    keys = [*exact_rows(), *itertools.product([*UNARY, *BINARY], (np.float32, np.float16))]
    out = np.zeros((len(keys), 64), np.float32)
    Kernel(source, entry="library", chip="mlu:590").run([out, np.stack([X, Y])])
    return dict(zip(keys, out, strict=True))


@pytest.mark.parametrize("name", exact_rows())
def test_a_call_gives_exactly(name):
    np.testing.assert_array_equal(rows()[name], exact_rows()[name])


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_a_library_function_is_right_for_vectors_and_scalars(name):
    for dtype in (np.float32, np.float16):
        x, y = (values.astype(dtype).astype(float) for values in (X, Y))
        expected = UNARY[name](x) if name in UNARY else BINARY[name](x, y)
        np.testing.assert_allclose(rows()[name, dtype], expected, rtol=np.finfo(dtype).eps)


def test_scalars_convert_between_all_types_in_all_modes():
    modes = {"": np.trunc, "_tz": np.trunc, "_rn": np.rint, "_dn": np.floor, "_up": np.ceil}
    modes |= {"_rm": lambda x: np.floor(x + 0.5), "_rd": lambda x: np.trunc(x + np.sign(x) / 2)}
    modes |= {"_oz": lambda x: np.sign(x) * np.ceil(abs(x))}
    integers = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4"}
    integers |= {"uint": "u4", "int32": "i4"}
    digits = {"float": 24, "half": 11, "bfloat16": 8}
    values, cases = np.array([2.5, -2.5, 3.5, -0.75, 320]), {}
    for (real, bits), (mode, rounded) in itertools.product(digits.items(), modes.items()):
        for name, dtype in integers.items():
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            cases[f"__{real}2{name}{mode}(x)"] = rounded(values).clip(low, high)
            unit = 2.0 ** max(0, high.bit_length() - bits)
            if real != "half" or high < 2**15:
                cases[f"__{name}2{real}{mode}({high})"] = np.full(5, rounded(high / unit) * unit)
        for other in digits.keys() - {real}:
            unit = 2.0 ** (1 - min(bits, digits[other]))
            given = 1 + 2.0 ** (1 - bits) * (2**bits // 3)
            cases[f"__{real}2{other}{mode}({given})"] = np.full(5, rounded(given / unit) * unit)
    cases["__popcnt(0xF0F1u)"] = np.full(5, 9)
    lines = "".join(f"*out++ = {call};\n" for call in cases)
    loop = f"for (int i = 0; i < 5; ++i) {{ float x = in[i]; {lines} }}"
    source = f"void convert(double *out, const double *in) {{ {loop} }}"
    out = np.zeros((5, len(cases)))
    Kernel(source, entry="convert", chip="mlu:590").run([out, values])
    for (call, expected), found in zip(cases.items(), out.T, strict=True):
        np.testing.assert_array_equal(found, expected, call)


def test_a_library_sizes_and_times_its_launches_through_the_driver_and_the_runtime():
    source = (KERNELS / "bang_driver.mlu").read_text()
    profile = Program({"driver.mlu": source}, chip="mlu:370").run()
    device, values, time, *errors = profile.output.splitlines()
    assert device == "MLU370-X4 372: 8 of 8 clusters, 4 Union2 jobs, 1024 KiB of WRAM, 307.2 GB/s"
    assert values == "1.5 0 31"
    assert float(time) == pytest.approx(profile.kernel_cycles / 1000, abs=0.002)
    assert errors == ["cnrtErrorArgsInvalid"] * 5 + ["cnrtSuccess"]
