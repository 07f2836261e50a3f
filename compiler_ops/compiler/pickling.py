"""Sends operators, programs and executables to other processes.

A program goes as it was traced, so it computes the same there whatever its declarations would read.
"""

import contextlib
import copyreg
import dataclasses
import importlib
import io
import pickle
import secrets
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np

from compiler_ops import __version__
from compiler_ops._tvm import index, tirx, tvm, tvm_ffi
from compiler_ops.compiler.kernel import Kernel
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration.definition import Declared, Definition
from compiler_ops.errors import ArgumentError, Error, UnsupportedError, cause_of
from compiler_ops.graph import Graph
from compiler_ops.runtime import arrays
from compiler_ops.schedules import candidate
from compiler_ops.schedules.candidate import Candidate
from compiler_ops.targets import get_target
from compiler_ops.targets.base import Target

# Schedules and caches know a definition by identity, so one that comes again must be the same object.
_tokens: "weakref.WeakKeyDictionary[Definition, str]" = weakref.WeakKeyDictionary()
_definitions: "weakref.WeakValueDictionary[str, Definition]" = weakref.WeakValueDictionary()


def is_ours(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("compiler_ops.") and "<locals>" not in getattr(
        function, "__qualname__", ""
    )


class OperatorPickler(cloudpickle.Pickler):
    """Our operators go by name, as our schedules know them by identity. Users' go by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Declared):
            return _by_state(value, vars(value))
        if isinstance(value, Definition) and is_ours(value.declaration):
            return _by_name(value) or NotImplemented
        return super().reducer_override(value)


class PickledAsTraced:
    """A program or an executable."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduced(self, getattr(self, "program", self).name)  # type: ignore[union-attr]


def _reduced(thing: PickledAsTraced, name: str) -> tuple[Any, ...]:
    """The weights are left to the caller's own pickler."""
    pickler = _ProgramPickler(file := io.BytesIO(), keeps_schedules=isinstance(thing, Graph))
    try:
        pickler.dump(thing)
        pickler.dump(pickler.schedules())
    except (pickle.PickleError, TypeError, ValueError, AttributeError) as error:
        raise ArgumentError(
            f"{name}: an operator or its schedule holds something that cannot be pickled: "
            f"{cause_of(error)}; declare it at the top of a module, so that it goes by name"
        ) from error
    # One document for all the IR, since a variable must stay the same object in each of its uses.
    document = tvm.ir.save_json(
        tvm_ffi.structural_map(tvm_ffi.convert(pickler.nodes), (tirx.FloatImm, _parsable))
    )
    return _restored, (__version__, file.getvalue(), document, pickler.arrays)


class _ProgramPickler(OperatorPickler):
    def __init__(self, file: io.BytesIO, keeps_schedules: bool) -> None:
        super().__init__(file)
        self.nodes: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self._places: dict[int, tuple[bool, int]] = {}
        self._keeps_schedules = keeps_schedules
        self._by_value: list[Definition] = []

    def schedules(self) -> list[Candidate]:
        """Those that no import will register."""
        definitions = self._by_value * self._keeps_schedules
        return [each for each in candidate.registered() if each.operator in definitions]

    def persistent_id(self, value: Any) -> tuple[bool, int] | None:
        is_array = type(value) is np.ndarray
        if not is_array and not isinstance(value, tvm_ffi.Object):
            return None
        if id(value) not in self._places:
            held = self.arrays if is_array else self.nodes
            self._places[id(value)] = is_array, len(held)
            held.append(value)
        return self._places[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PickledAsTraced):
            return _by_state(value, value.__getstate__())
        if isinstance(value, Kernel):
            return _by_state(value, vars(value) | {"binary": None})
        if isinstance(value, Target):
            with contextlib.suppress(Error):
                if get_target(value.name) is value:
                    return _target_named, (value.name,)
        if isinstance(value, Candidate) and not self._keeps_schedules:
            spent = {"function": None, "when": None, "declaration": None, "fits": None}
            return _by_state(value, vars(value) | spent)  # It has been applied.
        if isinstance(value, Definition):
            return _by_name(value) or self._definition_by_value(value)
        return super().reducer_override(value)

    def _definition_by_value(self, definition: Definition) -> tuple[Any, ...]:
        self._by_value.append(definition)
        _definitions[token := _tokens.setdefault(definition, secrets.token_hex())] = definition
        fields = {
            field.name: getattr(definition, field.name) for field in dataclasses.fields(definition)
        }
        return _definition_for, (token,), fields, None, None, _fill_if_new


def _parsable(constant: tirx.FloatImm) -> Any:
    """TVM writes a subnormal float64 that it cannot read back, so that goes as its bits."""
    if not 0 < abs(constant.value) < sys.float_info.min:
        return constant
    bits = index(int(np.float64(constant.value).view(np.int64)))
    return tirx.reinterpret("float64", bits).astype(constant.ty.dtype)


def _by_state(value: Any, state: Any) -> tuple[Any, ...]:
    """As if it had no `__reduce__`."""
    return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]


def _by_name(definition: Definition) -> tuple[Any, ...] | None:
    module = getattr(definition.declaration, "__module__", None) or ""
    if module not in ("__main__", "__mp_main__"):
        for name, found in _definitions_in(sys.modules.get(module)):
            if found is definition:
                return _definition_named, (module, name)
    return None


def _definitions_in(module: Any) -> Iterator[tuple[str, Any]]:
    for name, value in list(getattr(module, "__dict__", {}).items()):
        yield name, value.definition if isinstance(value, Declared) else value


def _definition_named(module: str, name: str) -> Definition:
    found = getattr(importlib.import_module(module), name)
    return found.definition if isinstance(found, Declared) else found


def _definition_for(token: str) -> Definition:
    definition = _definitions.setdefault(token, object.__new__(Definition))
    _tokens[definition] = token
    return definition


def _fill_if_new(definition: Definition, fields: dict[str, Any]) -> None:
    vars(definition).update(fields | vars(definition))


def _target_named(name: str) -> Target:
    return Request.of(name).target


def _restored(version: str, data: bytes, document: str, weights: Sequence[np.ndarray]) -> Any:
    if version != __version__:
        raise UnsupportedError(
            f"the program was pickled by compiler-ops {version}, and this is {__version__}; "
            "build it again, and use Executable.save to store one"
        )
    held = list(tvm.ir.load_json(document)), list(map(arrays.aligned, weights))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: tuple[bool, int]) -> Any:
            return held[place[0]][place[1]]

    unpickler = Unpickler(io.BytesIO(data))
    thing, schedules = unpickler.load(), unpickler.load()
    known = {(each.name, each.target, each.operator) for each in candidate.registered()}
    for each in schedules:
        if (each.name, each.target, each.operator) not in known:
            candidate.register(each)
    return thing
