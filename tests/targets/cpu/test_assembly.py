"""The hot loops are vector code on each processor, judged by their assembly."""

import re
from dataclasses import dataclass

import pytest
from foreign import AVX2, AVX512, NEON, Unloaded
from math_functions import FUNCTIONS, apply

import compiler_ops as co


@dataclass(frozen=True)
class Dialect:
    target: Unloaded
    packed: str
    """An instruction on a whole register."""
    scalar: str
    """One that computes or moves a single element."""
    call: str
    multiply_add: str
    """It captures the register that holds the total."""
    store: str


_X86_SCALAR = (
    r"v(?!broadcast|mov)\w+s[sd]\s|vcvt\w*s[sd]2|vcvtu?si2|v(pinsr|pextr|insertps|extractps)|i?div"
)
_X86_FMA = r"vfmadd\w+p[sd]\s.*%([yz]mm\d+)$"
_X86_STORE = r"vmov\w+\s+%[xyz]mm\d+, .*\("
DIALECTS = {
    "AVX2": Dialect(Unloaded(AVX2), r".*%ymm", _X86_SCALAR, "call", _X86_FMA, _X86_STORE),
    "AVX-512": Dialect(Unloaded(AVX512), r".*%zmm", _X86_SCALAR, "call", _X86_FMA, _X86_STORE),
    "NEON": Dialect(
        Unloaded(NEON),
        r".*\b(v\d+\.(16b|8h|4s|2d)|q\d+)\b",
        r"(f(?!mov)\w+|[su]cvtf)\s.*\b[hsd]\d+\b|([su]?mov|ins|ld1|st1)\s.*\[\d+\]|[su]div",
        r"blr?\s",
        r"fmla\s+(v\d+)\.(?:4s|2d)",
        r"st(p|r|ur)\s+q",
    ),
}


def call(operator, *arguments, **attributes):
    return operator, co.Sample(*arguments, **attributes)


def vector(dtype="float32"):
    return co.Spec((2**16,), dtype)


SQUARE, LOGITS = co.Spec((512, 512), "float32"), co.Spec((4096, 80), "float32")
LABELS = co.Spec((4096,), "int64")

# Each of these is one loop, with nothing scalar in it.
MAPS = {
    **{
        name: call(apply, vector(), function=function.declared)
        for name, function in FUNCTIONS.items()
        if " " not in name
    },
    "pow": call(co.pow, vector(), vector()),
    "float64 exp": call(co.exp, vector("float64")),
    "flip": call(co.flip, SQUARE, 1),
    **{
        f"{dtype} multiply": call(co.multiply, vector(dtype), vector(dtype))
        for dtype in ("float16", "bfloat16")
    },
    **{
        f"{dtype} divide": call(co.floor_divide, vector(dtype), vector(dtype))
        for dtype in ("uint8", "int32")
    },
    **{f"cast to {dtype}": call(co.cast, vector(), dtype) for dtype in ("uint8", "int32")},
}
# These also have loops that check, copy or finish, and may move a few single elements.
OTHERS = {
    "focal loss": call(co.focal_loss_sigmoid, LOGITS, LABELS),
    "focal loss backward": call(co.focal_loss_sigmoid_backward, LOGITS, LABELS),
    "dual max pool": call(co.dual_max_pool, SQUARE, co.Spec((3, 3), "float32")),
    "dual max pool, three registers wide": call(
        co.dual_max_pool, SQUARE, co.Spec((3, 3), "float32"), knobs={"vectors": 8}
    ),
    "sum of rows": call(co.reduce_sum, SQUARE, 1),
    "max of columns": call(co.reduce_max, SQUARE, 0),
    "softmax": call(co.softmax, SQUARE),
}
PRODUCTS = {
    **{
        f"{dtype} matmul": call(co.matmul, co.Spec((192, 256), dtype), co.Spec((256, 192), dtype))
        for dtype in ("float16", "float32", "float64")
    },
    "conv2d": call(
        co.conv2d,
        *(co.Spec(shape, "float32") for shape in ((1, 28, 28, 32), (64, 32, 3, 3))),
        paddings=1,
        data_format="NHWC",
    ),
}


def innermost_loops(assembly):
    """The instructions of each loop that holds no other, by LLVM's layout: a jump back to a label."""
    lines = [line.strip() for line in assembly.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if re.fullmatch(r"\.LBB\w+:", line)}
    spans = [
        (labels[label], at)
        for at, line in enumerate(lines)
        if labels.get(label := re.split(r"\s", line)[-1], at) < at
    ]
    return [
        [line for line in lines[first : last + 1] if not line.startswith(".")]
        for first, last in spans
        if not any(first <= a and b <= last and (a, b) != (first, last) for a, b in spans)
    ]


def matching(pattern, instructions):
    return [line for line in instructions if re.match(pattern, line)]


def hottest_loop(name, dialect, by):
    """The innermost loop with the most instructions of a kind, in a kernel that calls no library."""
    operator, sample = (MAPS | OTHERS | PRODUCTS)[name]
    executable = operator.compile(*sample.args, **sample.kwargs, target=dialect.target)
    assembly = executable.source("asm")
    assert library_calls(assembly, dialect) == []
    return max(innermost_loops(assembly), key=lambda loop: len(matching(by, loop)))


def library_calls(assembly, dialect):
    calls = matching(dialect.call, map(str.strip, assembly.splitlines()))
    return [line for line in calls if not re.search(r"(?i)tvm|kernel|mem(cpy|set)|\*|blr", line)]


on_each_processor = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)


@on_each_processor
@pytest.mark.parametrize("name", [*MAPS, *OTHERS])
def test_the_hot_loop_is_packed(name, dialect):
    loop = hottest_loop(name, dialect, by=dialect.packed)
    assert len(matching(dialect.packed, loop)) >= 0.6 * len(loop)
    assert len(matching(dialect.scalar, loop)) <= (0 if name in MAPS else 0.1 * len(loop))


@on_each_processor
@pytest.mark.parametrize("name", PRODUCTS)
def test_totals_stay_in_registers(name, dialect):
    loop = hottest_loop(name, dialect, by=dialect.multiply_add)
    totals = {re.match(dialect.multiply_add, x)[1] for x in matching(dialect.multiply_add, loop)}
    assert len(totals) >= dialect.target.processor.vector_registers // 2
    assert matching(dialect.store, loop) + matching(dialect.scalar, loop) == []


@on_each_processor
def test_the_patterns_find_what_they_are_for(dialect):
    def assembly(operator, dtype, **options):
        return operator.compile(vector(dtype), target=dialect.target, **options).source("asm")

    assert library_calls(assembly(co.sin, "float64"), dialect)
    loops = innermost_loops(assembly(co.exp, "float32", knobs={"grain": 2**23}))
    assert any(matching(dialect.store, loop) for loop in loops)
    wide = vector("int64")
    divides = co.floor_divide.compile(wide, wide, target=dialect.target).source("asm")
    assert matching(dialect.scalar, map(str.strip, divides.splitlines()))
