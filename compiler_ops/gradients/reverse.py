"""Walks a declaration's stages from its results back to its inputs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import identity, ir, static, te, tirx
from compiler_ops.declaration.backward import Hints, OwnBackward, collecting_hints
from compiler_ops.declaration.extents import is_same
from compiler_ops.declaration.formulas import is_load, tensors_read
from compiler_ops.declaration.irregular import Scan, Scatter, irregular_of
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.declaration.spec import describe
from compiler_ops.declaration.translate import TensorKey, key_of
from compiler_ops.declaration.trimming import Trimmed
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.gradients import stages
from compiler_ops.gradients.chain_rule import Adjoint, backpropagate
from compiler_ops.gradients.reads import Read, gathered, scattered
from compiler_ops.gradients.recurrences import Gradients
from compiler_ops.gradients.rewriting import (
    Rewriter,
    axes_over,
    converted,
    is_float,
    tensor_of,
    variables,
    where,
)
from compiler_ops.gradients.stages import Formulas


def gradients(
    declare: Callable[[], Any], inputs: Sequence[te.Tensor], upstream: Iterable[te.Tensor | None]
) -> list[te.Tensor]:
    """The gradient of each input, in its dtype, from that of each tensor that `declare` returns."""
    with collecting_hints() as hints:
        declared = as_tuple(declare())
        results = [x.padded if isinstance(x, Trimmed) else x for x in declared]
        given = [
            _with_rows(g, x.padded) if isinstance(x, Trimmed) and g is not None else g
            for x, g in zip(declared, upstream, strict=True)
        ]
        return _Walk(inputs, hints).run(results, given)


def _with_rows(gradient: te.Tensor, padded: te.Tensor) -> te.Tensor:
    """The gradient of a trimmed result may be trimmed too."""
    if not is_float(padded) or _is_like(gradient, padded):
        return gradient
    rows = gradient.shape[0]
    return tensor_of(padded.shape, lambda *i: where([i[0] < rows], gradient(*i)), "padded_grad")


class _Walk:
    """A maker is what makes tensors: an operation, or a part that has its own backward."""

    def __init__(self, inputs: Sequence[te.Tensor], hints: Hints) -> None:
        self._inputs, self._rewriter = inputs, Rewriter(hints)
        # A backward that runs may add more, which are for the next derivative.
        self._backwards = dict(hints.backwards)
        self._varying = set(map(key_of, inputs))
        self._reads: defaultdict[TensorKey, list[Read]] = defaultdict(list)

    def run(self, results: Sequence[te.Tensor], upstream: Gradients) -> list[te.Tensor]:
        makers = self._makers_of(results)
        for result, given in zip(results, upstream, strict=True):
            self._add_whole(result, given)
        for maker in reversed(makers):
            own = [
                self._adjoint(tensor) if _key(self._maker(tensor)) == _key(maker) else None
                for tensor in self._results_of(maker)
            ]
            if any(adjoint is not None for adjoint in own):
                self._step(maker, own)
        return [_as(self._adjoint(x), x, str(x.dtype), self._rewriter) for x in self._inputs]

    def _makers_of(self, results: Sequence[te.Tensor]) -> list[Any]:
        """Those whose results vary with the inputs, each after the ones that it reads."""
        done: set[Hashable] = set()
        order, pending = [], list(map(self._maker, results))
        while pending:
            maker = pending[-1]
            sources = [] if _key(maker) in done else _sources_of(maker)
            if missing := [m for m in map(self._maker, sources) if _key(m) not in done]:
                pending += missing
                continue
            done.add(_key(pending.pop()))
            if not self._varying.isdisjoint(map(key_of, sources)):
                self._varying.update(map(key_of, self._results_of(maker)))
                order.append(maker)
        return order

    def _maker(self, tensor: te.Tensor) -> Any:
        return self._backwards.get(key_of(tensor), tensor.op)

    @staticmethod
    def _results_of(maker: Any) -> Sequence[te.Tensor]:
        if isinstance(maker, OwnBackward):
            return maker.results
        return [maker.output(number) for number in range(maker.num_outputs)]

    def _step(self, maker: Any, upstream: Gradients) -> None:
        results, rewriter = self._results_of(maker), self._rewriter
        if isinstance(maker, OwnBackward):
            self._own_step(maker, upstream)
            return
        form = irregular_of(maker)
        try:
            if isinstance(maker, te.ComputeOp):
                found = [stages.of_compute(rewriter, maker, upstream)]
            elif isinstance(form, Scan):
                found = [stages.of_scan(rewriter, form, results, upstream)]
            elif isinstance(form, Scatter):
                found = stages.of_scatter(rewriter, form, results[0], upstream[0])
            else:
                raise UnsupportedError("it is a serial body")
            for formulas in found:
                self._add_reads(formulas)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"the stage {maker.name} cannot be differentiated, as {error}; give it a backward "
                "with co.with_backward"
            ) from None

    def _own_step(self, own: OwnBackward, upstream: Gradients) -> None:
        filled = (
            _as(g, x, dtypes.computed_in(str(x.dtype)), self._rewriter) if is_float(x) else None
            for g, x in zip(upstream, own.results, strict=True)
        )
        given = own.backward(*filled)
        given = [given] if isinstance(given, te.Tensor) else given
        if (
            not isinstance(given, list | tuple)
            or len(given) != len(own.inputs)
            or not all(g is None or _is_like(g, x) for g, x in zip(given, own.inputs, strict=True))
        ):
            shapes = ", ".join(describe([*x.shape], "") for x in own.inputs)
            raise ArgumentError(
                f"the backward of {own.results[0].op.name} gives {brief(given)}; expected a float "
                f"tensor or None for each of its inputs, of shapes {shapes}"
            )
        for tensor, gradient in zip(own.inputs, given, strict=True):
            self._add_whole(tensor, gradient)

    def _add_whole(self, tensor: te.Tensor, gradient: te.Tensor | None) -> None:
        if gradient is not None and is_float(tensor):
            nest = axes_over(tensor.shape)
            place = variables(nest)
            self._add_reads(Formulas(nest, [(tensor(*place), Adjoint(gradient(*place)))]))

    def _add_reads(self, formulas: Formulas) -> None:
        def varies(leaf: ir.Expr) -> bool:
            return is_load(leaf) and key_of(leaf.args[0]) in self._varying

        if any(static(axis.extent) == 0 for axis in formulas.nest):
            return
        hints = self._rewriter.hints
        for load, adjoint in backpropagate(formulas.seeds, varies, hints, formulas.stored):
            tensor, *positions = load.args
            has_backward = key_of(tensor) in self._backwards
            if not has_backward and (padding := self._rewriter.without_padding(load)) is not load:
                # Straight to the image, so that no gradient is computed for its border.
                self._add_reads(Formulas(formulas.nest, [(padding, adjoint)]))
            else:
                self._reads[key_of(tensor)].append(Read(formulas.nest, positions, adjoint))

    def _adjoint(self, tensor: te.Tensor) -> te.Tensor | None:
        """Its gradient in the dtype of its arithmetic, once all its readers have been walked."""
        reads, rewriter = self._reads.pop(key_of(tensor), []), self._rewriter
        if not reads or 0 in map(static, tensor.shape):
            return None
        element, name = axes_over(tensor.shape, "j"), f"{tensor.op.name}_grad"
        found = [gathered(rewriter, read, element, name) for read in reads]
        terms = [term for term in found if term is not None]
        zero = tirx.FloatImm(dtypes.computed_in(str(tensor.dtype)), 0)
        value = functools.reduce(tirx.Add, terms) if terms else zero
        is_copy = is_load(value) and _is_like(value.args[0], tensor)
        if is_copy and [*map(identity, value.args)][1:] == [*map(identity, variables(element))]:
            total = value.args[0]
        else:
            total = rewriter.compute(element, value, name)
        for read, term in zip(reads, found, strict=True):
            total = scattered(rewriter, read, total, name) if term is None else total
        return total


def _key(maker: Any) -> Hashable:
    return maker if isinstance(maker, OwnBackward) else identity(maker)


def _sources_of(maker: Any) -> Sequence[te.Tensor]:
    if isinstance(maker, te.ComputeOp):
        return [tensor for body in maker.body for tensor in tensors_read(body)]
    if isinstance(maker, te.PlaceholderOp):
        return []
    return list(maker.inputs)


def _is_like(gradient: object, tensor: te.Tensor) -> bool:
    if not isinstance(gradient, te.Tensor) or not is_float(gradient):
        return False
    return gradient.ndim == tensor.ndim and all(map(is_same, gradient.shape, tensor.shape))


def _as(gradient: te.Tensor | None, like: te.Tensor, dtype: str, rewriter: Rewriter) -> te.Tensor:
    if gradient is not None and gradient.dtype == dtype:
        return gradient
    axes = axes_over(like.shape)
    value = tirx.FloatImm(dtype, 0) if gradient is None else gradient(*variables(axes))
    return rewriter.compute(axes, converted(value, dtype), f"{like.op.name}_grad")
