"""Joins a product by a scalar and the sum that reads it into one Axpy, at a third of their cycles."""

from collections.abc import Sequence, Set
from dataclasses import replace

from compiler_ops.targets.ascend import calls
from compiler_ops.targets.npu import tile_ir as tir


def with_axpy(run: Sequence[tir.Native], local: Set[tir.Buffer]) -> list[tir.Native]:
    """`local` are the temporaries that no call outside the run uses."""
    done, at = list(run), 0
    while at < len(done):
        if (joined := _joined(done[:at], done[at], done[at + 1 :], local)) is not None:
            done = joined
        else:
            at += 1
    return done


def _joined(
    before: list[tir.Native], add: tir.Native, after: list[tir.Native], local: Set[tir.Buffer]
) -> list[tir.Native] | None:
    """Axpy adds to its own result, so the other term must be spent. The sum takes its buffer."""
    if add.name != "Add" or not _is_plain(add, local):
        return None
    total, *terms, count = add.arguments
    for product, start in (terms, terms[::-1]):
        made = [n for n, call in enumerate(before) if product.buffer in tir.buffers_in([call])]
        if len(made) != 1 or (scaling := before[made[0]]).name != "Muls":
            continue
        result, source, scalar, lanes, *others = scaling.arguments
        # It waits for the other term's last reader.
        wait = max(
            (n + 1 for n, x in enumerate(after) if start.buffer in tir.buffers_in([x])), default=0
        )
        between, rest = [*before[made[0] + 1 :], *after[:wait]], after[wait:]
        written = tir.buffers_in([call.writes for call in between])
        if (
            (result, lanes, others) == (product, count, [])
            and start.buffer.size >= total.buffer.size
            and total.buffer not in tir.buffers_in([*before, *between, *terms])
            and product.buffer not in tir.buffers_in([*after, start])
            and start.buffer not in tir.buffers_in([source, *(call.writes for call in after)])
            and written.isdisjoint(tir.buffers_in([source, scalar]))
        ):
            axpy = calls.call("Axpy", start, source, scalar, count)
            return [*before[: made[0]], *between, axpy, *_moved(rest, total, start.buffer)]
    return None


def _is_plain(add: tir.Native, local: Set[tir.Buffer]) -> bool:
    return len(add.arguments) == 4 and all(
        view.dtype == "float32" and view.buffer in local and view.offset.value == 0
        for view in add.arguments[:3]
    )


def _moved(run: list[tir.Native], old: tir.View, new: tir.Buffer) -> list[tir.Native]:
    def move(view: tir.View) -> tir.View:
        return replace(view, buffer=new) if view.buffer is old.buffer else view

    return [tir.map_views(call, move) for call in run]
