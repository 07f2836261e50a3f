"""Checks a saved program's manifest, so that nothing after `load` meets a field that is unsound."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration.spec import MAX_RANK
from compiler_ops.documents import require, typed
from compiler_ops.targets.execution_plan import RELATIONS, ExecutionPlan, KernelCall
from compiler_ops.targets.extents import OPERATIONS, extent_names


@dataclass(frozen=True)
class Manifest:
    format: str
    version: int
    processor: Any
    """What the code needs of a machine, in the target's own terms."""
    listing: ExecutionPlan
    constant_count: int
    kernels: Sequence[int]
    """For each launch, the number of its code."""
    explanation: str
    target: str = "cpu"


def checked(fields: Any) -> Manifest:
    """The reverse of `dataclasses.asdict`."""
    manifest = typed("manifest", fields, Manifest)
    _check_flow(manifest)
    _check_shapes(manifest.listing, manifest.constant_count)
    _check_trims(manifest.listing)
    return manifest


def _check_flow(manifest: Manifest) -> None:
    """Memory is written before it is read. A constant is never written."""
    listing = manifest.listing
    require(listing.input_count >= 0, "input_count", listing.input_count)
    require(manifest.constant_count >= 0, "constant_count", manifest.constant_count)
    require(len(manifest.kernels) == len(listing.launches), "kernels", manifest.kernels)
    given, count = listing.input_count + manifest.constant_count, len(listing.tensors)
    require(given <= count, "the number of tensors", count)
    _check_views(listing, given)
    ready = set(range(given))
    for number, launch in enumerate(listing.launches):
        is_listed = all(0 <= slot < count for slot in (*launch.reads, *launch.writes))
        require(is_listed, f"launch {number}", launch)
        written = [listing.homes[slot] for slot in launch.writes]
        is_sound = (
            all(listing.homes[slot] in ready for slot in launch.reads)
            and all(slot < listing.input_count or slot >= given for slot in written)
            and 0 < len(set(launch.writes)) == len(launch.writes)
            and (not launch.is_skippable or _copies_an_input(launch, listing))
            and all(g.input is None or 0 <= g.input < listing.input_count for g in launch.guards)
        )
        require(is_sound, f"launch {number}", launch)
        ready.update(written)
    require(len(ready) + len(listing.views) == count, "the number of tensors", count)
    distinct = {slot for slot in listing.results if slot >= given and slot in ready}
    is_sound = len(distinct) == len(listing.results) and bool(distinct or listing.updated)
    require(is_sound, "results", listing.results)


def _check_views(listing: ExecutionPlan, given: int) -> None:
    """Whether one stays inside its home is tested once the sizes are known."""
    slots, tensors = {view.slot for view in listing.views}, listing.tensors
    require(len(slots) == len(listing.views), "views", listing.views)
    names = extent_names(listing.inputs)
    for view in listing.views:
        is_sound = (
            given <= view.slot < len(tensors)
            and 0 <= view.home < len(tensors)
            and view.home not in slots
            and tensors[view.slot].dtype == tensors[view.home].dtype
            and len(view.strides) in (0, len(tensors[view.slot].shape))
            and _is_shape(view.strides, names)
            and _is_extent(view.offset, names)
        )
        require(is_sound, "a view", view)


def _copies_an_input(launch: KernelCall, listing: ExecutionPlan) -> bool:
    is_from_an_input = len(launch.reads) == 1 and launch.reads[0] < listing.input_count
    return is_from_an_input and launch.writes[-1] in listing.results


def _check_trims(listing: ExecutionPlan) -> None:
    results = [listing.tensors[slot] for slot in listing.results]
    count = len(results) - len(listing.trims)
    is_sound = all(0 <= n < count and results[n].shape for n in listing.trims) and all(
        (x.dtype, len(x.shape)) == ("int64", 0) for x in results[count:]
    )
    require(is_sound, "trims", listing.trims)


def _check_shapes(listing: ExecutionPlan, constant_count: int) -> None:
    names = extent_names(listing.inputs)
    constants = range(listing.input_count, listing.input_count + constant_count)
    for slot, tensor in enumerate([*listing.tensors, *listing.stages]):
        is_stored = slot >= len(listing.tensors) or tensor.dtype in dtypes.ALL
        known = () if slot in constants else names
        require(is_stored and _is_shape(tensor.shape, known), "a tensor", tensor)
    for guard in (guard for launch in listing.launches for guard in launch.guards):
        is_sound = _is_shape(guard.shape, names) and all(
            _is_extent(e, names) for e in guard.extents
        )
        require(is_sound, "a condition", guard)
    for condition in listing.conditions:
        is_sound = _is_extent(condition.left, names) and _is_extent(condition.right, names)
        require(is_sound and condition.relation in RELATIONS, "a condition", condition)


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
