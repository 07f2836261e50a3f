"""The MLU370 and MLU590 as data.

Sources: DG is Cambricon's BANG C Developer Guide 4.7.2, PG its BANG C/C++ Programming Guide 1.7.0,
and OG the operator development guide of Cambricon/mlu-ops. The MLU370 is the X4 card.

A call's dtype is that of its operands, as NumPy spells it, or "float32>float16" for a conversion.
"""

from collections.abc import Iterable, Iterator

from compiler_ops.targets.npu.chip import Chip, Figure, Instruction, assumed, fitted, published

KIB = 1024

FLOATS = ("float32", "float16", "bfloat16")
SIGNED = ("int32", "int16", "int8")
UNSIGNED = ("uint32", "uint16", "uint8")
NUMBERS = (*FLOATS, *SIGNED, *UNSIGNED)
_WIDE = (*FLOATS, "int32", "int16", "uint32", "uint16")
_ROUNDINGS = ("_rn", "_rd", "_rm", "_dn", "_up", "_tz", "_oz")
_ORDERED = ("eq", "ne", "lt", "le", "gt", "ge")
_UNORDERED = tuple(f"{call}u" for call in _ORDERED)

# The figures that give a call's cycles for each 128 bytes.
_VECTOR, _TRANSCENDENTAL = "vector_step_cycles", "transcendental_step_cycles"
_TABLE, _SHUFFLE = "table_step_cycles", "shuffle_step_cycles"
_IO, _MOVE = "io_step_cycles", "move_step_cycles"

_Group = tuple[str, tuple[str, ...], str]  # Calls without `__bang_`, their dtypes, their rate.

# DG 3.1 to 3.29. No call here takes bfloat16 on the MLU370.
_VECTOR_CALLS: tuple[_Group, ...] = (
    ("write_value write_zero move", NUMBERS, _VECTOR),
    ("add sub mul add_scalar sub_scalar mul_scalar fusion", NUMBERS, _VECTOR),
    ("cycle_add cycle_sub cycle_mul", NUMBERS, _VECTOR),
    ("abs relu", FLOATS + SIGNED, _VECTOR),
    ("square", FLOATS, _VECTOR),
    ("floor round nearbyint", ("float32",), _VECTOR),
    ("recip sqrt rsqrt pow2 log log2 sin cos", ("float32", "bfloat16"), _TRANSCENDENTAL),
    ("maxequal minequal maxeq_scalar mineq_scalar", NUMBERS, _VECTOR),
    ("cycle_maxequal cycle_minequal", NUMBERS, _VECTOR),
    ("eq ne lt ge eq_scalar ne_scalar lt_scalar ge_scalar", NUMBERS, _VECTOR),
    ("cycle_eq cycle_ne cycle_lt cycle_ge", NUMBERS, _VECTOR),
    ("gt le gt_scalar le_scalar cycle_gt cycle_le", FLOATS, _VECTOR),
    ("and or xor not and_scalar or_scalar xor_scalar", NUMBERS, _VECTOR),
    ("cycle_and cycle_or cycle_xor", NUMBERS, _VECTOR),
    ("band bor bxor bnot cycle_band cycle_bor cycle_bxor", ("int8",), _VECTOR),
    ("band_scalar bor_scalar bxor_scalar", NUMBERS, _VECTOR),
    ("sll sra", SIGNED, _VECTOR),
    ("srl", UNSIGNED, _VECTOR),
    ("lut", ("int32", "int16"), _TABLE),
    ("lut_s32", ("int32",), _TABLE),
    ("lut_s16", ("int16",), _TABLE),
    ("active_exp active_exphp active_log active_loghp", ("float32", "float16"), _TABLE),
    ("active_recip active_reciphp active_sigmoid active_pow2", ("float32", "float16"), _TABLE),
    ("active_abs active_relu active_sign", ("float32", "float16"), _TABLE),
    ("sumpool maxpool minpool", FLOATS, _VECTOR),
    ("maxpool_index minpool_index maxpool_value_index minpool_value_index", FLOATS, _VECTOR),
    (" ".join(f"{call}_bitindex" for call in _ORDERED), FLOATS, _VECTOR),
    ("filter_bitindex count_bitindex", _WIDE, _SHUFFLE),
    ("maskmove", ("uint8",), _VECTOR),
    ("pad reshape_filter", NUMBERS, _VECTOR),
    ("reduce_sum argmax argmin findfirst1 findlast1 filter", FLOATS, _SHUFFLE),
    ("count", _WIDE, _SHUFFLE),
    ("transpose mirror rotate90 rotate180 rotate270", NUMBERS, _SHUFFLE),
)
_VECTOR_CALLS_OF_590: tuple[_Group, ...] = (
    ("div", _WIDE, _TRANSCENDENTAL),
    ("rem", ("int32", "int16", "uint32", "uint16"), _TRANSCENDENTAL),
    ("sum nan_argmax nan_argmin", FLOATS, _SHUFFLE),
    (" ".join(f"{call}_bitindex" for call in _UNORDERED), FLOATS, _VECTOR),
    *(
        (f"{call} {call}_scalar cycle_{call}", FLOATS, _VECTOR)
        for call in ("maximum", "minimum", "nan_maximum", "nan_minimum", *_UNORDERED)
    ),
)

