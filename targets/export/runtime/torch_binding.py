"""From compiler-ops. Registers this project's library as a PyTorch operator; it needs only PyTorch.

Build the library, import this file, and call `run` with the input tensors in order, and any scalars
by name. It returns a tensor, or a tuple. The end of the file describes the arrays.
"""

import contextlib
import ctypes
import functools
import importlib
import operator
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

_BAD_VALUE = 3
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": lambda a, b: b and a // b,
    "FloorMod": lambda a, b: b and a % b,
    "Div": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "Mod": lambda a, b: b and abs(a) % abs(b) * (-1 if a < 0 else 1),
    "Min": torch.sym_min,
    "Max": torch.sym_max,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _value(extent: Any, sizes: dict[str, Any]) -> Any:
    """An extent is a number, a name, or (operation, left, right)."""
    if isinstance(extent, (int, str)):
        return sizes[extent] if isinstance(extent, str) else extent
    return _OPERATIONS[extent[0]](_value(extent[1], sizes), _value(extent[2], sizes))


class _Library:
    """One program: its shape function, and calls of its C interface."""

    def __init__(self, program: dict[str, Any], device: dict[str, Any]) -> None:
        self.program, self.name, self._device = program, program["name"], device
        self._folder = Path(__file__).resolve().parent / program["folder"]
        self._handles: dict[torch.device, ctypes.c_void_p] = {}
        self._creating = threading.Lock()

    def sizes(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """The run-time extents, if the tensors are what the program takes."""
        pairs = list(zip(self.program["inputs"], tensors, strict=True))
        sizes: dict[str, Any] = {}
        for (name, dtype, shape), x in pairs:
            if x.dtype != getattr(torch, dtype) or x.ndim != len(shape):
                found = f"{x.dtype} with {x.ndim} axes; expected {dtype} with {len(shape)}"
                raise RuntimeError(f"{self.name}: {name} is {found}")
            if x.device != tensors[0].device:
                raise RuntimeError(f"{self.name}: {name} is on {x.device}; expected one device")
            sizes = {
                e: n for e, n in zip(shape, x.shape, strict=True) if isinstance(e, str)
            } | sizes
        for (name, _, shape), x in pairs:
            if list(x.shape) != (expected := [_value(extent, sizes) for extent in shape]):
                found = f"{list(x.shape)}; expected {expected}"
                raise RuntimeError(f"{self.name}: {name} has shape {found}")
        for condition, text in self.program["shape_conditions"]:
            if not _value(condition, sizes):
                raise RuntimeError(f"{self.name}: {text}, and the extents are {sizes}")
        return sizes

    def fake(self, *given: Any) -> Any:
        tensors = given[: len(self.program["inputs"])]
        results = self._results(tensors, self.sizes(tensors))
        new_size = torch.library.get_ctx().new_dynamic_size if self.program["trims"] else None
        return self._packed(
            results, lambda x, _: new_size and x.new_empty(new_size(), *x.shape[1:])
        )

    def run(self, *given: Any) -> Any:
        count = len(self.program["inputs"])
        sizes, tensors = self.sizes(given[:count]), list(map(self._plain, given[:count]))
        for at in self.program["updated"]:
            self._require_changeable(at, given[at], tensors)
        results, device = self._results(tensors, sizes), self._device_of(tensors)
        extents = [ctypes.c_int64(sizes[name]) for name in self.program["extents"]]
        needed, bad_value = ctypes.c_size_t(), (ctypes.c_int64 * 2)()
        with contextlib.nullcontext() if device.type == "cpu" else self._module.device(device):
            self._call("workspace_bytes", *extents, ctypes.byref(needed))
            # PyTorch's allocator gives this memory only to later work on the same stream.
            workspace = torch.empty(needed.value, dtype=torch.uint8, device=device)
            arguments = [
                self._handle(device),
                *(ctypes.c_void_p(x.data_ptr()) for x in (*tensors, *results)),
                *extents,
                *map(ctypes.c_double, given[count:]),
                ctypes.c_void_p(workspace.data_ptr()),
                needed,
            ]
            self._call("run", *arguments, self._stream(device), bad_value)
        return self._packed(results, lambda x, rows: x[: int(rows)].clone())

    @functools.cached_property
    def _module(self) -> Any:
        return getattr(torch, self._device["type"])

    @functools.cached_property
    def _code(self) -> ctypes.CDLL:
        for folder in self.program["built_in"]:
            if (path := self._folder / folder / f"lib{self.name}.so").exists():
                return ctypes.CDLL(str(path))
        raise RuntimeError(f"lib{self.name}.so is not built; see {self._folder / 'README.md'}")

    def _call(self, function: str, *arguments: Any) -> None:
        if not (status := getattr(self._code, f"{self.name}_{function}")(*arguments)):
            return
        if status == _BAD_VALUE:
            condition, position = arguments[-1]
            text = self.program["value_conditions"][condition]
            raise ValueError(f"{self.name}: element {position} breaks the condition that {text}")
        raise RuntimeError(f"{self.name}_{function}: {self._device['statuses'][status]}")

    def _handle(self, device: torch.device) -> ctypes.c_void_p:
        """The weights go to each device once, and stay there."""
        with self._creating:
            if device not in self._handles:
                handle, path = ctypes.c_void_p(), bytes(self._folder / "weights.bin")
                self._call("create", path, ctypes.c_size_t(0), ctypes.byref(handle))
                self._handles[device] = handle
        return self._handles[device]

    def _stream(self, device: torch.device) -> Any:
        """Asked for last, since torch_npu then hands over the work that it still holds back."""
        if device.type == "cpu":
            return ctypes.byref(ctypes.c_int32(torch.get_num_threads()))
        stream = self._module.current_stream(device)
        return ctypes.c_void_p(getattr(stream, f"{self._device['type']}_stream"))

    def _device_of(self, tensors: Sequence[torch.Tensor]) -> torch.device:
        if tensors or self._device["type"] == "cpu":
            return tensors[0].device if tensors else torch.device("cpu")
        return torch.device(self._device["type"], self._module.current_device())

    def _plain(self, x: torch.Tensor) -> torch.Tensor:
        """Row-major, and not in a tiled layout of the vendor's own."""
        if self._device["type"] == "npu":
            extension = importlib.import_module("torch_npu")
            if extension.get_npu_format(x) not in (0, 2, 30):  # NCHW, ND and NCDHW.
                x = extension.npu_format_cast(x, 2)
        return x.contiguous()

    def _require_changeable(self, at: int, x: torch.Tensor, tensors: list[torch.Tensor]) -> None:
        spans = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors]
        start, end = spans.pop(at)
        if tensors[at] is not x or any(max(start, a) < min(end, b) for a, b in spans):
            raise RuntimeError(
                f"{self.name}: {self.program['inputs'][at][0]} is updated in place; "
                "expected it contiguous, and apart from the other inputs"
            )

    def _results(self, tensors: Sequence[torch.Tensor], sizes: dict[str, Any]) -> list[Any]:
        device = self._device_of(tensors)
        return [
            torch.empty([_value(e, sizes) for e in shape], dtype=getattr(torch, own), device=device)
            for _, own, shape in self.program["outputs"]
        ]

    def _packed(self, results: list[Any], cut: Callable[[Any, Any], Any]) -> Any:
        """The last results count the rows of those whose length depends on data."""
        trims = self.program["trims"]
        kept = results[: len(results) - len(trims)]
        for number, rows in zip(trims, results[len(kept) :], strict=True):
            kept[number] = cut(kept[number], rows)
        return kept[0] if len(kept) == 1 else tuple(kept) or None


