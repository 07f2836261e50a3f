"""Calls that the vendor's library builds from others, and the calls that each is charged for.

The recipes are rough estimates for float32, most from the library's source. No timing is published.
"""

from collections.abc import Mapping

from compiler_ops.targets.npu.chip import Figure, Instruction, assumed

_FLOATS = ("float16", "float32")
_MOVABLE = (*_FLOATS, "bfloat16", "int8", "uint8", "int16", "uint16", "int32", "uint32")
_DTYPES = {
    "AddDeqRelu": ("int32>float16",),
    "Transpose of images": _MOVABLE,
    "Broadcast": _MOVABLE,
    "Power": (*_FLOATS, "int32"),
    "Xor": ("int16", "uint16"),
    "ReGlu": (*_FLOATS, "bfloat16"),
    **{f"Reduce{kind} by a pattern": ("float32",) for kind in ("Sum", "Mean", "Prod")},
    **{f"Reduce{kind} by a pattern": ("float32", "uint8") for kind in ("Any", "All")},
}
_PATTERNS = tuple(
    f"Reduce{kind} by a pattern" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")
)
# Mul stands for any call on two tensors, and Muls for any on a tensor and a scalar.
_RECIPES: dict[tuple[str, ...], dict[str, int]] = {
    ("AddDeqRelu",): {"Mul": 3, "Muls": 4},
    ("Transpose of images",): {"Muls": 128},
    ("Ceil", "Floor", "Round", "Trunc"): {"Mul": 1},
    ("Xor",): {"Mul": 4},
    ("Frac", "ReGlu"): {"Mul": 2},
    ("Sign",): {"Mul": 3, "Muls": 5},
    ("Log",): {"Ln": 1},
    ("Log2", "Log10"): {"Ln": 1, "Muls": 1},
    ("Sigmoid", "Silu", "Swish"): {"Exp": 1, "Div": 1, "Muls": 3},
    ("Tanh", "Cosh", "Sinh", "Atanh", "SwiGLU"): {"Exp": 1, "Div": 1, "Muls": 5},
    ("Gelu", "FasterGelu", "GeGLU"): {"Exp": 2, "Div": 1, "Mul": 4, "Muls": 5},
    ("Erf",): {"Div": 1, "Mul": 10, "Muls": 13},
    ("Erfc",): {"Exp": 1, "Div": 2, "Mul": 15, "Muls": 22},
    ("Sin", "Cos", "Exp by a series"): {"Mul": 14, "Muls": 14},
    ("Tan", "Asin", "Acos", "Atan"): {"Div": 1, "Mul": 20, "Muls": 20},
    ("Asinh", "Acosh"): {"Ln": 1, "Sqrt": 1, "Div": 1, "Mul": 3, "Muls": 2},
    ("Lgamma",): {"Ln": 11, "Div": 4, "Mul": 40, "Muls": 70},
    ("Power",): {"Ln": 1, "Exp": 1, "Mul": 12, "Muls": 16},
    ("Fmod",): {"Div": 1, "Mul": 3},
    ("Sum", "Mean"): {"WholeReduceSum": 1},
    (*_PATTERNS, "Broadcast", "AdjustSoftMaxRes"): {"Mul": 1},
    ("CumSum", "SelectWithBytesMask"): {"Mul": 3},
    ("SoftMax", "SoftmaxFlashV2"): {"Exp": 1, "Div": 1, "Mul": 3},
    ("SimpleSoftMax",): {"Exp": 1, "Div": 1, "Mul": 1},
    ("LogSoftMax",): {"Exp": 1, "Ln": 1, "Div": 1, "Mul": 3, "Muls": 1},
    ("RmsNorm", "SoftmaxGrad"): {"Mul": 4},
    ("LayerNorm",): {"Mul": 7, "Muls": 2},
    ("TopK",): {"Sort32": 6},
}


def instruction_set(
    figures: Mapping[str, Figure], basic: Mapping[str, Instruction]
) -> tuple[dict[str, Figure], dict[str, Instruction]]:
    """Each step of a recipe waits for the one before, so their latencies add up too."""
    added, instructions = {}, {}
    for calls, recipe in _RECIPES.items():
        steps = [basic[part] for part, count in recipe.items() for _ in range(count)]
        source = "like " + ", ".join(f"{count} {part}" for part, count in recipe.items())
        rate, latency = f"{calls[0]}.repeat", f"{calls[0]}.latency"
        added[rate] = assumed(sum(figures[s.rates["float32"]].value for s in steps), source)
        added[latency] = assumed(sum(figures[s.latency].value for s in steps), source)
        for call in calls:
            rates = dict.fromkeys(_DTYPES.get(call, _FLOATS), rate)
            instructions[call] = Instruction("V", rates, latency)
    return added, instructions
