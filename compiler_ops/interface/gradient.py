"""`co.grad`: the backward of an operator, as another operator."""

import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import te
from compiler_ops.declaration import arguments
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.open_extents import OpenExtent, open_extents_in
from compiler_ops.declaration.samples import Maker, Sample, Tolerance, usual_tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.tracer import Tracer
from compiler_ops.errors import ArgumentError, Error, UnsupportedError
from compiler_ops.gradients.reverse import gradients
from compiler_ops.graph import Node, Variable
from compiler_ops.interface import dispatch
from compiler_ops.interface.calls import specs_of
from compiler_ops.interface.operator import Operator
from compiler_ops.lru import Lru
from compiler_ops.targets.execution_plan import RELATIONS

Call = tuple[tuple[Any, ...], dict[str, Any]]

_counts: Lru[int] = Lru(1024)
"""For each form of call, how many of its positional arguments are the forward's."""


class Gradient(Operator):
    """What `co.grad` returns."""

    def __init__(self, forward: Operator) -> None:
        own = forward.definition
        names = (_free_name(own, stem) for stem in ("upstream", "wrt", "for_results"))
        self.forward, self.backward = forward, _Backward(own, *names)
        super().__init__(self.backward.definition())

    def __reduce__(self) -> Any:
        return grad, (self.forward,)


def grad(operator: Operator) -> Gradient:
    """The backward of an operator, derived from its declaration. It is an operator like any other.

    It takes the forward's inputs, then a gradient for each result, and the attributes by name. It
    gives a tuple with the gradient of each float input, or of those that `wrt=` names. A result's
    gradient may be None, for zeros, and those of results that are no floats may all be left out.
    """
    if not isinstance(operator, Operator):
        raise arguments.refuse("grad: operator", operator, "one made by @co.operator")
    if operator.definition.mutates:
        raise UnsupportedError(f"grad: {operator.name} changes its inputs, so it has no gradient")
    if "_gradient" not in vars(operator):
        vars(operator)["_gradient"] = Gradient(operator)
    return vars(operator)["_gradient"]


