"""Draws whole programs, and says what each target may be asked."""

from dataclasses import dataclass, field

from compiler_ops import dtypes
from compiler_ops.targets import get_target
from compiler_ops.testing.differential.draft import Draft, listed
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.nodes import add_node
from compiler_ops.testing.differential.program import RUN_TIME_EXTENT, RandomProgram
from compiler_ops.testing.differential.stages import add_stage


@dataclass(frozen=True)
class Promise:
    """What the documentation says that a target does."""

    dtypes: tuple[str, ...] = dtypes.ALL
    accuracy: Accuracy = field(default_factory=Accuracy)
    serial_bodies: bool = True

    @staticmethod
    def of(target: str) -> "Promise":
        name = get_target(target).name
        if name.startswith(("cpu", "cuda")):
            return Promise()
        is_370 = name.startswith("mlu:370")
        missing = ("float64", "bfloat16") if is_370 else ("float64",)
        return Promise(
            tuple(dtype for dtype in dtypes.ALL if dtype not in missing),
            Accuracy(functions=128, division=2 * is_370, largest_angle=2**20),
            serial_bodies=False,
        )


def generate(seed: int, promise: Promise) -> RandomProgram:
    draft = Draft(seed, promise.dtypes, promise.accuracy)
    has_images = draft.as_graph and draft.chance(0.2)
    shape = draft.shape(4 if has_images else draft.random.choice((0, *(1, 2, 2, 3) * 6, 4, 4, 5)))
    if shape and not draft.as_graph and draft.chance(0.35):
        axis = draft.random.choice((0, draft.random.randrange(len(shape))))
        draft.define(RUN_TIME_EXTENT, str(shape[axis].value))
        shape[axis] = draft.extent(RUN_TIME_EXTENT)
    chain = [
        draft.given(draft.dtype(dtypes.FLOATS if has_images else dtypes.ALL), shape, constant=0)
    ]
    length = draft.random.choice((2, 3, 4, 5, 7) if draft.as_graph else (1, 1, 1, 2, 2, 3, 4))
    while len(chain) <= length:
        with draft.attempt():
            source = chain[-1] if draft.chance(0.85) else draft.random.choice(chain)
            if draft.as_graph and draft.chance(0.7):
                chain.append(add_node(draft, source, promise.serial_bodies))
            else:
                chain.append(add_stage(draft, source))
    results = [tensor for tensor in chain[1:-1] if draft.chance(0.12)] + chain[-1:]
    lines = [f"{name} = {text}" for name, text in draft.steps.items()]
    text = "\n".join([*lines, f"results = {listed(results)}"])
    return RandomProgram(text, draft.as_graph).without_dead_steps()
