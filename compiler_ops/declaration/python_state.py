"""Notices when the Python state that a declaration may have read has changed since it was traced.

A snapshot follows the declaration's code to its globals, closures and defaults, and on through the
functions, modules, objects and containers that it finds there. Of a module or an object it takes
only the attributes that some of that code names. Where it meets what cannot be watched, such as a
clock, a file or a tensor, it never holds, and so the declaration is traced for every call.
"""

import builtins
import contextlib
import dis
import functools
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

# Their functions depend on their arguments alone, as far as a kernel can tell.
_PURE_PACKAGES = frozenset(
    (
        *("compiler_ops", "tvm", "tvm_ffi", "numpy", "ml_dtypes", "scipy"),
        *("builtins", "math", "cmath", "operator", "_operator", "functools", "_functools"),
        *("itertools", "collections", "fractions", "numbers", "statistics", "struct", "_struct"),
        *("abc", "contextlib", "copy", "dataclasses", "enum", "types", "typing", "re", "string"),
        *("logging", "warnings"),
    )
)
_IMPURE_FUNCTIONS = frozenset(
    (
        *("open", "input", "eval", "exec", "globals", "__import__"),
        *("load", "loadtxt", "genfromtxt", "fromfile", "memmap"),
    )
)
_ANY_ATTRIBUTE = frozenset(("getattr", "attrgetter", "vars", "__dict__", "asdict", "astuple"))
_NEVER_TRACED = frozenset(("__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"))
_UNCHANGING = (bool, int, float, complex, str, bytes, range, slice, types.NoneType, np.generic)
_MOST_OBJECTS = 20_000
_ABSENT = object()