@dataclass(frozen=True)
class _Backward:
    forward: Definition
    upstream: str
    """The name of the input that lists the results' gradients."""
    wrt: str
    """That of the attribute that names the inputs to differentiate by."""
    of: str
    """That of the one that says which results the gradients are for, if some were None."""

    def definition(self) -> Definition:
        forward, declare = self.forward, self.forward.declaration

        def declaration(**given: Any) -> tuple[te.Tensor, ...]:
            return self._derived(declare, **given)

        declaration.__name__ = declaration.__qualname__ = f"grad_{forward.name}"
        declaration.__doc__ = f"The gradients of `{forward.name}`."
        declaration.__signature__ = self._signature()  # type: ignore[attr-defined]
        return Definition(
            declaration.__name__,
            declaration,
            self._reference,
            dtypes=forward.dtypes and (_floats(forward.dtypes) or forward.dtypes),
            check=self._check,
            samples=forward.samples and self._samples,
            tolerance=self._tolerance,
            runtime_scalars=forward.runtime_scalars,
            aliases=forward.aliases,
            widens=True,
            unrounded=forward.unrounded,
            integers=forward.integers,
            fixed_shapes=forward.fixed_shapes,
            arrange=self.arranged,
        )

    def _signature(self) -> inspect.Signature:
        own, kinds = self.forward.signature.parameters, inspect.Parameter
        inputs = [own[name] for name in self.forward.inputs]
        upstream = kinds(
            self.upstream, kinds.POSITIONAL_OR_KEYWORD, default=None, annotation=Sequence[te.Tensor]
        )
        attributes = [
            own[name].replace(kind=kinds.KEYWORD_ONLY) for name in self.forward.attributes
        ]
        choices = [kinds(name, kinds.KEYWORD_ONLY, default=None) for name in (self.wrt, self.of)]
        return inspect.Signature([*inputs, upstream, *attributes, *choices])

    # A call's arguments

    def arranged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """With the results' gradients, which end the positional arguments, in one list."""
        if self.upstream in kwargs or not args:
            return tuple(args), dict(kwargs)
        is_listed = isinstance(args[-1], list | tuple) and any(map(_is_tensor, args[-1]))
        count = len(args) - 1 if is_listed else self._input_count(args, kwargs)
        upstream = args[-1] if is_listed else args[count:]
        args, named = self._forward_call(args[:count], kwargs)
        named[self.upstream] = [g for g in upstream if g is not None] or None
        if any(g is None for g in upstream):
            named[self.of] = tuple(g is not None for g in upstream)
        return args, named

    def _forward_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        forward = self.forward
        args, kwargs = forward.arrange(args, kwargs) if forward.arrange else (args, kwargs)
        count = len(forward.inputs)
        if len(args) > count + len(forward.attributes):
            return tuple(args), dict(kwargs)  # For the error.
        return tuple(args[:count]), dict(
            zip(forward.attributes, args[count:], strict=False), **kwargs
        )

    def _input_count(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
        """Optional inputs may be left out, and the number of results says whether they were."""
        forward = self.forward
        own = forward.signature.parameters
        positional = [name for name in forward.inputs if name not in kwargs]
        least = sum(own[name].default is own[name].empty for name in positional)
        most = len(args) - 1 if forward.arrange else min(len(positional), len(args) - 1)
        if most <= least and not forward.arrange:
            return least
        skipped = (*RESERVED, self.wrt, self.of)
        named = {name: value for name, value in kwargs.items() if name not in skipped}
        key = forward, *map(_form, args), *((name, _form(x)) for name, x in named.items())
        if (known := _counts.get(key)) is not None:
            return known
        for count in range(most, min(least, most) - 1, -1):
            with suppress(Error):
                results = self.results_for(args[:count], named)
                if len(args) - count in (len(results), len(_floats([x.dtype for x in results]))):
                    return _counts.put(key, count)
        return most  # The check says what is wrong.

    def results_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Spec]:
        given, attributes = self.forward.bind(args, kwargs)
        variables = {name: x.spec for name, x in given.items() if isinstance(x, Variable)}
        return self._traced(specs_of(self.forward, given | variables), attributes)[1]

    def _traced(
        self, specs: Mapping[str, Spec], attributes: Mapping[str, Any]
    ) -> tuple[Any, list[Spec], Sequence[int]]:
        """The forward's attributes after its check, its results, and which of them are trimmed."""
        shapes = [spec.shape for spec in specs.values()]
        extents = open_extents_in(*shapes, *attributes.values())
        names = {str(name) for extent in extents for name in extent.form.leaves()}
        normal, tracer = self.forward.validate(specs, attributes, names), Tracer()
        inputs = {}
        for name, spec in specs.items():
            buffer = declare_buffer([*map(tracer.table.variable, spec.shape)], spec.dtype, name)
            inputs[name] = Variable(name, buffer, table=tracer.table)
        node = Node.of(self.forward, inputs, normal, lambda: "result", tracer)
        trims = node.trace.trims
        return normal, [x.spec for x in node.outputs[: len(node.outputs) - len(trims)]], trims

    def _check(self, **given: Any) -> dict[str, Any]:
        forward = self.forward
        upstream, wrt, of = given.pop(self.upstream) or [], given.pop(self.wrt), given.pop(self.of)
        specs = _flat(forward, given)
        attributes = {name: given[name] for name in forward.attributes}
        normal, results, trims = self._traced(specs, attributes)
        for each in normal.assumptions:  # They become conditions of this call too.
            if not RELATIONS[each.relation](OpenExtent(each.form), 0):
                raise ArgumentError(f"the shapes do not fit; expected {each.expected}")
        for name in forward.seeds:
            if not normal[name]:
                raise arguments.refuse(name, 0, "the seed of the forward call, which is not 0")
        numbers = _numbered(len(upstream), of, results)
        for number, spec in zip(numbers, upstream, strict=True):
            result = results[number]
            if result.dtype in dtypes.FLOATS and not _fits(spec, result, number in trims):
                raise ArgumentError(
                    f"the gradient of result {number} is {spec}; expected floats of the result's "
                    f"shape, {list(result.shape)}"
                )
        flags = tuple(number in numbers for number in range(len(results)))
        return {
            **normal,
            self.wrt: self._wanted(wrt, specs),
            self.of: None if all(flags) else flags,
        }

    def _wanted(self, wrt: Any, specs: Mapping[str, Spec]) -> tuple[str, ...] | None:
        floats = [name for name, spec in specs.items() if spec.dtype in dtypes.FLOATS]
        if not floats:
            raise ArgumentError("no input is a float; expected one to differentiate by")
        if wrt is None:
            return None
        names = wrt if isinstance(wrt, list | tuple) else [wrt]
        found = [[x for x in floats if name in (x, x.partition("[")[0])] for name in names]
        if not found or not all(found):
            raise arguments.refuse(
                self.wrt, wrt, f"names among those of the float inputs, {floats}"
            )
        return tuple(name for own in found for name in own)

    # The declaration

    def _derived(self, declare: Any, /, **given: Any) -> tuple[te.Tensor, ...]:
        upstream = iter(given.pop(self.upstream, ()))
        wrt, of = given.pop(self.wrt), given.pop(self.of)
        inputs = _flat(self.forward, given)
        wanted = wrt or [name for name, x in inputs.items() if str(x.dtype) in dtypes.FLOATS]
        own = upstream if of is None else (next(upstream) if flag else None for flag in of)
        return tuple(gradients(lambda: declare(**given), [inputs[name] for name in wanted], own))

    # For the tests, the tuner and an export's self-check

    def _samples(self, make: Maker) -> list[Sample]:
        assert self.forward.samples is not None
        made = []
        for sample in self.forward.samples(make):
            given, attributes = self.forward.bind(sample.args, sample.kwargs)
            results = self.results_for(sample.args, sample.kwargs)
            upstream = [make(x.shape, -1, 1, x.dtype) for x in results]
            inputs = self.forward.grouped(given)
            made.append(Sample(**inputs, **attributes, **{self.upstream: upstream}))
        return made

    def _reference(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, ...]:
        """The derived loops as they are written, in float64 if the forward takes that.

        It is a reference for schedules and targets. Finite differences check the derivation.
        """
        if "float64" in (self.forward.dtypes or ["float64"]):
            args, kwargs = _widened(args), {name: _widened(x) for name, x in kwargs.items()}
        plain = _plain_twin(self)
        return dispatch.call(plain, args, kwargs | {"schedule": "serial"})

    def _tolerance(self, dtype: str, sample: Sample) -> Sequence[Tolerance]:
        """A gradient's terms may cancel, so its error follows its largest element."""
        usual = 4 * usual_tolerance(dtype, sample).relative
        found = self._reference(*sample.args, **sample.kwargs)
        sizes = (np.abs(x[np.isfinite(x)].astype(np.float64)).max(initial=1) for x in found)
        return [Tolerance(usual, usual * float(size)) for size in sizes]


