"""The calls of an Ascend 910B's vector core: their dtypes, and what they cost."""

from compiler_ops.targets.npu.chip import Figure, Instruction, assumed, published

_PEAK_RATES = "Ascend C API reference, theoretical rates of vector instructions"
PTO = "the A2/A3 cost model of pto-isa"

_FLOATS = ("float16", "float32")
_ARITHMETIC = (*_FLOATS, "int16", "int32")
_BITWISE = ("int16", "uint16")
_SHIFTS = (*_BITWISE, "int32", "uint32")
_16_BIT = ("float16", "bfloat16", *_BITWISE)
_MOVABLE = (*_16_BIT, "float32", "int32", "uint32")
_BYTES = ("int8", "uint8")
_NARROWING = ("float32>float16", "float16>int8", "int16>int8")

# Cycles for a repeat, and the latency, as in that model's "slope * repeats + intercept".
_PTO_COSTS = {
    ("Add", "Sub", "Max", "Min"): (_ARITHMETIC, 2, 24),
    ("Mul",): (_ARITHMETIC, 2, 25),
    ("Adds",): (_ARITHMETIC, 1, 31),
    ("Muls",): (_ARITHMETIC, 1, 26),
    ("Maxs", "Mins"): (_ARITHMETIC, 1, 23),
    ("Relu",): ((*_FLOATS, "int32"), 1, 23),
    ("Abs",): (_FLOATS, 1, 29),
    ("Div",): (_FLOATS, 4, 31),
    ("Exp",): (_FLOATS, 2, 31),
    ("Ln",): (_FLOATS, 2, 33),
    ("Sqrt",): (_FLOATS, 2, 39),
    ("Rsqrt",): (_FLOATS, 1, 24),
    ("Duplicate",): (_MOVABLE, 1, 24),
    ("Select",): (_FLOATS, 2, 27),
    ("WholeReduceSum", "WholeReduceMax", "WholeReduceMin"): (_FLOATS, 7, 46),
    ("BlockReduceSum", "BlockReduceMax", "BlockReduceMin"): (_FLOATS, 1, 38),
}
# Cycles for a repeat at the peak rate. No source gives these calls' latency.
_PEAK_COSTS = {
    ("Axpy",): ((*_FLOATS, "float16>float32"), 1),
    ("MulAddDst",): ((*_FLOATS, "float16>float32"), 2),
    ("Compare", "CompareScalar"): ((*_FLOATS, "int32"), 1),  # For int32, only CMPMODE::EQ.
    ("Brcb",): (_MOVABLE, 1),
    ("Gather",): (_MOVABLE, 64 / 5),
    ("GatherMask",): (_MOVABLE, 2),
    ("Gatherb",): (_MOVABLE, 3),
    ("LeakyRelu",): (_FLOATS, 1),
    ("PairReduceSum",): (_FLOATS, 1),
    ("FusedMulAdd", "MulAddRelu"): (_FLOATS, 2),  # Half the peak, with three operands apart.
    ("CastDequant",): (("int16>int8", "int16>uint8", "int32>float16"), 1),
    ("Sort32", "MrgSort"): (_FLOATS, 16),  # A repeat is 32 records.
    ("Transpose",): (_16_BIT, 1),
    ("TransDataTo5HD",): ((*_MOVABLE, *_BYTES), 1),
}
# Calls with no published rate, and the call whose cost they are given.
_ALIKE = {
    "Reciprocal": (_FLOATS, "Rsqrt"),
    "And": (_BITWISE, "Add"),
    "Or": (_BITWISE, "Add"),
    "Not": (_BITWISE, "Abs"),
    "ShiftLeft": (_SHIFTS, "Muls"),
    "ShiftRight": (_SHIFTS, "Muls"),
    "CreateVecIndex": (_ARITHMETIC, "Adds"),
    "Copy": (_MOVABLE, "Adds"),
    "AddRelu": ((*_FLOATS, "int16"), "Add"),
    "SubRelu": ((*_FLOATS, "int16"), "Add"),
    "AddReluCast": (_NARROWING, "Add"),
    "SubReluCast": (_NARROWING, "Add"),
    "MulCast": (("float16>int8", "float16>uint8"), "Mul"),
    "ReduceSum": (_FLOATS, "WholeReduceSum"),
    "ReduceMax": (_FLOATS, "WholeReduceMax"),
    "ReduceMin": (_FLOATS, "WholeReduceMin"),
}
# How much longer a repeat of 16-bit elements takes, where the peak rates say that it does.
_SLOWER_IN_16_BITS = {"Div": 2, "Exp": 2, "Ln": 2, "Sqrt": 2, "Gather": 2, "BlockReduceSum": 7}

