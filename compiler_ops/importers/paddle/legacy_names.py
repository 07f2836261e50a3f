"""Restates legacy operators as PIR's. Each is listed, since a name may have changed its meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from compiler_ops.importers.paddle.model import Operation, Value


@dataclass(frozen=True)
class _As:
    """`operands` and `results` name a slot for each of PIR's, with `*` before one that is a list.

    `A|b` is the slot A if it is filled, else the attribute b. `renamed` maps PIR's name for an
    attribute to the legacy one.
    """

    name: str
    operands: str = "X"
    results: str = "Out"
    renamed: Mapping[str, str] = field(default_factory=dict)


_BINARY = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
    "elementwise_fmax": "fmax",
    "elementwise_fmin": "fmin",
    "elementwise_heaviside": "heaviside",
    "grad_add": "add",
}
_SAME = (
    *("abs", "sign", "floor", "ceil", "trunc", "round", "reciprocal", "sqrt", "rsqrt", "square"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "sin", "cos", "tan", "asin", "acos"),
    *("atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "logical_not", "bitwise_not"),
    *("relu", "relu6", "sigmoid", "silu", "swish", "gelu", "elu", "softplus", "softmax"),
    *("log_softmax", "assign", "flip", "reverse", "mean", "selu", "celu", "rrelu", "softsign"),
    *("logsigmoid", "tanh_shrink", "stanh", "thresholded_relu", "logit", "maxout", "logsumexp"),
    *("cumsum", "cumprod", "logcumsumexp", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
    *("temporal_shift", "p_norm", "cholesky"),
)
_SAME_WITH_Y = (
    *("elementwise_pow", "equal", "not_equal", "less_than", "less_equal", "greater_than"),
    *("greater_equal", "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or"),
    *("bitwise_xor", "bmm", "mul", "dot", "dist", "triangular_solve"),
)
_BOUNDS = "Input StartsTensor|*StartsTensorList|starts EndsTensor|*EndsTensorList|ends"
_SIZES = "X OutSize *SizeTensor Scale"
_INTERPOLATIONS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
_SUBSCRIPT = "Input *StartsTensorList|starts *EndsTensorList|ends *StepsTensorList|steps"
_REDUCED = {"keepdim": "keep_dim", "axis": "dim", "dtype": "out_dtype"}
_LAYOUT = {"data_format": "data_layout"}

# Each has a twin whose name ends in 2, which adds a result for training.
_MOVES = {
    "flatten": _As("flatten_to_matrix"),
    "reshape": _As("reshape", "X *ShapeTensor|Shape|shape"),
    "squeeze": _As("squeeze", "X axes"),
    "transpose": _As("transpose", renamed={"perm": "axis"}),
    "unsqueeze": _As("unsqueeze", "X *AxesTensorList|AxesTensor|axes"),
}

_OPERATORS = {
    **{name + ending: rule for name, rule in _MOVES.items() for ending in ("", "2")},
    **{old: _As(new, "X Y") for old, new in _BINARY.items()},
    **{name: _As(name) for name in _SAME},
    **{name: _As(name, "X Y") for name in _SAME_WITH_Y},
    **{f"{name}_v2": _As(name) for name in ("isnan", "isinf", "isfinite")},
    **{name: _As(f"{name}_of_tensor") for name in ("isnan", "isinf", "isfinite")},
    **{
        f"reduce_{name}": _As(name, renamed=_REDUCED)
        for name in ("sum", "mean", "max", "min", "prod", "all", "any", "amax", "amin")
    },
    **{
        name: _As(name, "Input Filter", "Output")
        for name in ("conv2d", "depthwise_conv2d", "conv3d")
    },
    **{f"{m}_interp_v2": _As(f"{m}_interp", _SIZES, renamed=_LAYOUT) for m in _INTERPOLATIONS},
    **{f"{m}_interp": _As("interp_by_sizes", _SIZES, renamed=_LAYOUT) for m in _INTERPOLATIONS},
    **{
        f"{name}_transpose": _As(f"{name}_transpose", "Input Filter output_size", "Output")
        for name in ("conv2d", "depthwise_conv2d", "conv3d")
    },
    **{
        name: _As(name, "X ksize", "Out Mask")
        for name in ("max_pool2d_with_index", "max_pool3d_with_index")
    },
    **{name: _As(name, "x", "out indices") for name in ("cummax", "cummin")},
    **{name: _As(name, "X", "Out Indices") for name in ("argsort", "kthvalue")},
    **{name: _As(name, "*X", "*Out") for name in ("broadcast_tensors", "meshgrid")},
    **{name: _As(name, "X", "Y") for name in ("fold", "unfold")},
    **{name: _As(name, "Input") for name in ("diagonal", "trace")},
    "addmm": _As("addmm", "Input X Y", renamed={"alpha": "Alpha", "beta": "Beta"}),
    "affine_grid": _As("affine_grid", "Theta OutputShape|output_shape", "Output"),
    "arg_max": _As("argmax"),
    "arg_min": _As("argmin"),
    "assign_value": _As("assign_value", ""),
    "atan2": _As("atan2", "X1 X2"),
    "batch_norm": _As("batch_norm", "X Mean Variance Scale Bias", "Y", _LAYOUT),
    "bilinear_tensor_product": _As("bilinear", "X Y Weight Bias"),
    "brelu": _As("hardtanh"),
    "cast": _As("cast", renamed={"dtype": "out_dtype"}),
    "clip": _As("clip", "X Min|min Max|max"),
    "concat": _As("concat", "*X AxisTensor|axis"),
    "diag_v2": _As("diag"),
    "dropout": _As("dropout", "X Seed dropout_prob", renamed={"mode": "dropout_implementation"}),
    "einsum": _As("einsum", "*Operands"),
    "expand": _As("tile", "X ExpandTimes|*expand_times_tensor|expand_times"),
    "expand_as_v2": _As("expand_as", "X Y"),
    "expand_v2": _As("expand", "X Shape|*expand_shapes_tensor|shape"),
    "eye": _As("eye", "num_rows num_columns"),
    "fill_any_like": _As("full_like"),
    "fill_constant": _As("full", "ShapeTensor|*ShapeTensorList|shape ValueTensor|str_value|value"),
    "flatten_contiguous_range": _As("flatten"),
    "frobenius_norm": _As("frobenius_norm", "X dim"),
    "gather": _As("gather", "X Index Axis|axis"),
    "gather_nd": _As("gather_nd", "X Index"),
    "grid_sampler": _As("grid_sample", "X Grid", "Output"),
    "group_norm": _As("group_norm", "X Scale Bias", "Y", _LAYOUT),
    "hard_shrink": _As("hardshrink"),
    "hard_sigmoid": _As("hardsigmoid"),
    "hard_swish": _As("hardswish"),
    "index_add": _As("index_add", "X Index AddValue"),
    "index_put": _As("index_put", "x *indices value", "out"),
    "index_sample": _As("index_sample", "X Index"),
    "index_select": _As("index_select", "X Index", renamed={"axis": "dim"}),
    "instance_norm": _As("instance_norm", "X Scale Bias", "Y"),
    "isclose": _As("isclose", "Input Other Rtol|rtol Atol|atol"),
    "layer_norm": _As("layer_norm", "X Scale Bias", "Y"),
    "leaky_relu": _As("leaky_relu", renamed={"negative_slope": "alpha"}),
    "lerp": _As("lerp", "X Y Weight"),
    "linspace": _As("linspace", "Start Stop Num"),
    "lookup_table": _As("lookup_table", "Ids W"),
    "lookup_table_v2": _As("embedding", "Ids W"),
    "masked_select": _As("masked_select", "X Mask", "Y"),
    "matmul": _As(
        "matmul", "X Y", "Out", {"transpose_x": "transpose_X", "transpose_y": "transpose_Y"}
    ),
    "matmul_v2": _As("matmul", "X Y", "Out", {"transpose_x": "trans_x", "transpose_y": "trans_y"}),
    "mish": _As("mish", renamed={"lambda": "threshold"}),
    "multiclass_nms2": _As("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index"),
    "multiclass_nms3": _As("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "mv": _As("mv", "X Vec"),
    "nms": _As("nms", "Boxes iou_threshold", "KeepBoxesIdxs"),
    "norm": _As("norm", "X", "Out Norm"),
    "one_hot": _As("one_hot_of_column", "X depth_tensor|depth"),
    "one_hot_v2": _As("one_hot", "X depth_tensor|depth"),
    "pad": _As("pad", "X pad_value"),
    "pad3d": _As("pad3d", "X Paddings|paddings", renamed={"pad_value": "value"}),
    "pool2d": _As("pool2d", "X ksize"),
    "pool3d": _As("pool3d", "X ksize"),
    "pow": _As("pow", "X FactorTensor|factor"),
    "prelu": _As("prelu", "X Alpha"),
    "put_along_axis": _As(
        "put_along_axis",
        "Input Index Value Axis Reduce",
        "Result",
        {"include_self": "Include_self"},
    ),
    "range": _As("arange", "Start End Step"),
    "repeat_interleave": _As("repeat_interleave", "X Repeats", renamed={"axis": "dim"}),
    "rnn": _As("rnn", "Input *PreState *WeightList SequenceLength", "Out DropoutState *State"),
    "roi_align": _As("roi_align", "X ROIs RoisNum"),
    "roll": _As("roll", "X ShiftsTensor|shifts"),
    "scale": _As("scale", "X ScaleTensor|scale"),
    "scatter": _As("scatter", "X Ids Updates"),
    "scatter_nd_add": _As("scatter_nd_add", "X Index Updates"),
    "sequence_mask": _As("sequence_mask", "X MaxLenTensor|maxlen", "Y"),
    "set_value": _As("set_value", f"{_SUBSCRIPT} ValueTensor"),
    "shape": _As("shape", "Input"),
    "shuffle_channel": _As("channel_shuffle", "X group"),
    "sigmoid_cross_entropy_with_logits": _As("sigmoid_cross_entropy_with_logits", "X Label"),
    "size": _As("numel", "Input"),
    "slice": _As("slice", _BOUNDS),
    "softmax_with_cross_entropy": _As("cross_entropy_with_softmax", "Logits Label", "Softmax Loss"),
    "softshrink": _As("softshrink", "X lambda"),
    "split": _As("split", "X *SectionsTensorList|sections AxisTensor|axis", "*Out"),
    "stack": _As("stack", "*X", "Y"),
    "strided_slice": _As("strided_slice", f"{_BOUNDS} StridesTensor|*StridesTensorList|strides"),
    "sum": _As("add_n", "*X"),
    "sync_batch_norm": _As("batch_norm", "X Mean Variance Scale Bias", "Y", _LAYOUT),
    "take_along_axis": _As("take_along_axis", "Input Index Axis", "Result"),
    "tile": _As("tile", "X RepeatTimes|*repeat_times_tensor|repeat_times"),
    "top_k": _As("topk", "X K|k", "Out Indices"),
    "top_k_v2": _As("topk", "X K|k", "Out Indices"),
    "tril_triu": _As("tril"),
    "unbind": _As("unbind", results="*Out"),
    "unpool": _As("unpool", "X Indices output_size"),
    "unstack": _As("unstack", results="*Y"),
    "where": _As("where", "Condition X Y"),
    "where_index": _As("nonzero", "Condition"),
    "yolo_box": _As("yolo_box", "X ImgSize", "Boxes Scores"),
}


def translate(
    written: str,
    inputs: Mapping[str, list[Value]],
    outputs: Mapping[str, list[Value]],
    attributes: Mapping[str, Any],
) -> Operation:
    if written not in _OPERATORS:
        return Operation(written, None)
    rule = _OPERATORS[written]
    taken = rule.operands.replace("*", "").replace("|", " ").split()
    # Such as the bias of a convolution that an optimiser fused: to ignore it would be wrong.
    if unknown := inputs.keys() - taken:
        return Operation(f"{written} with {', '.join(sorted(unknown))}", None)
    new_names = {old: new for new, old in rule.renamed.items()}
    results = tuple(_first(choices, outputs, {}) for choices in rule.results.split())
    first = results[0][0] if isinstance(results[0], list) else results[0]
    return Operation(
        written,
        rule.name,
        tuple(_first(choices, inputs, attributes) for choices in rule.operands.split()),
        {new_names.get(n, n): value for n, value in attributes.items() if n not in taken},
        results,
        first.name.partition(".tmp_")[0] if first else "",  # A layer's results are LAYER.tmp_N.
    )


def _first(choices: str, slots: Mapping[str, list[Value]], attributes: Mapping[str, Any]) -> Any:
    for choice in choices.split("|"):
        if values := slots.get(choice.removeprefix("*")):
            return values if choice.startswith("*") else values[0]
        if attributes.get(choice, "") != "":
            return attributes[choice]
    return None