@functools.lru_cache(256)
def _plain_twin(backward: _Backward) -> Definition:
    """It has no schedules of its own, and no tuning records."""
    own = backward.definition()
    return replace(own, name=f"{own.name}_reference")


def _free_name(forward: Definition, stem: str) -> str:
    """A second derivative has `upstream_2` beside `upstream`."""
    names = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
    return next(name for name in names if name not in forward.signature.parameters)


def _flat(forward: Definition, given: Mapping[str, Any]) -> dict[str, Any]:
    return forward.flattened({n: given[n] for n in forward.inputs if given.get(n) is not None})


def _numbered(count: int, flags: Any, results: Sequence[Spec]) -> list[int]:
    """The result that each of so many gradients is for."""
    flags = [True] * count if flags is None else list(flags)
    floats = [number for number, result in enumerate(results) if result.dtype in dtypes.FLOATS]
    numbers = range(len(results)) if len(flags) == len(results) else floats
    if len(flags) != len(numbers) or sum(flags) != count:
        raise ArgumentError(
            f"there are {len(flags)} gradients after the inputs; expected one for each result: "
            + ", ".join(map(str, results))
        )
    return [number for number, flag in zip(numbers, flags, strict=True) if flag]


def _fits(gradient: Spec, result: Spec, is_trimmed: bool) -> bool:
    rows = gradient.shape[:1] if is_trimmed and gradient.ndim else result.shape[:1]
    return gradient.dtype in dtypes.FLOATS and gradient.shape == (*rows, *result.shape[1:])


def _floats(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name in dtypes.FLOATS)


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def _form(value: Any) -> Any:
    """A key for what may decide how many results a call has."""
    if isinstance(value, list | tuple) and any(map(_is_tensor, value)):
        return tuple(map(_form, value))
    if not _is_tensor(value):
        return frozen(value)
    spec = value.spec if isinstance(value, Variable) else value
    return *map(str, spec.shape), str(spec.dtype)


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    is_float = isinstance(value, np.ndarray) and value.dtype.name in dtypes.FLOATS
    return value.astype(np.float64) if is_float else value