_FIVE = ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC")
_CASTS = {
    "float32>float16": (*_FIVE, "ODD", "NONE"),
    **{f"float32>{to}": _FIVE for to in ("bfloat16", "float32", "int16", "int32", "int64")},
    **dict.fromkeys(("float16>int16", "float16>int32", "bfloat16>int32", "int64>float32"), _FIVE),
    **dict.fromkeys(
        ("float16>int4", "float16>int8", "float16>uint8", "int16>float16", "int32>float32"),
        (*_FIVE, "NONE"),
    ),
    **{f"{source}>float32": ("NONE",) for source in ("float16", "bfloat16", "int16")},
    **dict.fromkeys(
        (
            "int4>float16",
            "int8>float16",
            "uint8>float16",
            "int32>int16",
            "int32>int64",
            "int64>int32",
        ),
        ("NONE",),
    ),
}


def instruction_set() -> tuple[dict[str, Figure], dict[str, Instruction]]:
    """A cast is named with its mode, as in "Cast.CAST_RINT", and its dtype is a pair."""
    figures = {
        "vector_latency": assumed(30, "like that of the calls that have a published one"),
        "Cast.repeat": published(2, PTO),
        "Cast.latency": published(32, PTO),
        "move.repeat": assumed(1, "a copy within the Unified Buffer, at the vector unit's width"),
    }
    instructions = {}

    def add(calls: tuple[str, ...], dtypes: tuple[str, ...], rate: Figure, latency: str) -> None:
        name = calls[0]
        figures[f"{name}.repeat"] = rate
        rates = dict.fromkeys(dtypes, f"{name}.repeat")
        if factor := _SLOWER_IN_16_BITS.get(name):
            figures[f"{name}.repeat16"] = published(rate.value * factor, _PEAK_RATES)
            rates |= {dtype: f"{name}.repeat16" for dtype in dtypes if dtype in _16_BIT}
        instructions.update(dict.fromkeys(calls, Instruction("V", rates, latency)))

    for calls, (dtypes, slope, intercept) in _PTO_COSTS.items():
        figures[f"{calls[0]}.latency"] = published(intercept, PTO)
        add(calls, dtypes, published(slope, PTO), f"{calls[0]}.latency")
    for calls, (dtypes, cycles) in _PEAK_COSTS.items():
        add(calls, dtypes, published(cycles, _PEAK_RATES), "vector_latency")
    for call, (dtypes, model) in _ALIKE.items():
        like = instructions[model]
        rate = figures[like.rates["float32"]].value
        add((call,), dtypes, assumed(rate, f"like {model}"), like.latency)
    for mode in (*_FIVE, "ODD", "NONE"):
        pairs = {pair: "Cast.repeat" for pair, modes in _CASTS.items() if mode in modes}
        instructions[f"Cast.CAST_{mode}"] = Instruction("V", pairs, "Cast.latency")
    dequantise = {"int32>float16": "Cast.repeat"}
    instructions["Cast.SetDeqScale"] = Instruction("V", dequantise, "Cast.latency")
    addable = dict.fromkeys((*_ARITHMETIC, "bfloat16", "int8"), "store.repeat")
    instructions["SetAtomicAdd"] = Instruction("MTE3", addable, "store_latency")
    strips = dict.fromkeys(_MOVABLE, "store.repeat")
    instructions["DataCopy from NZ"] = Instruction("MTE3", strips, "store_latency")
    return figures, instructions
