"""Kernels that are scheduled and compiled for Arm NEON, run against the NumPy references."""

import numpy as np
import pytest
from foreign import Neon
from math_functions import FUNCTIONS, assert_within_its_bound, inputs

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.declaration.samples import Maker, as_tuple
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing.differential.generator import Promise, generate
from compiler_ops.testing.differential.trial import DECLINED, RIGHT, judge
from compiler_ops.testing.suite import assert_agrees

MAKE = Maker("float32")
LOGITS, LABELS = MAKE((67, 91), -20, 20), MAKE((67,), 0, 91, "int64")


def anything(dtype):
    return Maker(dtype).anything((3, 67))


CALLS = [
    (co.flip, co.Sample(MAKE((37, 101, 3), 0, 255, "uint8"), 1)),
    (co.transpose, co.Sample(MAKE((67, 131)), (1, 0))),
    (co.focal_loss_sigmoid, co.Sample(LOGITS, LABELS)),
    (co.focal_loss_sigmoid, co.Sample(LOGITS.astype(np.float16), LABELS, reduction="mean")),
    (co.focal_loss_sigmoid_backward, co.Sample(LOGITS, LABELS, gamma=1.5)),
    (co.dual_max_pool, co.Sample(MAKE.anything((23, 77)), MAKE((3, 3)), padding=1)),
    (co.reduce_sum, co.Sample(MAKE((67, 1031)), 1)),
    (co.reduce_max, co.Sample(MAKE.anything((5, 131)), 0)),
    (co.softmax, co.Sample(MAKE((13, 131), -30, 30))),
    (co.matmul, co.Sample(MAKE((37, 53)), MAKE((53, 29)))),
    (co.conv2d, co.Sample(MAKE((1, 5, 11, 13)), MAKE((7, 5, 3, 3)), 1, 1)),
    (co.attention, co.Sample(*(MAKE((2, n, 10), -1, 1) for n in (21, 131, 131)), causal=True)),
    (co.multiply, co.Sample(anything("float16"), anything("float16")[::-1])),
    (co.add, co.Sample(anything("bfloat16"), anything("bfloat16")[::-1])),
    (co.cast, co.Sample(anything("float32"), "uint8")),
    (co.cast, co.Sample(anything("float32"), "int32")),
    (co.cast, co.Sample(anything("float64"), "float16")),
    (co.floor_divide, co.Sample(anything("int32"), anything("int32")[::-1])),
    (co.mod, co.Sample(anything("int64"), anything("int64")[::-1])),
    (co.sort, co.Sample(MAKE.anything((5, 131)))),
]


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    target = Neon(tmp_path_factory.mktemp("neon"))
    yield target
    target.close()


@pytest.mark.parametrize(("operator", "sample"), CALLS, ids=[call[0].name for call in CALLS])
def test_an_operator(operator, sample, neon):
    with np.errstate(all="ignore"):
        expected = as_tuple(operator.definition.reference(*sample.args, **sample.kwargs))
    for _ in ("with the arrays' ends guarded", "and their starts"):
        results = as_tuple(operator(*sample.args, **sample.kwargs, target=neon))
        assert_agrees(operator, sample, results, expected)


@pytest.mark.parametrize("operator", [co.focal_loss_sigmoid, co.focal_loss_sigmoid_backward])
def test_a_bad_label_is_named(operator, neon):
    labels = LABELS.copy()
    labels[[41, 66]] = 92, -1
    with pytest.raises(co.ArgumentError, match="row 41 of labels is 92"):
        operator(LOGITS, labels, target=neon)


@pytest.mark.parametrize(("wide", "narrow"), [("int64", "int8"), ("uint64", "uint8")])
def test_three_bytes_that_are_narrowed_from_64_bits(wide, narrow, neon):
    x = np.array([257, 258, 259], wide)
    np.testing.assert_array_equal(co.cast(x, narrow, target=neon), [1, 2, 3])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_vector_math(name, neon):
    assert_within_its_bound(name, inputs(np.float32, 2000), neon)


@pytest.mark.parametrize("name", ["exp", "log"])
def test_the_vector_math_in_float64(name, neon):
    assert_within_its_bound(name, inputs(np.float64, 2000), neon)


def test_a_fused_graph(neon):
    builder = co.NetBuilder()
    x = builder.create_input("float32", LOGITS.shape)
    total = builder.reduce_sum(builder.multiply(builder.sigmoid(builder.flip(x, 1)), x), 1)
    executable = builder.build().compile(neon, outputs=[total])
    assert len(executable.kernels) == 1
    expected = (LOGITS / (1 + np.exp(-LOGITS[:, ::-1].astype(np.float64)))).sum(1)
    np.testing.assert_allclose(executable(LOGITS)[0], expected, atol=1e-4)


def test_parallel_loops_run_on_the_pool(neon):
    x, before = MAKE((331, 257)), neon.parallel_loops
    for shift in range(20):
        result = co.flip(x + shift, 1, target=neon, knobs={"grain": 2**12})
        np.testing.assert_array_equal(result, (x + shift)[:, ::-1])
    assert neon.parallel_loops == before + 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "dtype"),
    [
        pytest.param(case.operator, case.dtype, id=f"{case.operator.name}-{case.dtype}")
        for case in testing.cases(*built_in_operators().values())
    ],
)
def test_every_sample(operator, dtype, neon):
    assert testing.Case(operator, dtype, neon).run().compared


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(500))
def test_a_random_program(seed, neon):
    program = generate(seed, Promise())
    first = judge(program, neon, seed)
    assert first.kind == RIGHT, f"{first.detail}\n{program!r}"
    for variant in first.variants:
        verdict = judge(variant, neon, seed)
        assert verdict.kind in (RIGHT, DECLINED), f"{verdict.detail}\n{variant!r}"
