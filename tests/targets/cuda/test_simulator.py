"""What the CUDA simulator computes and counts, on hand-written kernels."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import targets
from compiler_ops.cli import main
from compiler_ops.targets.cuda.chips import CHIPS
from compiler_ops.targets.cuda.simulator import Call, Library

TRANSPOSE = Path(__file__).parents[3] / "examples/kernels/transpose.cu"
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def run():
    module = Library((Path(__file__).parent / "kernels/features.cu").read_text())
    return lambda *launch, **shape: module.run([Call(*launch, **shape)])


def test_shuffles_and_votes(run):
    x, y = RANDOM.integers(0, 1000, (2, 32), np.int32), np.zeros((6, 2, 32), np.int32)
    run("shuffles", [x, y], block=64)
    lane = np.arange(32)
    sources = [lane * 0 + 3, np.where(lane < 2, lane, lane - 2), lane + (lane % 8 < 7), lane ^ 5]
    np.testing.assert_array_equal(y[:4], [x[:, source] for source in sources])
    assert (y[4] == (x % 3 == 0).sum(1, keepdims=True)).all() and (y[5] == (x % 2).sum()).all()


def test_atomics_and_dynamic_shared_memory(run):
    x = RANDOM.integers(0, 1000, 5 * 96, np.int32)
    counts, largest = np.zeros(37, np.int32), np.zeros(1, np.int32)
    run("histogram", [x, counts, largest, np.int32(37)], grid=5, block=96, shared_bytes=148)
    np.testing.assert_array_equal(counts, np.bincount(x % 37))
    assert largest == x.max()


def test_16_bit_floats_round_as_numpy_does(run):
    x = np.float32([*RANDOM.normal(0, 50, 250), 65520, 1e-7, -0.0, np.inf, 2049, 3e38])
    sums, products = np.zeros(256, np.float16), np.zeros(256, ml_dtypes.bfloat16)
    run("halves", [x, sums, products], block=256)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(sums, x.astype(np.float16) + np.float16(0.1))
        np.testing.assert_array_equal(products, x.astype(products.dtype) * products.dtype.type(3))


def test_shared_arrays_of_16_bit_floats(run):
    x, y = np.arange(32, dtype=np.float16), np.zeros(32, np.float16)
    assert run("shared_halves", [x, y], block=32).shared_bytes == 128
    np.testing.assert_array_equal(y, x[::-1])


@pytest.mark.parametrize("stride", [1, 2, 4, 8, 32, 33])
def test_sectors_and_bank_conflicts(stride, run):
    """A sector holds 8 floats. Over 32 banks, a stride puts gcd(stride, 32) lanes in each."""
    x, y = np.zeros(32 * 33, np.float32), np.zeros(32, np.float32)
    counters = run("strided", [x, y, np.int32(stride)], block=32)
    loads, stores = counters.arrays["x"], counters.arrays["y"]
    assert (loads.load_requests, loads.load_sectors) == (1, 4 * min(stride, 8))
    assert (stores.store_requests, stores.store_sectors) == (1, 4)
    assert counters.bank_conflicts == math.gcd(stride, 32) - 1


def test_a_vector_is_one_request(run):
    counters = run("wide", [np.zeros(256, np.float32) for _ in "xy"], block=64)
    assert [(t.requests, t.sectors) for t in counters.arrays.values()] == [(2, 32)] * 2


def test_simulate_shows_what_padding_saves():
    x, y = RANDOM.random((64, 96), np.float32), np.zeros((96, 64), np.float32)
    conflicts = [
        co.simulate(
            TRANSPOSE,
            target="cuda:sm_90",
            entry=f"transpose<{padding}>",
            args=[x, y, np.int32(64), np.int32(96)],
            blocks=(3, 2),
            threads=(32, 8),
        ).bank_conflicts
        for padding in (0, 1)
    ]
    assert conflicts == [31 * x.size // 32, 0]
    np.testing.assert_array_equal(y, x.T)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := RANDOM.random((5, 7), np.float32))
    command = ["simulate", str(TRANSPOSE), "--entry", "transpose<1>", "--threads", "32", "8"]
    assert main([*command, "--args", "x.npy", "out:float32[7,5]:y.npy", "int32:5", "int32:7"]) == 0
    assert "0 bank conflicts" in capsys.readouterr().out
    np.testing.assert_array_equal(np.load("y.npy"), x.T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cuda"}, "needs threads"),
        ({"target": "cuda", "threads": 1, "timeline": "t.json"}, "timeline is only for an NPU"),
        ({"target": "cuda", "threads": (1, 2, 3, 4)}, "1 to 3 counts"),
        ({"target": "cuda:sm_5", "threads": 1}, "one of cuda, cuda:sm_80"),
        ({"target": "ascend", "threads": 32}, "threads is only for a CUDA"),
    ],
)
def test_a_bad_argument(options, message):
    with pytest.raises(co.ArgumentError, match=message):
        co.simulate(TRANSPOSE, entry="transpose<1>", **options)


def test_every_architecture_can_be_simulated():
    assert {"cuda", *(chip.name for chip in CHIPS)} == set(targets.class_of("cuda").names())