def _registered(program: dict[str, Any], device: dict[str, Any]) -> Any:
    library, names = _Library(program, device), [name for name, _, _ in program["inputs"]]
    updated = [names[at] for at in program["updated"]]
    parameters = [f"Tensor{f'(a{n}!)' * (x in updated)} {x}" for n, x in enumerate(names)]
    parameters += [f"float arg_{name}" for name in program["scalars"]]
    results = ["Tensor"] * (len(program["outputs"]) - len(program["trims"]))
    # A replayed graph would skip the wait for a bad value, or repeat its random numbers.
    is_unsafe = program["value_conditions"] or program["trims"] or program["seeds"]
    tag = getattr(torch.Tag, "cudagraph_unsafe", None) if is_unsafe else None
    options: dict[str, Any] = {} if tag is None else {"tags": [tag]}
    op = torch.library.custom_op(
        f"compiler_ops_exported::{program['operator']}",
        library.run,
        mutates_args=updated,
        device_types=device["type"] if names else None,
        schema=f"({', '.join(parameters)}) -> ({', '.join(results)})",
        **options,
    )
    op.register_fake(library.fake)
    return op


def _add_gradient(op: Any, project: dict[str, Any]) -> None:
    """The backward takes the inputs, then the float results' gradients, and gives the float inputs'."""
    forward, program = project["forward"], project["backward"]
    backward = program and _registered(program, project["device"])
    count = len(forward["inputs"])

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.scalars = dict(zip(forward["scalars"], inputs[count:], strict=True))

    def gradients(ctx: Any, *upstream: torch.Tensor) -> tuple[Any, ...]:
        if not program:
            raise RuntimeError(f"{forward['name']} has no gradient: {project['no_backward']}")
        if not all(ctx.scalars[name] for name in forward["seeds"]):
            raise RuntimeError(f"{forward['name']}: a gradient needs a seed other than 0")
        inputs = ctx.saved_tensors
        floats = (g for g, x in zip(upstream, forward["outputs"], strict=True) if "float" in x[1])
        found = backward(*inputs, *floats, *map(ctx.scalars.get, program["scalars"]))
        each = iter(found if isinstance(found, tuple) else [found])
        wanted = [next(each) if x.is_floating_point() else None for x in inputs]
        return *wanted, *[None] * len(ctx.scalars)

    op.register_autograd(gradients, setup_context=remember)


def _bind(project: dict[str, Any]) -> tuple[Any, Callable[..., Any]]:
    """The registered operator, and a function that fills in its scalars."""
    importlib.import_module(project["device"]["package"])
    program = project["forward"]
    op, defaults, seeds = (
        _registered(program, project["device"]),
        program["scalars"],
        program["seeds"],
    )
    if not program["updated"]:
        _add_gradient(op, project)

    def run(*inputs: torch.Tensor, **scalars: float) -> Any:
        if any(name not in defaults for name in scalars):
            raise TypeError(f"the scalars are {list(scalars)}; expected some of {list(defaults)}")
        values = {name: float(scalars.get(name, value)) for name, value in defaults.items()}
        for name in seeds:  # Drawn here, so that the backward gets the same one.
            values[name] = values[name] or float(torch.randint(1, 2**53, (), device="cpu"))
        return op(*inputs, *values.values())

    return op, run
