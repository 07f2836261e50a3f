"""Checks a saved program's manifest, so that nothing after `load` meets a field that is unsound."""

import dataclasses
import typing
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration.spec import MAX_RANK
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.runtime.extents import OPERATIONS
from compiler_ops.runtime.listing import Listing
from compiler_ops.targets.cpu.hardware import Processor


@dataclass(frozen=True)
class Manifest:
    format: str
    version: int
    processor: Processor
    listing: Listing
    constant_count: int
    kernels: Sequence[int]
    """For each launch, the number of its assembly."""
    explanation: str


def checked(fields: Any) -> Manifest:
    """The reverse of `dataclasses.asdict`."""
    manifest = _typed("manifest", fields, Manifest)
    processor = manifest.processor
    _require("-" in processor.triple and all(processor.features), "the processor", processor)
    _check_flow(manifest)
    _check_shapes(manifest.listing, manifest.constant_count)
    return manifest


def _require(holds: Any, what: str, value: Any) -> None:
    if not holds:
        raise ArgumentError(f"it is damaged: {what} is {brief(value)}")


def _typed(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind` describes it."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = {field.name: field.type for field in dataclasses.fields(kind)}
        # A field with a default was added by a later version of the format.
        needed = {f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING}
        _require(isinstance(value, dict) and value.keys() >= needed, name, value)
        present = [key for key in kinds if key in value]
        return kind(**{key: _typed(f"{name}.{key}", value[key], kinds[key]) for key in present})
    if origin in (Sequence, tuple):
        _require(isinstance(value, list), name, value)
        each = parts if origin is tuple and ... not in parts else parts[:1] * len(value)
        _require(len(each) == len(value), name, value)
        return tuple(_typed(f"{name}[{n}]", item, each[n]) for n, item in enumerate(value))
    if not (origin is UnionType and isinstance(value, list) and Sequence[Any] in parts):
        _require(type(value) in (parts or (kind,)), name, value)
    return value


def _check_flow(manifest: Manifest) -> None:
    """Each tensor is written once, in order, before it is read."""
    listing = manifest.listing
    _require(listing.input_count >= 0, "input_count", listing.input_count)
    _require(manifest.constant_count >= 0, "constant_count", manifest.constant_count)
    _require(len(manifest.kernels) == len(listing.launches), "kernels", manifest.kernels)
    given = ready = listing.input_count + manifest.constant_count
    for number, launch in enumerate(listing.launches):
        is_sound = (
            all(0 <= slot < ready for slot in launch.reads)
            and launch.writes == tuple(range(ready, ready + len(launch.writes)))
            and all(g.input is None or 0 <= g.input < listing.input_count for g in launch.guards)
        )
        _require(is_sound, f"launch {number}", launch)
        ready += len(launch.writes)
    _require(ready == len(listing.tensors), "the number of tensors", len(listing.tensors))
    distinct = {slot for slot in listing.results if given <= slot < ready}
    _require(0 < len(distinct) == len(listing.results), "results", listing.results)


def _check_shapes(listing: Listing, constant_count: int) -> None:
    names = {e for tensor in listing.inputs for e in tensor.shape if isinstance(e, str)}
    constants = range(listing.input_count, listing.input_count + constant_count)
    for slot, tensor in enumerate([*listing.tensors, *listing.stages]):
        is_stored = slot >= len(listing.tensors) or tensor.dtype in dtypes.ALL
        known = () if slot in constants else names
        _require(is_stored and _is_shape(tensor.shape, known), "a tensor", tensor)
    for guard in (guard for launch in listing.launches for guard in launch.guards):
        _require(_is_shape(guard.shape, names), "a condition", guard)


def _is_shape(shape: Sequence[Any], names: Collection[str]) -> bool:
    return len(shape) <= MAX_RANK and all(
        _is_extent(extent, names) and not (isinstance(extent, int) and extent < 0)
        for extent in shape
    )


def _is_extent(extent: Any, names: Collection[str]) -> bool:
    match extent:
        case str():
            return extent in names
        case [str(operation), left, right] if names and operation in OPERATIONS:
            return _is_extent(left, names) and _is_extent(right, names)
    return type(extent) is int and -(2**63) <= extent < 2**63
