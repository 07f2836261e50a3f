"""The attributes that a converter may leave unread. Any other is refused."""

from collections.abc import Collection, Mapping
from typing import Any

from compiler_ops.errors import UnsupportedError, brief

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
NEUTRAL: Mapping[str, tuple[Any, ...]] = {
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


def check_unread(
    attributes: Mapping[str, Any], inert: Collection[str], neutral: Mapping[str, tuple[Any, ...]]
) -> None:
    """`inert` and `neutral` are one converter's own."""
    for name, value in attributes.items():
        harmless = neutral.get(name) or NEUTRAL.get(name, ())
        if name not in INERT and name not in inert and value not in harmless:
            only = f"only {brief(harmless[0])} is" if harmless else "it is not"
            raise UnsupportedError(
                f"the attribute {brief(name)} is {brief(value)}, which may change the result; "
                f"{only} supported"
            )
