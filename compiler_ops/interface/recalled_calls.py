"""Serves built-in operators from the cache on disk, in a process that has not imported the compiler.

One entry lists their outlines. Each other one is a call's executable, under its shapes and arguments.
"""

import copy
import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from compiler_ops import plugins
from compiler_ops.declaration.outline import Arrange, Outline
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface import recalling
from compiler_ops.interface.stand_ins import (
    StandIn,
    become,
    compiler_is_imported,
    realised,
)
from compiler_ops.targets import disk_cache
from compiler_ops.targets.execution_plan import cut_rows

MOST_CALLS = 512
MOST_OF_A_FAMILY = 16
"""Calls that a process writes, so that a stream of sizes or of scalars does not fill the cache."""

_SPELLINGS = "compiler_ops.declaration.spellings"
_FIELDS = ("name", "inputs", "lists", "integers", "unrounded", "mutates", "any_dtype")

Served = tuple[Sequence[Any], Mapping[str, Any], Sequence[Spec]]
"""A call's arguments, with its inputs left blank, and the specs of those."""

_stand_ins: dict[tuple[str, str], "_OperatorStandIn"] = {}
_outlines: dict[int, "StoredOutline"] = {}
_families: dict[str, list[str]] = {}
_served: dict[str, list[Served]] = {}


@dataclass(frozen=True, eq=False)
class StoredOutline(Outline):
    name: str
    inputs: tuple[str, ...]
    lists: Sequence[str]
    integers: Sequence[str]
    unrounded: Sequence[str]
    mutates: Sequence[str]
    any_dtype: bool
    arrange: Arrange | None
    public_name: str

    def operator(self) -> Any:
        return getattr(plugins.load(plugins.OPERATORS), self.public_name)

    def whole(self) -> Any:
        return self.operator().definition


class _OperatorStandIn(StandIn):
    _real_class = "compiler_ops.interface.operator:Operator"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if compiler_is_imported():
            return realised(self)(*args, **kwargs)
        return _dispatch()(_outlines[id(self)], args, kwargs)

    def _real(self) -> Any:
        return _outlines[id(self)].operator()


def operator_named(name: str) -> Any:
    """A stand-in for a built-in operator, or None if the compiler must be asked."""
    index = _stored_index() if recalling.may_serve() else None
    if not index or name not in index:
        return None
    fields = dict(index[name])
    place, arrange = (fields.pop("module"), fields["name"]), fields.pop("arrange")
    stand_in = _stand_ins.setdefault(place, _OperatorStandIn())
    fields |= {"inputs": tuple(fields["inputs"]), "arrange": arrange and _spelling(arrange)}
    _outlines.setdefault(id(stand_in), StoredOutline(**fields, public_name=name))
    return None if compiler_is_imported() else stand_in  # Another thread may have begun to.


def adopted(operator: Any) -> Any:
    """A newly declared operator, in the object that has stood in for it if there is one."""
    if (stand_in := _stand_ins.pop(_place_of(operator.definition), None)) is None:
        return operator
    become(stand_in, operator)
    return stand_in


def key_for(
    outline: Outline, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[np.ndarray]
) -> str | None:
    """None for a call that is not kept.

    Which kernel a call gets depends on the calls like it before it, so the key covers those too.
    """
    is_built_in = type(outline) is StoredOutline or outline in _built_in_definitions()
    if not (is_built_in and recalling.is_on() and all(x.flags.c_contiguous for x in inputs)):
        return None
    try:
        call = f"{recalling.plain(_blanked(outline, args, kwargs))} {[x.shape for x in inputs]}"
    except recalling.NotPlain:
        return None
    family = f"{outline.name} {[(x.ndim, x.dtype) for x in inputs]}"
    if call not in (earlier := _families.get(family, [])):
        if len(earlier) >= MOST_OF_A_FAMILY or sum(map(len, [*_families.values()])) >= MOST_CALLS:
            return None
        _families[family] = earlier = [*earlier, call]
    return recalling.key_of("call", family, *earlier[: earlier.index(call) + 1])


