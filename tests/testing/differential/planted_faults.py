"""Mistakes that a lowering might have. Each is made in a campaign's own worker process."""

import os

import numpy as np
from tvm import tirx

from compiler_ops.compiler import blocks, fusion, inlining
from compiler_ops.declaration import promotion
from compiler_ops.declaration.bounds import Prover
from compiler_ops.interface import program
from compiler_ops.schedules.cpu.attention.nest import Nest
from compiler_ops.targets import forms
from compiler_ops.targets.cpu import memory, statements
from compiler_ops.targets.cuda.writer import Writer
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle import arithmetic, casts, functions
from compiler_ops.targets.npu import steps
from compiler_ops.targets.npu.printer import Printer
from compiler_ops.targets.npu.tile_ir import Sync

FAULTS = {}
"""The target that each is looked for on."""


def planted(target):
    def add(function):
        FAULTS[function.__name__] = target
        return function

    return add


def plant(name):
    if FAULTS[name] == "cpu":  # Its cache's key would not know of the change.
        os.environ["COMPILER_OPS_CACHE"] = "off"
    globals()[name]()


@planted("cpu")
def a_tail_is_one_element_too_long():
    slack = forms.slack_of
    forms.slack_of = lambda *given: (found := slack(*given)) and found + 1


@planted("cpu")
def max_drops_nan():
    arithmetic.RULES["max"] = lambda a, b: (a > b).where(a, b)


@planted("cpu")
def floor_division_truncates():
    arithmetic.RULES["floordiv"] = arithmetic.RULES["div"]


@planted("cpu")
def a_guarded_load_leaves_its_array():
    load = memory.load
    memory.load = lambda lanes, storage, position, guarded: load(lanes, storage, position, False)


@planted("cpu")
def an_odd_lane_is_left_out_of_a_total():
    fold = statements._fold
    statements._fold = lambda v, join: fold(v.pick(range(v.lanes // 2 * 2 or 1)), join)


@planted("cpu")
def a_cast_does_not_saturate():
    casts._saturated = lambda value, dtype: value.convert(dtype)


@planted("cpu")
def fusion_skips_a_rounding():
    blocks._rounded = lambda value: value


@planted("cpu")
def a_remainder_is_kept_as_a_difference():
    Linear.__mod__ = lambda self, other: self - (self // other) * other
    Linear.fits_int64 = True


@planted("cpu")
def a_product_with_zero_is_zero():
    promotion._simplest = lambda node, a, b: (
        b if node is tirx.Mul and getattr(b, "value", 1) == 0 else node(a, b)
    )


@planted("cpu")
def a_python_float_has_float32s_digits():
    promotion._float = lambda number, dtype: tirx.FloatImm(dtype, float(np.float32(number)))


@planted("cpu")
def negative_zero_is_lost():
    call = functions.call
    functions.call = lambda name, *given, **options: (
        call(name, *given, **options) + 0 if name == "ceil" else call(name, *given, **options)
    )


@planted("cpu")
def any_guard_excuses_a_read():
    Prover.is_safe = lambda self, hazard: bool(hazard.guards)


@planted("cpu")
def winograd_is_the_default():
    optimise = program.optimise
    program.optimise = lambda graph, target, prefer: optimise(graph, target, "fast")


@planted("cpu")
def a_new_peak_does_not_rescale_the_sums():
    rescale = Nest.rescale
    Nest.rescale = lambda self, buffer, place, factor, new: rescale(
        self, buffer, place, tirx.const(1, self.dtype), new
    )


@planted("cuda+sim")
def a_barrier_is_missing():
    line = Writer.line
    Writer.line = lambda self, text: None if "__syncthreads" in text else line(self, text)


@planted("ascend+sim")
def short_integers_do_not_wrap():
    arithmetic.wrapped = lambda value, dtype: value


@planted("ascend+sim")
def the_last_tile_is_not_cut_short():
    trips = steps._trips
    steps._trips = lambda guard, axis: trips(guard, axis) + 1


@planted("mlu+sim")
def pipes_are_not_synchronised():
    body = Printer.body
    Printer.body = lambda self, found: body(self, [s for s in found if not isinstance(s, Sync)])


@planted("cpu")
def maps_are_fused_at_any_cost():
    def only_by_size(plan, stage, *_):
        return "it swells" if plan._swells(stage, plan._reads_of(stage)) else ""

    inlining.Inlining.objection = only_by_size
    fusion._Grouping._is_better_as_views = lambda *_: False