# DG 3.30, by the names' spelling of each type. A conversion has a form with no rounding suffix,
# one for each suffix, or both.
_DTYPE_OF = {"float": "float32", "half": "float16", "uchar": "uint8"}
_PLAIN, _BOTH = ("",), ("", *_ROUNDINGS)
_CONVERSIONS = (
    ("float", "half bfloat16 int16 int8 uint32 uint16 uint8", _ROUNDINGS),
    ("float", "int32 uchar", _BOTH),
    ("half", "int16 int8 uchar", _ROUNDINGS),
    ("half", "int32 uint32", _BOTH),
    ("half bfloat16 int16 int8 uint32 uint16 uint8 uchar", "float", _PLAIN),
    ("int32", "float", _BOTH),
    ("int32 int16 uint32 uint16 uint8", "half", _BOTH),
    ("int8 uchar", "half", _PLAIN),
    ("int32", "int16 int8", _PLAIN),
    ("int16", "int32 int8", _PLAIN),
    ("int8", "int32 int16", _PLAIN),
    ("int32 int16 int8", "uchar", _BOTH),
    ("uchar", "int32 int16 int8", _BOTH),
)
_CONVERSIONS_OF_590 = (("bfloat16", "half int32", _BOTH), ("half int32", "bfloat16", _BOTH))

# DG tables 3.16, 3.17, 3.20 and 3.32, as "filters>result". A step takes 64 bytes through 64 filters.
_MATRIX_RATES = {
    "float32>float32": "matrix_float32_step_cycles",
    **{f"{d}>float32": "matrix_float16_step_cycles" for d in ("float16", "bfloat16")},
    **{
        f"{filters}>{result}": "matrix_integer_step_cycles"
        for filters in ("int8", "int16")
        for result in ("float32", "float16", "int16")
    },
}


def _conversions(table: Iterable[tuple[str, str, tuple[str, ...]]]) -> Iterator[_Group]:
    for sources, results, suffixes in table:
        for source in sources.split():
            for result in results.split():
                dtype = f"{_DTYPE_OF.get(source, source)}>{_DTYPE_OF.get(result, result)}"
                yield " ".join(f"{source}2{result}{s}" for s in suffixes), (dtype,), _VECTOR


def _instructions(is_590: bool) -> dict[str, Instruction]:
    table: dict[str, Instruction] = {}

    def add(calls: str, dtypes: Iterable[str], rate: str, pipe: str, prefix: str) -> None:
        rates = {d: rate for d in dtypes if is_590 or d != "bfloat16"}
        latency = "memory_latency_cycles" if pipe == "io" else "on_chip_latency_cycles"
        table.update({prefix + call: Instruction(pipe, rates, latency) for call in calls.split()})

    groups = [*_VECTOR_CALLS, *_conversions(_CONVERSIONS)]
    if is_590:
        groups += [*_VECTOR_CALLS_OF_590, *_conversions(_CONVERSIONS_OF_590)]
    for group in groups:
        add(*group, "compute", "__bang_")
    for call in ("conv", "conv_partial", "matmul"):
        table[f"__bang_{call}"] = Instruction("compute", _MATRIX_RATES, "on_chip_latency_cycles")
    if is_590:
        expansions = "expand_channel_mul expand_channel_mul_add"
        add(expansions, ["float32>float32"], _VECTOR, "compute", "__bang_")
    # One entry stands for all the calls of each of these families.
    add("cn_vector", ("float32", "float16"), "library_step_cycles", "compute", "__")
    add("vv", ["uint8"], _VECTOR, "compute", "__")
    add("add reduce_add reduce_max reduce_min", _WIDE, _IO, "io", "__bang_atomic_")
    add("gdramset", NUMBERS, _IO, "io", "__")
    add("memset_nram memset_nram_async nramset nramset_async", NUMBERS, _MOVE, "move", "__")
    add("sramset sramset_async", NUMBERS, _MOVE, "move", "__")
    for memory in ("gdram", "ldram", "sram", "nram"):
        cost = "scalar_global_cycles" if memory.endswith("dram") else "scalar_local_cycles"
        add(f"load_{memory} store_{memory}", NUMBERS, cost, "scalar", "__")
    # Copies move bytes, so any dtype will do. Those that stay on chip run in the other pipes.
    add("memcpy memcpy_async extension extension_async", ["uint8"], _IO, "io", "__")
    if is_590:
        add("gather gather_async bang_gather_async", ["uint8"], _IO, "io", "__")
        add("scatter scatter_async", ["uint8"], _IO, "io", "__")
    return table