def keep(key: str, executable: Any, form: Any, scalars: Mapping[str, float]) -> None:
    """`form` is what the operator makes of results that are numbers."""
    kind = type(form)
    is_known = kind in (int, list, tuple) or kind.__module__ == _SPELLINGS
    if is_known and recalling.may_keep(executable) and disk_cache.read(key) is None:
        recalling.keep(key, executable, form=kind.__name__, scalars=dict(scalars))
    if is_known and disk_cache.has(key) and disk_cache.read(_index_key()) is None:
        disk_cache.write(_index_key(), _index())


def recall(
    outline: StoredOutline,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray],
) -> Any:
    """What `eager.prepared` gave for this call in an earlier process, or None."""
    key = key_for(outline, args, kwargs, inputs)
    if key is None or (entry := disk_cache.read(key)) is None:
        return None
    specs = [Spec(x.shape, x.dtype.name) for x in inputs]
    call = *copy.deepcopy(_blanked(outline, args, kwargs)), specs
    _served.setdefault(outline.name, []).append(call)

    def compile_again() -> Any:
        from compiler_ops.interface.calls import Call
        from compiler_ops.interface.compiled import CompiledOperator

        return CompiledOperator(Call.of(outline.whole(), *call))

    executable = recalling.RecalledExecutable(entry, compile_again)
    plan = executable.plan([x.shape for x in inputs], entry["scalars"])
    return plan, _pack(entry["form"], executable._listing.trims), None, ()


def served(definition: Outline) -> Sequence[Served]:
    """The calls that were recalled, and that the compiler has not yet been told of."""
    is_pending = definition.name in _served and definition in _built_in_definitions()
    return _served.pop(definition.name, ()) if is_pending else ()


def _blanked(
    outline: Outline, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def blank(name: str | None, value: Any) -> Any:
        if name is None or value is None:
            return value
        return [0] * len(value) if name in outline.lists else 0

    names, by_name = outline.inputs, outline.inputs[len(args) :]
    return (
        [blank(names[n] if n < len(names) else None, value) for n, value in enumerate(args)],
        {name: blank(name if name in by_name else None, value) for name, value in kwargs.items()},
    )


def _pack(form: str, trims: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    forms: dict[str, Any] = {"int": itemgetter(0), "list": list, "tuple": tuple}
    pack = forms.get(form) or _spelling(form)._make
    return (lambda results: pack(cut_rows(results, trims))) if trims else pack


def _spelling(name: str) -> Any:
    return pkgutil.resolve_name(f"{_SPELLINGS}:{name}")


def _place_of(definition: Any) -> tuple[str, str]:
    return getattr(definition.declaration, "__module__", ""), definition.name


def _built_in_operators() -> dict[str, Any]:
    """There are none while they are being imported, or before."""
    module = sys.modules.get(plugins.OPERATORS)
    return vars(module).get("_operators", {}) if module else {}


def _built_in_definitions() -> set[Outline]:
    return _definitions_of(len(_built_in_operators()))


@functools.cache
def _definitions_of(count: int) -> set[Outline]:
    return {operator.definition for operator in _built_in_operators().values()}


def _index() -> dict[str, Any]:
    definitions = {name: each.definition for name, each in _built_in_operators().items()}
    return {
        name: {
            **{field: getattr(each, field) for field in _FIELDS},
            "lists": sorted(each.lists),
            "module": _place_of(each)[0],
            "arrange": each.arrange and each.arrange.__name__,
        }
        for name, each in definitions.items()
        if each.arrange is None or each.arrange.__module__ == _SPELLINGS
    }


def _index_key() -> str:
    return disk_cache.key_of("the built-in operators")


@functools.cache
def _stored_index() -> dict[str, Any] | None:
    return disk_cache.read(_index_key())


@functools.cache
def _dispatch() -> Callable[..., Any]:
    return pkgutil.resolve_name("compiler_ops.interface.dispatch:call")