class Snapshot:
    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = roots
        self.renew()

    def renew(self) -> None:
        scan = _Scan(frozenset())
        while (names := scan.run(self._roots)) != scan.wanted and scan.is_complete:
            scan = _Scan(names)  # Code that was found late may name more attributes.
        self._scan = scan

    @property
    def is_empty(self) -> bool:
        """Whether it holds for ever."""
        return self._scan.is_complete and not (self._scan.readers or self._scan.tests)

    def holds(self) -> bool:
        """This is on the hot path of a call."""
        scan = self._scan
        return (
            scan.is_complete
            and all(map(operator.is_, map(operator.call, scan.readers), scan.values))
            and all(map(operator.call, scan.tests))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, ((open,),)  # Another process has other state, so there it never holds.


_live: weakref.WeakSet[Snapshot] = weakref.WeakSet()


def snapshot_of(*roots: object) -> Snapshot | None:
    """None if nothing that can change is within their reach."""
    snapshot = Snapshot(roots)
    if snapshot.is_empty:
        return None
    _live.add(snapshot)
    return snapshot


@contextlib.contextmanager
def keeping_snapshots() -> Iterator[None]:
    """What a declaration changes itself, such as a log or a memo, outdates no other trace."""
    held = [snapshot for snapshot in list(_live) if snapshot.holds()]
    yield
    for snapshot in held:
        if not snapshot.holds():
            snapshot.renew()


class _Scan:
    """One walk, which takes the `wanted` attributes of each module, class and object."""

    def __init__(self, wanted: frozenset[str]) -> None:
        self.wanted = wanted
        self.is_complete = True
        self.readers: list[Callable[[], object]] = []
        self.values: list[object] = []
        """What each of the `readers` gave."""
        self.tests: list[Callable[[], bool]] = []
        self._names = set(wanted)
        self._pending: list[object] = []

    def run(self, roots: Sequence[object]) -> frozenset[str]:
        """Returns the attributes that the code it found names."""
        self._pending, seen = list(roots), {}
        while self._pending and self.is_complete:
            value = self._pending.pop()
            if type(value) not in _UNCHANGING and id(value) not in seen:
                seen[id(value)] = value
                self._visit(value)
                self.is_complete &= len(seen) + len(self.readers) < _MOST_OBJECTS
        return frozenset(self._names)

    def _watch(self, read: Callable[..., object], *arguments: object) -> None:
        self.readers.append(functools.partial(read, *arguments))
        self.values.append(self.readers[-1]())
        self._pending += [] if self.values[-1] is _ABSENT else self.values[-1:]

    def _watch_items(self, items: Callable[[], Any]) -> None:
        before = list(items())
        self.tests.append(
            lambda: len(now := items()) == len(before) and all(map(operator.is_, now, before))
        )
        self._pending += before

    def _visit(self, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self._pending += value.__func__, value.__self__
        elif isinstance(value, functools.partial):
            # Nothing changes the keywords that this package gives its own functions.
            is_ours = (
                type(value.func) is types.FunctionType and _package_of(value.func) == "compiler_ops"
            )
            keywords = tuple(value.keywords.values()) if is_ours else value.keywords
            self._pending += value.func, value.args, keywords
        elif isinstance(value, property | staticmethod | classmethod):
            self._pending.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, types.BuiltinFunctionType):
            is_method = not isinstance(value.__self__, types.ModuleType | None)
            self._pending += [value.__self__] * is_method
            self.is_complete &= is_method or _is_pure(value)
        else:
            self._instance(value)

    def _function(self, function: types.FunctionType) -> None:
        cells = function.__closure__ or ()
        if _is_pure(function):  # It may wrap one of the user's, as a reducer does.
            self._pending += [held for held in map(_contents, cells) if callable(held)]
            return
        self.is_complete &= _package_of(function) not in _PURE_PACKAGES
        named, loaded, imported = _names_in(function.__code__)
        self._names |= named
        for name in loaded:
            self._watch(function.__globals__.get, name, _ABSENT)
            self._pending += [vars(builtins).get(name)] * (self.values[-1] is _ABSENT)
        package = function.__globals__.get("__package__")
        for name in imported:
            self._pending += map(sys.modules.get, (name, f"{package}.{name}".rstrip(".")))
        for cell in cells:
            self._watch(_contents, cell)
        self._watch(getattr, function, "__code__")
        if function.__defaults__ or function.__kwdefaults__:
            self._watch(getattr, function, "__defaults__")
            self._pending.append(function.__kwdefaults__)
        for name in self.wanted.intersection(vars(function)):
            self._watch(vars(function).get, name, _ABSENT)

    def _module(self, module: types.ModuleType) -> None:
        fields = vars(module)
        if module.__name__.partition(".")[0] not in _PURE_PACKAGES:
            for name in self._among(fields):
                self._watch(fields.get, name, _ABSENT)
        elif module.__name__.startswith("numpy"):
            self.is_complete &= self.wanted.isdisjoint((*_IMPURE_FUNCTIONS, "random"))
            self.is_complete &= module.__name__ != "numpy.random"

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _package_of(base) in _PURE_PACKAGES:
                continue
            self.is_complete &= _is_python(base)
            fields = vars(base)
            special = (name for name in fields if name[:2] == "__" and name not in _NEVER_TRACED)
            methods = [name for name in special if isinstance(fields[name], types.FunctionType)]
            for name in (*self._among(fields), *methods):
                self._watch(fields.get, name, _ABSENT)

    def _instance(self, value: Any) -> None:
        kind = type(value)
        self._pending.append(kind)
        if isinstance(value, np.ndarray):
            self._array(value)
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, dict | types.MappingProxyType):
            self._watch_items(lambda: [*value, *value.values()])
        elif isinstance(value, list | set | deque | bytearray):
            self._watch_items(lambda: value)
        elif isinstance(value, Iterator) or kind.__module__.startswith("numpy.random"):
            self.is_complete = False
        elif _package_of(kind) == "collections":  # Such as a ChainMap.
            self._pending += getattr(value, "__dict__", {}).values()
        if _package_of(kind) in _PURE_PACKAGES and kind is not types.SimpleNamespace:
            wrapped = getattr(value, "__dict__", {})
            self._pending += map(wrapped.get, ("__wrapped__", "pyfunc", "func"))
            return
        fields = getattr(value, "__dict__", {})
        self._watch(getattr, value, "__class__")
        self.tests.append(functools.partial(_has_length, fields, len(fields)))
        for name in self._among(fields):
            self._watch(getattr, value, name, _ABSENT)
        for base in kind.__mro__:
            slots = {n: v for n, v in vars(base).items() if type(v) is types.MemberDescriptorType}
            for name in self._among(slots):
                self._watch(getattr, value, name, _ABSENT)

    def _array(self, array: np.ndarray) -> None:
        def contents() -> tuple[object, ...]:
            return array.shape, array.dtype, array.tobytes()

        before = contents()
        self.tests.append(lambda: contents() == before)
        self._pending += array.flat if array.dtype == object else ()

    def _among(self, fields: Any) -> list[str]:
        if self.wanted.isdisjoint(_ANY_ATTRIBUTE):
            return [name for name in self.wanted if name in fields]
        return [name for name in fields if isinstance(name, str) and name[:2] != "__"]


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Of a function and those inside it: all names, the globals, and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    own = (
        {*code.co_names, *(c for c in code.co_consts if isinstance(c, str) and c.isidentifier())},
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        {step.argval for step in steps if step.opname == "IMPORT_NAME"},
    )
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    named, loaded, imported = (frozenset().union(*sets) for sets in zip(own, *inner, strict=True))
    return named, loaded, imported


def _package_of(thing: Any) -> str:
    """A function's own, and not that of one that it wraps."""
    is_function = isinstance(thing, types.FunctionType)
    name = thing.__globals__.get("__name__") if is_function else thing.__module__
    return str(name).partition(".")[0]


def _is_pure(function: Any) -> bool:
    return (
        _package_of(function) in _PURE_PACKAGES
        and function.__name__ not in _IMPURE_FUNCTIONS
        and not str(function.__module__).startswith("numpy.random")
    )


def _is_python(kind: type) -> bool:
    """A class from an extension module keeps its state where no snapshot can see it."""
    return not any(
        isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType)
        and member.__objclass__ is kind
        for member in vars(kind).values()
    )


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _has_length(fields: dict[str, object], length: int) -> bool:
    return len(fields) == length
