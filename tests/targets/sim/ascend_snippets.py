"""Many small pieces of Ascend C in one compiled kernel, picked by an argument."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest

from compiler_ops.targets.sim import Kernel

C_TYPES = {"float16": "half", "float32": "float", "bfloat16": "bfloat16_t"}
BUFFER_BYTES = 16384
UNTOUCHED = 0x5A


def c_type(dtype):
    return C_TYPES.get(dtype, f"{dtype}_t")


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


class Snippets:
    """Add every snippet while the test module loads; the first run compiles them all."""

    def __init__(self, parameters, arguments, prelude="", qualifier="__vector__"):
        self.parameters, self.arguments, self.qualifier = parameters, arguments, qualifier
        self.lines = ['#include "kernel_operator.h"', "using namespace AscendC;"]
        self.lines += prelude.splitlines()
        self.count = 0

    def add(self, body):
        self.lines += [f"void snippet{self.count}({self.parameters}) {{", *body.splitlines(), "}"]
        self.count += 1
        return self.count - 1

    def line_in(self, snippet, marker):
        start = self.lines.index(f"void snippet{snippet}({self.parameters}) {{")
        return next(i for i in range(start, len(self.lines)) if marker in self.lines[i]) + 1

    @functools.cached_property
    def kernel(self):
        cases = (f"case {i}: return snippet{i}({self.arguments});" for i in range(self.count))
        entry = f"__global__ {self.qualifier} void pick(int32_t which, {self.parameters}) {{"
        source = "\n".join([*self.lines, entry, "switch (which) {", *cases, "}}"])
        return Kernel(source, entry="pick", chip="ascend", name="snippets.cpp")

    def run(self, snippet, args, blocks=1, **options):
        return self.kernel.run([np.int32(snippet), *args], blocks, **options)


class Calls(Snippets):
    """Each snippet finds its inputs in the tensors `a` and `b`, and leaves its result in `out`."""

    PRELUDE = f"""
    struct Stage {{
      TPipe pipe;
      TBuf<> a, b, out, work;
      GlobalTensor<uint8_t> global;
      GM_ADDR result;
      void load(TBuf<>& buffer, GM_ADDR from) {{
        pipe.InitBuffer(buffer, {BUFFER_BYTES});
        global.SetGlobalBuffer(from);
        DataCopy(buffer.Get<uint8_t>(), global, {BUFFER_BYTES});
      }}
      Stage(GM_ADDR x, GM_ADDR y, GM_ADDR z) : result(z) {{
        load(a, x), load(b, y), load(out, z);
        pipe.InitBuffer(work, {BUFFER_BYTES});
        PipeBarrier<PIPE_ALL>();
      }}
      void store() {{
        PipeBarrier<PIPE_ALL>();
        DataCopy(global, out.Get<uint8_t>(), {BUFFER_BYTES});
      }}
    }};
    """

    def __init__(self):
        super().__init__("GM_ADDR x, GM_ADDR y, GM_ADDR z", "x, y, z", self.PRELUDE)

    def call(self, code, dtype="float32", to=None, b_type=None, stores=True):
        """A function from the inputs to all of `out`, which starts as UNTOUCHED bytes."""
        to, b_type = to or dtype, b_type or dtype
        snippet = self.add(
            f"using T = {c_type(dtype)}; Stage s(x, y, z); auto a = s.a.Get<T>();\n"
            f"auto b = s.b.Get<{c_type(b_type)}>(); auto out = s.out.Get<{c_type(to)}>();\n"
            "auto work = s.work.Get<T>(); GlobalTensor<T> xGm, zGm;\n"
            "xGm.SetGlobalBuffer((T*)x); zGm.SetGlobalBuffer((T*)z);\n"
            f"{code};\n{'s.store();' if stores else ''}"
        )

        def run(a=(), b=(), **options):
            out = untouched(to)
            run.profile = self.run(snippet, [_padded(a, dtype), _padded(b, b_type), out], **options)
            return out

        return run


class Cases(Calls):
    """A table of snippets, each with its inputs and what `out` must then start with."""

    def __init__(self):
        super().__init__()
        self.checks = []

    def case(self, code, expected, a, b=None, to=None, stores=True, tolerance=0):
        b = a[:0] if b is None else b
        run = self.call(code, a.dtype.name, to, b.dtype.name, stores)

        def check():
            out, count = run(a[: BUFFER_BYTES // a.itemsize], b), np.size(expected)
            if tolerance:
                np.testing.assert_allclose(out[:count], np.ravel(expected), tolerance, tolerance)
            assert_starts_with(out, out[:count] if tolerance else expected)

        calls = "+".join(dict.fromkeys(re.findall(r"\b([A-Z]\w{2,})[<(]", code)))
        self.checks.append(pytest.param(check, id=f"{len(self.checks)}-{calls[-60:]}-{a.dtype}"))


def numbers(dtype, count=301, seed=0):
    random = np.random.default_rng(seed)
    if "int" in dtype:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype)
    return random.uniform(-4, 4, count).astype(numpy_type(dtype))


def untouched(dtype):
    return np.full(BUFFER_BYTES, UNTOUCHED, np.uint8).view(numpy_type(dtype))


def assert_starts_with(out, expected):
    """`out` holds exactly `expected`, and nothing after it was written."""
    whole = untouched(out.dtype.name)
    whole[: np.size(expected)] = np.ravel(expected)
    wide = np.float32 if out.dtype.name == "bfloat16" else out.dtype
    np.testing.assert_array_equal(out.astype(wide), whole.astype(wide))


def _padded(values, dtype):
    array = np.zeros(BUFFER_BYTES, np.uint8).view(numpy_type(dtype))
    array[: np.size(values)] = np.ravel(values)
    return array
