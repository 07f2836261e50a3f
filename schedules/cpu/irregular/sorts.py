"""Sorts: a row to a task, or else a few long rows in turn, each shared between the threads."""

from compiler_ops._tvm import index, static
from compiler_ops.schedules.cpu.irregular.sorted_keys import SortedKeys
from compiler_ops.schedules.cpu.irregular.sorted_positions import SortedPositions, filters
from compiler_ops.schedules.cpu.irregular.tasks import TaskWriter
from compiler_ops.schedules.irregular import Sort
from compiler_ops.schedules.products import size, unravel
from compiler_ops.schedules.writer import is_positive
from compiler_ops.targets.cpu.hardware import usable_cores

_COST, _FILTERED_COST = 32, 8
_ROWS_FOR_A_CORE = 4
_TASKS_FOR_A_CORE, _MOST_TASKS = 8, 64
_SHORTEST_SHARED = 2**16


def write_sort(code: TaskWriter, sort: Sort) -> None:
    length, is_filtered = sort.along.extent, filters(sort)
    row_sort = SortedPositions if sort.keys is None else SortedKeys
    tasks = min(_TASKS_FOR_A_CORE * usable_cores(), _MOST_TASKS)
    # A filter or a radix sort takes one thread, so their rows are better off side by side.
    is_serial = static(is_filtered) != 0 or (sort.keys is None and sort.key_bytes <= 2)
    few = 1 if is_serial else _ROWS_FOR_A_CORE * usable_cores() - 1
    tests = [index(sort.count) >= _SHORTEST_SHARED, index(size(sort.rows)) <= few]
    work = length * (_FILTERED_COST if static(is_filtered) == 1 else _COST)
    for is_shared, each in code.rows(size(sort.rows) * is_positive(sort.count), work, tests):
        sorter = row_sort(code, sort, tasks if is_shared else 1)
        with each() as number:
            place = unravel(index(number), sort.rows)
            row = {key: index(code.named("i", value)) for key, value in place.items()}
            with code.serial_body():
                sorter.write(row)
