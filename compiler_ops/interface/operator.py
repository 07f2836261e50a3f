"""`@co.operator`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compiler_ops.compiler.executable import Executable
from compiler_ops.declaration.definition import Declared, Definition
from compiler_ops.declaration.outline import Arrange
from compiler_ops.declaration.samples import Invalids, Samples, Tolerance
from compiler_ops.declaration.workloads import Workloads
from compiler_ops.dtypes import ALL, type_of
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.interface import catalog, dispatch, eager, recalled_calls
from compiler_ops.schedules import candidate
from compiler_ops.schedules.pattern import Pattern


class Operator(Declared):
    """A declared operator. Calling it runs it, and also takes `target`, `out`, `schedule`, `knobs`."""

    __qualname__: str

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        functools.update_wrapper(self, definition.declaration, updated=())

    @property
    def name(self) -> str:
        return self.definition.name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(self.definition, args, kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """Compile for a call's arguments without running it. An input may be a `co.Spec`."""
        if "out" in kwargs:
            raise ArgumentError(
                f"{self.name}: compile takes no out; pass it to the executable's run()"
            )
        return eager.compile_call(self.definition, args, kwargs)

    def infer(self, /, *args: Any, **kwargs: Any) -> Any:
        """The `co.Spec` of each result, for a call's arguments. An input may be a `co.Spec`."""
        node = eager.trace_call(self.definition, args, kwargs)
        return node.trace.form_of([variable.spec for variable in node.results])

    def schedule(
        self, target: str, **options: Any
    ) -> Callable[[Callable[..., None]], candidate.Candidate]:
        """`co.schedule` for this operator."""
        return candidate.schedule(target, operator=self, **options)

    def __reduce__(self) -> str:
        return self.__qualname__  # Pickled by name, as a function is.

    def __repr__(self) -> str:
        return f"<operator {self.definition.usage}>"


def operator(
    declaration: None = None,
    *,
    reference: Callable[..., Any] | None = None,
    name: str | None = None,
    pattern: str | None = None,
    dtypes: Sequence[Any] | None = None,
    check: Callable[..., Mapping[str, Any] | None] | None = None,
    samples: Samples | None = None,
    invalid: Invalids | None = None,
    tolerance: Callable[..., Tolerance | Sequence[Tolerance]] | None = None,
    runtime_extents: Mapping[str, Sequence[str | None]] | None = None,
    runtime_scalars: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    widens: bool = False,
    any_dtype: bool = False,
    unrounded: Sequence[str] = (),
    integers: Sequence[str] = (),
    named_by: str | None = None,
    mutates: Sequence[str] = (),
    seeds: Sequence[str] = (),
    fixed_shapes: Sequence[str] = (),
    arrange: Arrange | None = None,
    workloads: Workloads | None = None,
) -> Callable[[Callable[..., Any]], Operator]:
    """Make an operator from a function that takes `te` tensors and returns `te.compute` results.

    Its leading positional parameters are the inputs, optional if they default to None. The
    keyword-only ones, and those annotated with another type than `te.Tensor`, are attributes.
    An input annotated `Sequence[te.Tensor]` takes a list of tensors.

    Args:
        reference: The same function on NumPy arrays, to check against. No call runs it.
        pattern: The pattern kind, if it should not be inferred from the loops.
        dtypes: What the first input may be, and what the tests try. By default anything is
            accepted, and float32 is tested.
        check: Takes a `Spec` for each input and every attribute, all by name. It raises
            `ArgumentError`, or returns the attributes that it has normalised.
        samples: Takes a `Maker` and yields a `Sample` for each test call.
        invalid: Takes a `Maker` and yields an `Invalid` for each call that must be refused.
        tolerance: Takes the result's dtype and the `Sample`, and returns a `Tolerance`, or one
            for each result.
        runtime_extents: For some inputs, a name or None for each leading axis. A named extent may
            change without a recompile, and axes with one name must agree.
        runtime_scalars: Attributes that may change without a recompile. The declaration gets each
            as a float64 variable.
        aliases: Other keywords for some attributes.
        widens: Keep a float32 result float32 when the inputs are 16-bit floats.
        any_dtype: The operator only moves the elements of its one input, and leaves an extra last
            axis alone. It then runs on complex numbers, strings and any other fixed-size dtype.
        unrounded: Inputs for which a Python number is float64 or int64, and does not take the
            dtype of the first array.
        integers: Inputs that must have an integer dtype. A Python int or an empty list is int64.
        named_by: An attribute that gives the result's id in a graph.
        mutates: Inputs that a `co.scatter` or a `co.sequential` body changes in place. Such an operator
            may return nothing. Its reference changes its arguments too, and may be left out.
        seeds: Run-time scalars for which 0 means a fresh whole number below 2**53 on every run.
        fixed_shapes: Inputs whose extents are never open, such as a filter.
        arrange: Takes a call's `args` and `kwargs` and returns them in the declaration's form, if
            they may have another, as those of `einsum("ij,jk", a, b)` do.
        workloads: Takes a `Draw` and returns a `Race`: a typical large call, and its peers.
    """
    if declaration is not None or (reference is None and not mutates):
        raise ArgumentError(
            "operator: expected @co.operator(reference=...), with a NumPy function to test against"
        )

    def declare(function: Callable[..., Any]) -> Operator:
        new = Operator(
            Definition(
                name or function.__name__,
                function,
                reference or _no_reference,
                None if pattern is None else Pattern.named(pattern),
                None
                if dtypes is None
                else tuple(map(_name_of, [dtypes] if isinstance(dtypes, str) else dtypes)),
                check,
                samples,
                invalid,
                tolerance,
                runtime_extents or {},
                runtime_scalars,
                aliases or {},
                widens,
                any_dtype,
                unrounded,
                integers,
                named_by,
                mutates,
                seeds,
                fixed_shapes,
                arrange=arrange,
                workloads=workloads,
            )
        )
        catalog.declared[new.name] = new = recalled_calls.adopted(new)
        return new

    return declare


def _name_of(dtype: Any) -> str:
    """Only listing bfloat16 is no reason to import its package."""
    return dtype if isinstance(dtype, str) and dtype in ALL else type_of(dtype)


def _no_reference(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError("it changes its inputs, and has no reference")
