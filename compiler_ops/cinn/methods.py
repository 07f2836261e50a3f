"""The methods that CINN has on `Program`, which importing this adds to ours."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from compiler_ops.cinn.common import our_target
from compiler_ops.cinn.computation import Computation
from compiler_ops.cinn.framework import Scope, Tensor
from compiler_ops.cinn.instruction import Instruction
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Variable
from compiler_ops.interface.program import Program


def size(program: Program) -> int:
    return len(program.nodes)


def get_instruction(program: Program, position: int) -> Instruction:
    return Instruction(program.nodes[position])


def get_inputs(program: Program) -> list[Variable]:
    return list(program.inputs)


def build_and_get_output(
    program: Program,
    target: Any,
    feed_list: Sequence[Variable],
    feed_datas: Sequence[np.ndarray],
    fetch_list: Sequence[Variable],
    passes: Sequence[str] = (),
    scope: Scope | None = None,
) -> list[Tensor]:
    """Compile and run once. Our own passes run, whichever `passes` names."""
    computation = _fed(program, target, feed_list, feed_datas, fetch_list)
    computation.execute()
    if scope is not None:
        scope.tensors |= computation.get_scope().tensors
    return list(map(computation.get_tensor, fetch_list))


def apply_pass(
    program: Program, fetch_ids: Iterable[str], target: Any, passes: Sequence[str] = ()
) -> int:
    """The number of kernels after our own passes and fusion. The program stays as it is."""
    return len(program.compile(our_target(target), sorted(map(str, fetch_ids)) or None).kernels)


def test_benchmark(
    program: Program,
    target: Any,
    inputs: Sequence[Variable],
    data: Sequence[np.ndarray],
    out: Variable,
    repeat: int,
    info: str = "",
) -> Tensor:
    """Print the mean time of `repeat` runs after a first one, and return the result."""
    repeat = arguments.whole_number("repeat", repeat, low=1)
    computation = _fed(program, target, inputs, data, [out])
    computation.execute()
    start = time.perf_counter()
    for _ in range(repeat):
        computation.execute()
    print(f"{info} {1e3 * (time.perf_counter() - start) / repeat:.4g} ms a run".strip())
    return computation.get_tensor(out)


def test_generate_code(
    program: Program, target: Any, inputs: Sequence[Variable], data: Any, out: Variable
) -> str:
    return program.compile(our_target(target), [out]).source()


def _fed(
    program: Program,
    target: Any,
    feeds: Sequence[Variable],
    data: Sequence[np.ndarray],
    fetches: Sequence[Variable],
) -> Computation:
    if len(feeds) != len(data):
        raise ArgumentError(
            f"there are {len(data)} arrays for {len(feeds)} feeds; expected one each"
        )
    computation = Computation(target, program.returning(list(fetches)))
    for variable, array in zip(feeds, data, strict=True):
        computation.get_tensor(variable).from_numpy(array)
    return computation


_METHODS = (
    size,
    get_instruction,
    get_inputs,
    build_and_get_output,
    apply_pass,
    test_benchmark,
    test_generate_code,
)
Program.methods |= {method.__name__: method for method in _METHODS}
