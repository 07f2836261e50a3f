"""A graph that can be compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from compiler_ops import plugins
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.passes import optimise
from compiler_ops.compiler.pickling import PickledAsTraced
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration import arguments
from compiler_ops.graph import Graph, Variable
from compiler_ops.targets.base import PREFERENCES

keepers: "WeakKeyDictionary[Program, Callable[[Executable, dict[str, Any]], None]]" = (
    WeakKeyDictionary()
)
"""For a program as it was read from a model's files: what stores an executable, given its options."""


class Program(Graph, PickledAsTraced):
    """What `NetBuilder.build` returns."""

    methods: ClassVar[dict[str, Callable[..., Any]]] = {}
    """More methods, which CINN's interface registers."""

    def compile(
        self,
        target: str = "cpu",
        outputs: Sequence[Variable | str] | Variable | None = None,
        *,
        schedule: str | None = None,
        knobs: Mapping[str, Any] | None = None,
        fuse: bool = True,
        optimize: bool = True,
        prefer: str = "high_precision",
        progress: Callable[[int, int], object] | None = None,
    ) -> Executable:
        """Compile what `outputs` need; by default they are the program's own.

        `schedule` names a schedule for every kernel that it is registered for, and `knobs` sets
        the knobs of the schedules that have them. `fuse=False` gives each operator its own kernel,
        and `optimize=False` leaves out the graph passes. `prefer="fast"` allows what
        trades accuracy for speed, such as Winograd's algorithm and TF32. `progress` is called
        with the number of kernels that are compiled, and the number of all.
        """
        program: Graph = self.returning(outputs)
        request = Request.of(target, schedule, knobs)
        arguments.one_of("compile: prefer", prefer, PREFERENCES[:2])
        if progress is not None and not callable(progress):
            raise arguments.refuse("compile: progress", progress, "a function of two numbers")
        request = replace(request, prefer=prefer, progress=progress)
        with request.target.building(len(program.nodes)):
            if optimize:
                program = optimise(program, request.target, prefer)
            executable = Executable(program, program.outputs, request, fuse)
        if (keep := keepers.get(self)) is not None:
            options = {"outputs": outputs, "schedule": schedule, "knobs": knobs, "prefer": prefer}
            keep(executable, options | {"target": target, "fuse": fuse, "optimize": optimize})
        return executable

    def __getitem__(self, position: int) -> Any:
        """A node, as CINN's `Instruction`."""
        return self.get_instruction(position)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name.startswith("_"):
            plugins.load(plugins.PROGRAM_METHODS)
        if name not in self.methods:
            raise AttributeError(f"Program has no attribute {name!r}")
        return partial(self.methods[name], self)

    def __copy__(self) -> "Program":
        return replace(self)