_SHARED: dict[str, Figure] = {
    "cluster_cores": published(4, "PG 4; each cluster also has a memory core"),
    "alignment": published(1, "PG table 4.1"),
    "scalar_unaligned_on_chip": published(1, "mlu-ops reads argmax's index at byte 2"),
    "max_segments": published(65536, "DG 3.3.2, for each level of a strided copy"),
    "launch_cycles": assumed(4000, "a few microseconds, as on a GPU"),
    "queue_depth": assumed(32, "PG 8.7 says only that it is finite"),
    "issue_cycles": assumed(4, "an instruction and the arithmetic on its addresses"),
    "branch_cycles": assumed(4, "two simple scalar operations, at 1 to 3 cycles each (OG 5.3.4)"),
    "scalar_local_cycles": assumed(8, "a few scalar operations"),
    "start_cycles": assumed(16, "OG 5.3.4 says only that every instruction has a start-up cost"),
    "segment_cycles": assumed(1, "a strided copy makes one address a cycle"),
    "on_chip_latency_cycles": assumed(16, "the depth of a vector pipeline"),
    "memory_latency_cycles": assumed(280, "as long as a scalar access to global memory"),
    "move_step_cycles": assumed(1, "as wide as the vector unit"),
    "transcendental_step_cycles": assumed(4, "a quarter of the full rate, as on a GPU"),
    "table_step_cycles": assumed(4, "as for the transcendental calls"),
    "shuffle_step_cycles": assumed(2, "data crosses lanes, at half the full rate"),
    "library_step_cycles": assumed(32, "a routine of some thirty vector calls"),
}

_PEAK = "the test harness of mlu-ops: {} multiply-adds a cycle"
_MLU370: dict[str, Figure] = {
    **_SHARED,
    "bang_arch": published(372, "PG 6.2"),
    "cores": published(32, "PG 8.7: 8 clusters"),
    "clock_mhz": published(1000, "OG 5.3.4"),
    "nram_bytes": published(768 * KIB, "PG table 4.1"),
    "on_chip_bytes": published(640 * KIB, "mlu-ops leaves 128 KiB of NRAM to the compiler"),
    "wram_bytes": published(1024 * KIB, "PG table 4.1"),
    "sram_bytes": published(4096 * KIB, "PG table 4.1, for each cluster"),
    "vector_bytes": published(128, "OG 5.3.4"),
    "vector_step_cycles": published(1, "OG 5.3.4"),
    "matrix_float16_step_cycles": published(64 * 32 / 1536, _PEAK.format(1536)),
    "matrix_float32_step_cycles": published(64 * 16 / 384, _PEAK.format(384)),
    "matrix_integer_step_cycles": published(64 * 64 / 4096, _PEAK.format("for int8, 4096")),
    "memory_gbps": published(307.2, "the test harness of mlu-ops"),
    "cluster_gbps": published(128, "the test harness of mlu-ops"),
    "memory_granule": published(64, "OG 5.3.3"),
    "io_step_cycles": fitted(4.52, "PG 8.7, the pipelined add on one core: 28 GB/s"),
    "scalar_global_cycles": fitted(281, "PG 8.7, the scalar add on one core"),
}

_MLU590: dict[str, Figure] = {
    **_SHARED,
    "bang_arch": published(592, "PG 6.2"),
    "cores": assumed(32, "8 clusters, from one user's device query"),
    "nram_bytes": assumed(512 * KIB, "the usable part, and the 128 KiB left to the compiler"),
    "on_chip_bytes": assumed(384 * KIB, "derived from the limits on C of mlu-ops' focal loss"),
    "wram_bytes": assumed(512 * KIB, "from one user's device query"),
    "sram_bytes": assumed(2048 * KIB, "from one user's device query"),
    **{
        name: assumed(_MLU370[name].value, "no rate is published, so this is the MLU370's")
        for name in (
            *("clock_mhz", "vector_bytes", "vector_step_cycles", "memory_gbps", "cluster_gbps"),
            *("memory_granule", "io_step_cycles", "scalar_global_cycles"),
            *dict.fromkeys(_MATRIX_RATES.values()),
        )
    },
}

_PIPES = ("scalar", "io", "move", "compute")
_SPACES = {"local": "on_chip_bytes", "wram": "wram_bytes", "sram": "sram_bytes"}
MLU370 = Chip("mlu:370", _PIPES, _MLU370, _instructions(is_590=False), spaces=_SPACES)
MLU590 = Chip(
    "mlu:590", _PIPES, _MLU590, _instructions(is_590=True), calibrated=False, spaces=_SPACES
)
CHIPS = (MLU370, MLU590)
