"""`PaddleModelConvertor`, which takes a whole model or one of Paddle's operators at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compiler_ops.cinn.op_mappers import MAPPERS
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.graph import Variable
from compiler_ops.importers.core.problems import Gaps, loading
from compiler_ops.importers.paddle import import_model
from compiler_ops.importers.paddle.conversion import Scope, converter_name
from compiler_ops.importers.paddle.legacy_names import translate
from compiler_ops.importers.paddle.model import Model, Value
from compiler_ops.importers.paddle.net import Net
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.program import Program

Slots = Mapping[str, Sequence[str]]

_IN_PLACE = "@InplaceOut"


class PaddleModelConvertor:
    """Its program suits every target. That of a loaded model holds the weights."""

    def __init__(
        self, target: Any = None, builder: NetBuilder | None = None, scope: Any = None
    ) -> None:
        self._net = Net("PaddleModelConvertor", is_legacy=True, builder=builder)
        self._variables: dict[str, Variable] = {}
        self._fetched: list[str] = []

    def load_model(
        self,
        model_dir: str,
        is_combined: bool = False,
        feed: Mapping[str, Sequence[int]] | None = None,
    ) -> Program:
        imported = import_model(model_dir, feed, self._net)
        self._variables |= imported.variables
        self._fetched += imported.output_names
        self._net.assumptions += imported.program.assumptions
        return imported.program

    def create_input(self, dtype: Any, shape: Sequence[int], name: str) -> None:
        self._variables[name] = self._net.create_input(dtype, shape, name)

    def append_op(self, type: str, inputs: Slots, outputs: Slots, attrs: Mapping[str, Any]) -> None:
        """Add an operator of Paddle 2, whose slots hold names. An input's name may be an output's."""
        net = self._net
        with loading("append_op"):
            read, written = _slots("inputs", inputs), _slots("outputs", outputs)
            given = {
                slot: [*map(self._latest, names)] for slot, names in read.items() if type != "feed"
            }
            net.gaps = Gaps()
            with net.step(type, f"operation {len(self._variables)}", type):
                self._name_results(self._results(type, given, written, attrs))
            net.gaps.check()
        self._fetched += read["X"] if type == "fetch" else ()

    def __call__(self) -> Program:
        if not self._variables:
            raise ArgumentError(
                "PaddleModelConvertor: it is empty; call load_model or append_op first"
            )
        fetched = [*self.get_fetch_list(self._fetched).values()] if self._fetched else None
        return replace(self._net.build(outputs=fetched), assumptions=tuple(self._net.assumptions))

    def get_cinn_name(self, paddle_name: str) -> str:
        return self._variable(paddle_name).id()

    def get_fetch_list(self, fetch_list: Iterable[str] = ()) -> dict[str, Variable]:
        """Variables by their names in the model; by default its outputs."""
        if not (names := list(fetch_list) or self._fetched):
            raise ArgumentError("get_fetch_list: the model fetches nothing; expected some names")
        return {name: self._latest(name) for name in names}

    def _latest(self, name: str) -> Variable:
        return self._variables.get(name + _IN_PLACE) or self._variable(name)

    def _variable(self, name: str) -> Variable:
        if name not in self._variables:
            raise arguments.refuse("the name", name, "that of one of the model's tensors")
        return self._variables[name]

    def _results(
        self,
        kind: str,
        given: Mapping[str, list[Variable]],
        written: Slots,
        attrs: Mapping[str, Any],
    ) -> dict[str, Variable]:
        """By their names."""
        net = self._net
        if kind in ("feed", "fetch"):
            return {}
        if kind in MAPPERS:
            operands = {slot.lower().replace("@", "_"): xs[0] for slot, xs in given.items()}
            made = MAPPERS[kind](net, (), {**attrs, **operands})
            return {names[0]: made[slot] for slot, names in written.items() if slot in made}
        scope = Scope(net, Model(is_legacy=True))
        scope.made |= {Value(f"<{x.id()}"): x for xs in given.values() for x in xs}
        sources = {slot: [Value(f"<{x.id()}") for x in xs] for slot, xs in given.items()}
        results = {slot: [Value(f">{name}") for name in names] for slot, names in written.items()}
        operation = translate(kind, sources, results, attrs)
        if converter_name(operation) is None:
            net.gaps.lack(operation.written)
            return {}
        scope.run(operation)
        # Training keeps the input's shape under this name, and CINN the input itself.
        shapes = dict(zip(written.get("XShape", ()), given.get("X", ()), strict=False))
        return shapes | {v.name[1:]: x for v, x in scope.made.items() if v.name.startswith(">")}

    def _name_results(self, results: Mapping[str, Variable]) -> None:
        """Scripts look for each result among those of the instructions, so each gets one of its own."""
        taken = set(self._variables.values())
        for name, x in results.items():
            x = self._net.identity(x) if x in taken or x.constant is not None else x
            taken.add(x)
            self._variables[name + _IN_PLACE if name in self._variables else name] = x


def _slots(argument: str, given: Any) -> dict[str, list[str]]:
    """Those that are filled."""
    is_sound = isinstance(given, Mapping) and all(
        isinstance(names, list | tuple) and all(isinstance(n, str) for n in (slot, *names))
        for slot, names in given.items()
    )
    if not is_sound:
        raise ArgumentError(f"{argument} is {brief(given)}; expected a list of names for each slot")
    return {slot: list(names) for slot, names in given.items() if names}
