"""Draws whole programs, and says what each target may be asked."""

from dataclasses import dataclass, field

from compiler_ops import dtypes
from compiler_ops.schedules.candidate import registered_for
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets import get_target
from compiler_ops.testing.differential import chains, openings, products
from compiler_ops.testing.differential.draft import Draft, Named, listed
from compiler_ops.testing.differential.functions import Accuracy
from compiler_ops.testing.differential.nodes import add_node
from compiler_ops.testing.differential.program import RUN_TIME_EXTENT, RandomProgram
from compiler_ops.testing.differential.stages import add_stage

# Of each so many seeds, so many start with a built-in operator, one each with the other
# openings, and a few with a large product, an attention or a long chain.
_KINDS, _OPERATOR_KINDS = 40, 7
_PRODUCTS = dict.fromkeys((9, 19, 29), products.large_product)
_PRODUCTS |= dict.fromkeys((10, 20, 30), products.attention)
_CHAINS = (31, 32, 33)


@dataclass(frozen=True)
class Promise:
    """What the documentation says that a target does."""

    dtypes: tuple[str, ...] = dtypes.ALL
    accuracy: Accuracy = field(default_factory=Accuracy)
    serial_bodies: bool = True
    target: str = "cpu"

    @property
    def is_simulated(self) -> bool:
        return self.target.endswith("+sim")

    @staticmethod
    def of(target: str) -> "Promise":
        found = get_target(target)
        return Promise(
            tuple(found.dtypes),
            Accuracy(
                found.function_ulps, found.division_ulps, fast_factors=found.fast_factor_error
            ),
            any(Pattern.SEQUENTIAL in schedule.patterns for schedule in registered_for(found)),
            found.name,
        )


def generate(seed: int, promise: Promise) -> RandomProgram:
    draft = Draft(seed, promise.dtypes, promise.accuracy)
    chain, length = _opening(draft, seed, promise)
    while len(chain) <= length and not draft.is_out_of_bounds:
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


def _opening(draft: Draft, seed: int, promise: Promise) -> tuple[list[Named], int]:
    """The first tensor, and how many steps are to follow it."""
    pick, (turn, kind) = draft.random.choice, divmod(seed, _KINDS)
    while kind < _OPERATOR_KINDS + 2:
        draft.as_graph = True
        with draft.attempt():
            if kind < _OPERATOR_KINDS:
                first = openings.built_in_operator(
                    draft, turn * _OPERATOR_KINDS + kind, promise.target
                )
                return [first], pick((0, 1, 2))
            if kind == _OPERATOR_KINDS:
                most = pick((3_000, 100_000) if promise.is_simulated else (10**5, 10**6, 8 * 10**6))
                return [openings.chain_of_moves(draft, most)], 0
            if not promise.is_simulated or draft.chance(0.2):
                return [openings.wide_convolution(draft)], pick((0, 1))
            break
    while kind in _PRODUCTS:
        with draft.attempt():
            return [_PRODUCTS[kind](draft)], pick((0, 0, 1, 2))
    if kind in _CHAINS:
        draft.as_graph = draft.chance(0.85)
        most = pick((2_000, 150_000) if promise.is_simulated else (2_000, 60_000, 200_000))
        return [chains.costly_chain(draft, most)], pick((0, 0, 1))
    has_images = draft.as_graph and draft.chance(0.2)
    shape = draft.shape(4 if has_images else pick((0, *(1, 2, 2, 3) * 6, 4, 4, 5)))
    if shape and not draft.as_graph and draft.chance(0.35):
        axis = pick((0, draft.random.randrange(len(shape))))
        draft.define(RUN_TIME_EXTENT, str(shape[axis].value))
        shape[axis] = draft.extent(RUN_TIME_EXTENT)
    first = draft.given(draft.dtype(dtypes.FLOATS if has_images else dtypes.ALL), shape, constant=0)
    return [first], pick((2, 3, 4, 5, 7) if draft.as_graph else (1, 1, 1, 2, 2, 3, 4))
