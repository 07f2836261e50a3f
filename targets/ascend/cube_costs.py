"""An Ascend 910B's Cube core: its memories, its calls' dtypes, and what they cost."""

from compiler_ops.targets.npu.chip import Instruction, fitted, published

MATMUL = "asc-devkit's matmul_high_performance example"
_PLATFORM = "CANN's platform configuration for the chip"
_PEAK_RATES = "Ascend C API reference, theoretical rates of Cube instructions"
_ONE_CORE = f"the two one-core designs of {MATMUL}"

FIGURES = {
    "l1_bytes": published(512 * 1024, _PLATFORM),
    "l0a_bytes": published(64 * 1024, _PLATFORM),
    "l0b_bytes": published(64 * 1024, _PLATFORM),
    "l0c_bytes": published(128 * 1024, _PLATFORM),
    "bias_bytes": published(1024, "Ascend C API reference, DataCopy to the bias table"),
    "fixpipe_bytes": published(2048, _PLATFORM),
    "l0a_bytes_a_cycle": published(256, _PEAK_RATES),
    "l0b_bytes_a_cycle": published(128, _PEAK_RATES),
    "table_bytes_a_cycle": published(32, _PEAK_RATES),
    "fixpipe_results_a_cycle": published(64, _PEAK_RATES),
    # For a fractal of results and a block of terms.
    "Mmad.step": published(1, _PEAK_RATES),
    "Mmad.step32": published(2, _PEAK_RATES),
    "Mmad.latency": fitted(62, f"the Cube's time in {_ONE_CORE}"),
    "l0_latency": fitted(47, f"MTE1's time in {_ONE_CORE}"),
    "cube_row_cycles": fitted(2.3, f"MTE2's time in {_ONE_CORE}"),
    "cube_load_latency": fitted(49, f"MTE2's time in {_ONE_CORE}"),
}

_PRODUCTS = ("float16>float32", "bfloat16>float32", "int8>int32", "int4>int32")
_CONVERSIONS = {
    ("NoQuant",): ("float32>float32", "int32>int32"),
    ("F322F16",): ("float32>float16",),
    ("F322BF16",): ("float32>bfloat16",),
    ("DEQF16", "VDEQF16"): ("int32>float16",),
    ("QF322B8_PRE", "VQF322B8_PRE"): ("float32>int8", "float32>uint8"),
    ("REQ8", "VREQ8"): ("int32>int8", "int32>uint8"),
}
_FILLED = ("float16", "bfloat16", "int16", "uint16", "float32", "int32", "uint32")

INSTRUCTIONS = {
    "Mmad": Instruction(
        "M",
        dict.fromkeys(_PRODUCTS, "Mmad.step") | {"float32>float32": "Mmad.step32"},
        "Mmad.latency",
    ),
    "Mmad.HF32": Instruction("M", {"float32>float32": "Mmad.step"}, "Mmad.latency"),
    "Fill": Instruction("MTE1", dict.fromkeys(_FILLED, "Mmad.step"), "l0_latency"),
    **{
        f"Fixpipe.{mode}": Instruction("FIX", dict.fromkeys(pairs, "store.repeat"), "store_latency")
        for modes, pairs in _CONVERSIONS.items()
        for mode in modes
    },
}
