"""The table of converters, and the attributes that any of them may leave unread."""

from compiler_ops.importers.core.table import Neutral, Table

INERT = frozenset(
    (
        # Where an operator came from, and what training does with it.
        *("op_callstack", "op_namescope", "op_role", "op_role_var", "struct_name", "origin_id"),
        *("chunk_id", "stop_gradient", "persistable", "is_test", "use_addto", "inplace"),
        # Where it runs, and on which library.
        *("op_device", "place", "place_type", "force_cpu", "use_cudnn", "use_mkldnn", "use_onednn"),
        *("exhaustive_search", "workspace_size_MB"),
        # Notes for a later quantisation, and the settings of a fusion that `NEUTRAL` keeps off.
        *("with_quant_attr", "out_threshold", "skip_quant"),
        *("fuse_alpha", "fuse_beta", "fuse_brelu_threshold"),
    )
)
"""These change no result at inference, unless a converter reads them."""

_FUSIONS = (
    *("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_relu_before_depthwise_conv"),
    "fuse_residual_connection",
)
_SCALES = (
    *("Scale_x", "Scale_y", "Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_weights"),
    *("scale_x", "scale_y", "scale_out"),
)
NEUTRAL: Neutral = {
    **dict.fromkeys((*_FUSIONS, "use_quantizer", "enable_int8", "force_fp32_output"), (False,)),
    **dict.fromkeys(_SCALES, (1, [1])),
    **dict.fromkeys(("fuse_activation", "x_data_format", "y_data_format"), ("",)),
    **dict.fromkeys(("mkldnn_data_type", "onednn_data_type"), ("float32", "")),
    **{
        f"fused_{move}_{of}": ([],) for move in ("reshape", "transpose") for of in ("X", "Y", "Out")
    },
    "head_number": (1,),
}
"""The values with which an optimiser's attributes change nothing."""

CONVERTERS = Table(INERT, NEUTRAL)
converts = CONVERTERS.converts
"""A converter takes PIR's operands. It returns a variable, a list for a result that is one, or a tuple."""
