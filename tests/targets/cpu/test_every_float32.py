"""Each function on all 2**32 float32 inputs, against float64. `make accuracy` prints the table."""

import math

import numpy as np
import pytest
from math_functions import FUNCTIONS, STRICTEST, apply, errors, last_place, size

import compiler_ops as co
from compiler_ops.targets.middle.functions.polynomial_exponentials import (
    ERROR_BOUNDS,
    RELATIVE_ERROR_BOUNDS,
)

CHUNK = 2**15  # Its arrays fit the second-level cache.
SIGN = 2**31
LARGEST = float(np.finfo(np.float32).max)


class Tally:
    """The largest error that a kernel has made so far."""

    def __init__(self, run, unit):
        self.run, self.unit = run, unit
        self.error, self.input = 0.0, math.nan
        self.result, self.mirrored = np.empty((2, CHUNK), np.float32)
        self.difference = np.empty(CHUNK)

    def compare(self, x, exact, smallest):
        """`smallest` is the least size in `exact`, or 0 if that may hold a special value."""
        self.run(x, self.result)
        if smallest:
            np.copyto(self.difference, self.result)
            self.difference -= exact
            largest = max(self.difference.max(), -self.difference.min())
            if largest < smallest and largest <= self.error * self.unit(smallest, np.float32):
                return
        elif exact.size == 1 and _is_constant(self.result):
            self._record(x, errors(self.result[:1], exact, self.unit))
            return
        self._record(x, errors(self.result, np.broadcast_to(exact, CHUNK), self.unit))

    def compare_mirrored(self, negated, parity):
        """After `compare`: the results at the negated inputs are the same, but for an odd sign."""
        self.run(negated, self.mirrored)
        if parity < 0:
            np.negative(self.mirrored, out=self.mirrored)
        differs = self.mirrored.view(np.uint32) != self.result.view(np.uint32)
        if differs.any():
            differs &= ~(np.isnan(self.mirrored) & np.isnan(self.result))
            self._record(negated, np.where(differs, np.inf, 0))

    def _record(self, x, found):
        worst = found.argmax()
        if found[worst] > self.error:
            self.error, self.input = found[worst], x[worst]


def _is_constant(result):
    bits = result.view(np.uint32)
    return bits.min() == bits.max() or np.isnan(result).all()


def _reference(function, x):
    """The exact results, or just one if they are all the same, and `smallest` for `Tally.compare`."""
    ends = function.exact(x[:: CHUNK - 1].astype(np.float64))
    is_level = ends[0] == ends[1] and not function.periodic
    if is_level or (math.isnan(ends[0]) and math.isnan(ends[1])):
        return ends[:1], 0
    exact = function.exact(x.astype(np.float64))
    low, high = (exact.min(), exact.max()) if function.periodic else np.sort(ends)
    is_ordinary = 0 < low <= high <= LARGEST or -LARGEST <= low <= high < 0
    return exact, min(abs(low), abs(high)) if is_ordinary else 0


def sweep(function, tallies, starts=range(0, SIGN, CHUNK)):
    """Go through the chunks of bit patterns at `starts`, and their negations."""
    steps = np.arange(CHUNK, dtype=np.uint32)
    with np.errstate(all="ignore"):
        for start in starts:
            x, negated = ((steps + first).view(np.float32) for first in (start, start + SIGN))
            for inputs in [x] if function.parity else [x, negated]:
                exact, smallest = _reference(function, inputs)
                for tally in tallies:
                    tally.compare(inputs, exact, smallest)
            for tally in tallies if function.parity else ():
                tally.compare_mirrored(negated, function.parity)


def kernel_of(function, prefer=STRICTEST):
    chunk = co.Spec((CHUNK,), "float32")
    (kernel,) = apply.compile(chunk, function=function.declared, prefer=prefer).kernels
    return kernel.binary.run


@pytest.fixture(autouse=True)
def one_thread():
    before = co.get_num_threads()
    co.set_num_threads(1)
    yield
    co.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_input(name, capsys):
    function = FUNCTIONS[name]
    bounds = {STRICTEST: ERROR_BOUNDS[name.split()[0]]}
    bounds |= RELATIVE_ERROR_BOUNDS if function.has_cheaper_forms else {}
    tallies = [
        Tally(kernel_of(function, prefer), last_place if prefer == STRICTEST else size)
        for prefer in bounds
    ]
    sweep(function, tallies)
    with capsys.disabled():
        cells = (f"{tally.error:.3g} at {tally.input!s}" for tally in tallies)
        print(f"\n| {name} | {' | '.join(cells)} |", end=" ")
    for tally, (prefer, bound) in zip(tallies, bounds.items(), strict=True):
        assert tally.error <= bound, f"{prefer} at {tally.input!s}"


@pytest.mark.parametrize(
    ("name", "at", "wrong"),
    [
        ("exp", 1.001, math.exp(1.001) * (1 + 1e-6)),
        ("exp", -1.001, math.nan),
        ("exp", 1e-30, 1.000001),
        ("exp", 1e30, LARGEST),
        ("exp", -200.1, -0.0),
        ("log", -3.001, 1),
        ("tanh", -0.0, 0.0),
        ("tanh", -1.001, -0.762),
    ],
)
def test_the_sweep_finds_one_wrong_result(name, at, wrong):
    function, bits = FUNCTIONS[name], int(np.float32(at).view(np.uint32))
    run = kernel_of(function)

    def spoiled(x, result):
        run(x, result)
        result[x.view(np.uint32) == bits] = wrong

    right, faulty = Tally(run, last_place), Tally(spoiled, last_place)
    sweep(function, [right, faulty], [0x3F000000, bits % SIGN // CHUNK * CHUNK])
    assert right.error <= ERROR_BOUNDS[name] < faulty.error
    assert faulty.input == np.float32(at)
