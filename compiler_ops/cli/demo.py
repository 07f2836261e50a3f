"""Run and check dual max pool, flip, focal loss, a product and attention on the CPU, CUDA and both NPUs."""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

from compiler_ops.cli.console import FAILED, OK, progress
from compiler_ops.errors import ArgumentError, DeviceUnavailableError, SimulationError
from compiler_ops.files import write_atomically

_ELEMENTS_CHECKED_AT_ONCE = 2**18
_SIMULATED = ("cuda+sim", "ascend+sim", "mlu+sim")
# A simulator checks every access, so it gets a corner of the image and fewer rows.
_SIMULATED_SIDE = 256
_SIMULATED_ROWS = 9576


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        type=Path,
        help="an image file; by default a photograph, or without the demo extra a generated image",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("dual_max_pool.png"),
        help="the PNG to write (default: %(default)s)",
    )
    parser.add_argument("--cpu-only", action="store_true", help="leave out the other targets")


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from compiler_ops.cli import pictures

    if arguments.image and arguments.image.resolve() == arguments.output.resolve():
        raise ArgumentError(
            f"{arguments.image} is both the image and the output; name another with --output"
        )
    image, origin = (
        (pictures.read_image(arguments.image), arguments.image)
        if arguments.image
        else pictures.default_image()
    )

    progress("Loading TVM ...")
    import compiler_ops as co
    from compiler_ops.targets import get_target

    print(f"cpu: {get_target('cpu').describe()}")
    print(f"image: {origin}, {image.shape[1]}x{image.shape[0]}")
    random = np.random.default_rng(0)
    y, x = np.mgrid[-3:4, -3:4]
    # Nearly equal weights, so that the winning tap follows the brightest pixel in the window.
    kernel = (1 + 0.002 * (x + 0.37 * y)).astype(np.float32)
    logits = 3 * random.standard_normal((151200, 80), np.float32)
    labels = random.integers(0, 80, len(logits), endpoint=True)
    q, k, v = random.standard_normal((3, 1024, 128), np.float32)
    try:
        pooled = _show(co.dual_max_pool, (image, kernel), {}, halo=len(kernel) - 1)
        flipped = _show(co.flip, (image,), {"axis": 1})
        _show(co.focal_loss_sigmoid, (logits, labels), {}, by_row=2)
        _show(co.matmul, (q, k), {"transpose_y": True})
        _show(co.attention, (q, k, v), {})
    except AssertionError as error:
        print(f"  WRONG: {error}")
        return FAILED
    write_atomically(
        arguments.output, pictures.encode_png(pictures.contact_sheet([*pooled, flipped]))
    )
    print(f"\nSaved {arguments.output}: {', '.join(pooled._fields)}, and the flipped image.")
    if arguments.cpu_only:
        return OK
    corner = np.ascontiguousarray(image[:_SIMULATED_SIDE, :_SIMULATED_SIDE])
    q, k, v = (x[:_SIMULATED_SIDE].astype(np.float16) for x in (q, k, v))
    calls = (
        (co.dual_max_pool, co.Sample(corner, kernel)),
        (co.flip, co.Sample(corner, axis=1)),
        (co.focal_loss_sigmoid, co.Sample(logits[:_SIMULATED_ROWS], labels[:_SIMULATED_ROWS])),
        (co.matmul, co.Sample(q, k, transpose_y=True)),
        (co.attention, co.Sample(q, k, v, causal=True)),
    )
    return _run_elsewhere(calls)


def _run_elsewhere(calls: tuple[tuple[Any, Any], ...]) -> int:
    from compiler_ops.targets import get_target
    from compiler_ops.targets.cuda.driver import get_device
    from compiler_ops.targets.sim import KernelFault

    try:
        names = {"cuda": str(get_device())}
    except DeviceUnavailableError:
        names = {}
    names |= {target.name: target.describe() for target in map(get_target, _SIMULATED)}
    progress("The first run also builds the simulators ...")
    for name, description in names.items():
        print(f"\n{name}: {description}")
        for operator, sample in calls:
            print(f"\n{operator.name}{sample}", flush=True)
            call = partial(_run_and_compare, operator, sample, name)
            try:
                if name.endswith("+sim"):
                    print(f"  {get_target(name).profile(call)}")
                else:
                    call()
            except (AssertionError, KernelFault) as error:
                print(f"  WRONG: {error}")
                return FAILED
            except SimulationError as error:  # Most likely there is no C++ compiler.
                print(f"  not simulated: {error}")
                return OK
            print("  check    no fault, and the results match NumPy", flush=True)
    return OK


def _run_and_compare(operator: Any, sample: Any, target: str) -> None:
    from compiler_ops.declaration.samples import as_tuple
    from compiler_ops.testing.suite import assert_agrees

    expected = as_tuple(operator.definition.reference(*sample.args, **sample.kwargs))
    results = as_tuple(operator(*sample.args, **sample.kwargs, target=target))
    assert_agrees(operator, sample, results, expected)


def _show(
    operator: Any,
    arrays: tuple[Any, ...],
    attributes: dict[str, Any],
    halo: int = 0,
    by_row: int = 1,
) -> Any:
    from compiler_ops import Sample
    from compiler_ops.benchmarks.timing import race

    print(f"\n{operator.name}{Sample(*arrays, **attributes)}", flush=True)
    start = time.perf_counter()
    (kernel,) = operator.compile(*arrays, **attributes).kernels
    knobs = ", ".join(f"{name}={value}" for name, value in kernel.knobs.items())
    print(
        f"  schedule  {kernel.schedule}({knobs}), ready in {time.perf_counter() - start:.2f} s",
        flush=True,
    )
    result = operator(*arrays, **attributes)
    (seconds,) = race([partial(operator, *arrays, **attributes, out=result)], rounds=3)
    numpy_seconds = _check(operator, arrays, attributes, result, halo, by_row)
    print(
        f"  speed     {1e3 * seconds:.3g} ms; the NumPy reference takes {1e3 * numpy_seconds:,.1f} ms"
    )
    print("  check     every element agrees with NumPy", flush=True)
    return result


def _check(
    operator: Any,
    arrays: tuple[Any, ...],
    attributes: dict[str, Any],
    result: Any,
    halo: int,
    by_row: int,
) -> float:
    """Compare a band of rows at a time, which bounds memory; returns the reference's seconds.

    The first `by_row` arrays have a row for each of the result's.
    """
    from compiler_ops import Sample
    from compiler_ops.declaration.samples import as_tuple
    from compiler_ops.testing.suite import assert_agrees

    parts, seconds = as_tuple(result), 0.0
    band = max(1, _ELEMENTS_CHECKED_AT_ONCE // arrays[0].shape[1])
    for top in range(0, len(parts[0]), band):
        sample = Sample(
            *(a[top : top + band + halo] for a in arrays[:by_row]), *arrays[by_row:], **attributes
        )
        start = time.perf_counter()
        expected = as_tuple(operator.definition.reference(*sample.args, **sample.kwargs))
        expected = tuple(part.copy() for part in expected)  # NumPy's flip is only a view.
        seconds += time.perf_counter() - start
        assert_agrees(operator, sample, [part[top : top + band] for part in parts], expected)
    return seconds
