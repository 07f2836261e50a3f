"""The device tests of a bundle, on saved programs. Nothing here needs TVM."""

import importlib.util
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import compiler_ops as co

X = np.random.default_rng(0).standard_normal((6, 10), np.float32)
LABELS = np.array([0, 10, 3, 9, 1, 4])
BAD_LABELS = np.array([0, 10, 3, 9, 11, -5])


def operator_agrees(path: Path) -> None:
    tolerances = json.loads(path.with_suffix(".json").read_text())
    with np.load(path.with_suffix(".npz")) as file:
        # NumPy saves a bfloat16 as two plain bytes.
        arrays = [
            x.view(co.dtypes.NUMPY["bfloat16"]) if x.dtype.kind == "V" else x for x in file.values()
        ]
    found = co.load(path).run(arrays[: -len(tolerances)])
    for result, expected, limits in zip(found, arrays[-len(tolerances) :], tolerances, strict=True):
        if expected.dtype.name == result.dtype.name == "bfloat16":
            result, expected = result.astype(np.float32), expected.astype(np.float32)
        compare = assert_allclose if expected.dtype.kind == "f" else _exactly
        compare(result, expected, *limits, strict=True)


class WithTensors:
    """Each public method is a test of the runtime, on PyTorch's tensors."""

    def __init__(self, folder: Path) -> None:
        import torch

        self._torch = torch
        self._flip, self._loss = (
            co.load(folder / f"runtime/{n}.program") for n in ("flip", "loss")
        )

    def any_layout_is_read_and_written(self) -> None:
        values = np.arange(240, dtype=np.float32)
        views: list[Callable[[Any], Any]] = [
            lambda x: x[:60].reshape(10, 6).T,
            lambda x: x[1:61].reshape(6, 10),
            lambda x: x.reshape(12, 20)[::2, 3:13],
        ]
        for view in views:
            memory, expected = self._gpu(-values), -values
            view(expected)[...] = view(values)[:, ::-1]
            self._flip.run([view(self._gpu(values))], out=view(memory))
            assert_array_equal(_host(memory), expected)

    def out_may_be_the_input(self) -> None:
        self._flip.run([x := self._gpu(X)], out=x)
        assert_array_equal(_host(x), X[:, ::-1])

    def calls_follow_each_threads_stream(self) -> None:
        def work(number: int) -> None:
            x, values = self._gpu(np.zeros_like(X)), self._gpu(X + number)
            _host(self._flip(x)[0])  # Loading a kernel may wait for the device.
            with self._torch.cuda.stream(self._torch.cuda.Stream()):
                self._torch.cuda._sleep(10**7)
                x.copy_(values)
                assert_array_equal(_host(self._flip(x)[0]), X[:, ::-1] + number)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(8)))

    def run_time_extents_stay_open(self) -> None:
        positive = LABELS[:, None] == np.arange(X.shape[1])
        p = 1 / (1 + np.exp(np.where(positive, -X, X).astype(np.float64)))
        expected = -np.where(positive, 0.25, 0.75) * (1 - p) ** 2 * np.log(p)
        for rows in (6, 1, 0):
            (found,) = self._loss(self._gpu(X[:rows]), self._gpu(LABELS[:rows]))
            assert_allclose(_host(found), expected[:rows], 1e-5)

    def a_bad_label_is_reported_and_out_is_untouched(self) -> None:
        out = self._gpu(X)
        with _raising("row 4 of labels is 11"):
            self._loss.run([self._gpu(X), self._gpu(BAD_LABELS)], out=out)
        assert_array_equal(_host(out), X)

    def a_deferred_check_is_reported_at_the_end(self) -> None:
        with _raising("row 4 of labels had a bad value"), co.deferred_checks():
            self._loss(self._gpu(X), self._gpu(BAD_LABELS))

    def _gpu(self, array: np.ndarray) -> Any:
        return self._torch.from_numpy(array.copy()).cuda()


def run_tests(folder: Path) -> int:
    """Prints each failure, and returns how many there were."""
    programs = sorted(folder.glob("operators/*.program"))
    tests: dict[str, Callable[[], None]] = {p.stem: partial(operator_agrees, p) for p in programs}
    if not tests:
        raise co.ArgumentError(f"{folder} holds no bundle")
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        suite = WithTensors(folder)
        tests |= {name: getattr(suite, name) for name in vars(WithTensors) if name[0] != "_"}
    else:
        print("PyTorch has no CUDA here, so the tests on its tensors are left out")
    failed = 0
    for name, test in tests.items():
        try:
            test()
        except Exception:
            failed += 1
            print(f"FAILED {name}\n{traceback.format_exc()}")
    print(f"{len(tests) - failed} passed, {failed} failed")
    return failed


def _exactly(found: np.ndarray, expected: np.ndarray, *_: float, strict: bool) -> None:
    assert_array_equal(found, expected, strict=strict)


def _host(tensor: Any) -> np.ndarray:
    return tensor.cpu().numpy()


@contextmanager
def _raising(message: str) -> Iterator[None]:
    try:
        yield
    except co.ArgumentError as error:
        if message not in str(error):
            raise
    else:
        raise AssertionError(f"expected an error that says {message!r}")


if __name__ == "__main__":
    sys.exit(run_tests(Path(sys.argv[1])) > 0)
