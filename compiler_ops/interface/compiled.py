"""What `Operator.compile` returns: an executable that knows its call, and so has a gradient."""

from compiler_ops import dtypes
from compiler_ops.compiler.executable import Executable
from compiler_ops.errors import UnsupportedError
from compiler_ops.interface.calls import Call


class CompiledOperator(Executable):
    def __init__(self, call: Call) -> None:
        program = call.program()
        super().__init__(program, program.outputs, call.request)
        self._attributes = dict(call.given)

    def _backward(self) -> Executable:
        from compiler_ops.interface.gradient import Gradient
        from compiler_ops.interface.operator import Operator

        definition = self.program.nodes[0].definition
        if definition.mutates:
            raise UnsupportedError("it changes its inputs")
        if self.program.trims:
            raise UnsupportedError("the length of a result depends on data")
        if not (upstream := [x.spec for x in self.outputs if x.type() in dtypes.FLOATS]):
            raise UnsupportedError("no result is a float")
        gradient = Gradient(Operator(definition))
        inputs = definition.grouped(
            {name: x.spec for name, x in self.program.nodes[0].inputs.items()}
        )
        # A seed is a run-time scalar, so any stands for that of the forward call.
        seeds = {name: self._attributes[name] or 1 for name in definition.seeds}
        given = self._attributes | seeds | inputs | {gradient.backward.upstream: upstream}
        return gradient.compile(**given, target=self._target)
