"""Makes the fixtures beside it, other than convnet and flip_mlp: `python export.py [MODEL...]`.

Run it with paddlepaddle 3.3.1 for pir/, and with 2.6.2 for legacy/. Each `io.npz` holds the inputs
under their names, then Paddle's results in the model's order, as `out_<case>`.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops

IS_LEGACY = paddle.__version__.startswith("2.")
FOLDER = Path(__file__).parent / ("legacy" if IS_LEGACY else "pir")
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def chain(x, *functions):
    """Several results as one."""
    return paddle.concat([function(x) for function in functions])


class Pointwise(nn.Layer):
    inputs = (
        ("x", 3 * normal(2, 5)),
        ("y", normal(5)),
        ("n", np.array([7, -7, 3, -4, 0], "int64")),
    )

    def forward(self, x, y, n):
        unit, positive = paddle.tanh(x / 4), paddle.abs(x) + 1
        flags = [x < y, x <= 0, x > y, x >= 1, x == x.floor(), x != y]
        return {
            "activations": chain(
                x, F.relu, F.relu6, F.sigmoid, F.silu, F.swish, F.hardswish, F.gelu
            ),
            "with_slopes": chain(
                x,
                lambda x: F.gelu(x, approximate=True),
                lambda x: F.hardsigmoid(x, 0.2, 0.4),
                lambda x: F.leaky_relu(x, 0.1),
                lambda x: F.hardtanh(x, -1.0, 2.0),
                lambda x: F.elu(x, 0.5),
                lambda x: F.softplus(x, 2, 5),
                F.mish,
            ),
            "unary": chain(x, paddle.erf, paddle.floor, paddle.ceil, paddle.sign, paddle.square),
            "of_positive": chain(
                positive, paddle.sqrt, paddle.rsqrt, paddle.log, paddle.reciprocal
            ),
            "of_unit": chain(unit, paddle.exp, paddle.sin, paddle.cos, paddle.asin, paddle.atanh),
            "round": paddle.round(n.astype("float32") / 2 + 1),
            "binary": paddle.maximum(x - y, x * y) / paddle.minimum(positive, y * y + 1),
            "powers": positive**y + x**2 + positive**0.5,
            "remainder": n % paddle.full([5], -3, "int64"),
            "floor_divide": n // paddle.full([5], 2, "int64"),
            "integer_scale": n * 3 + 1,
            "comparisons": paddle.stack(flags),
            "logic": paddle.logical_xor(flags[0] & ~flags[1], paddle.logical_or(*flags[2:4])),
            "where": paddle.where(x > 0, x, paddle.full_like(x, -np.inf)),
            "clip": paddle.clip(x, -1.0, 2.0) + paddle.clip(x, min=0.5),
            "scale": paddle.scale(x, 2.0, 3.0, bias_after_scale=False),
            "add_n": paddle.add_n([x, unit, positive]),
            "cast": x.astype("int32"),
            "dropout_upscale": F.dropout(x, 0.25, training=False),
            "dropout_downscale": F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
        }


class Shapes(nn.Layer):
    inputs = (("x", normal(2, 3, 4)), ("ids", np.array([[2, 0], [1, 2]], "int64")))

    def forward(self, x, ids):
        halves, parts = paddle.split(x, 2, axis=-1), paddle.split(x, [1, -1], axis=1)
        values, places = paddle.topk(x, 2)
        return {
            "flip": paddle.flip(x, [0, -1]),
            "flip_twice_named": paddle.flip(x, [2, -1]),
            "reshape": x.transpose([2, 0, 1]).reshape([0, -1]),
            "squeezes": x.unsqueeze([0, -1, 2]).squeeze([0, 1]).flatten(1, 2).squeeze(),
            "concat": paddle.concat([halves[1], halves[0]], axis=-2),
            "sections": parts[1],
            "stack": paddle.stack(paddle.unbind(x, 1)[::-1], axis=-1),
            "slice": x[1, -2:, 1:100],
            "slice_to_0d": x[-1, 0, 2],
            "slice_to_nothing": x[:, 2:2] if IS_LEGACY else x[:, 2:1],
            "reversed": x[:, ::-1],
            "steps": x[:, 2:0:-1, ::3],
            "steps_down": x[:, :, -2::-2],
            "steps_to_minus_one": paddle.strided_slice(x, [2], [2], [-1], [-1]),
            "expand": paddle.expand(x[:, :1], [2, -1, 2, 4]),
            "tile": paddle.tile(x[0], [2, 1, 2]),
            "triangles": paddle.tril(x, -1) + 2 * paddle.triu(x, 1),
            "sum_of_all": x.sum(),
            "sum_kept": x.sum([0, -1], keepdim=True),
            "count": (x > 0).sum(1),
            "mean": x.mean(1),
            "mean_of_all": x.mean(keepdim=True),
            "extremes": x.max(-1) - x.min(-1) + x.prod(-1),
            "any": (x > 1).any(-1),
            "argmax": x.argmax(1),
            "argmin_of_all": x.argmin(dtype="int32"),
            "top_values": values,
            "top_places": places,
            "gather": paddle.gather(x, ids[0], axis=1),
            "gather_nd": paddle.gather_nd(x.transpose([1, 2, 0]), ids),
            "embedding": F.embedding(ids, x[0], padding_idx=1),
            "one_hot": F.one_hot(ids, 4),
            "arange": x
            + paddle.arange(1, 9, 2).astype("float32") * paddle.to_tensor([1.0, 2, 3, 4]),
        }


class Layers(nn.Layer):
    inputs = (("x", normal(2, 4, 7, 6)),)

    def __init__(self):
        super().__init__()
        self.grouped = nn.Conv2D(
            4, 6, 3, stride=(2, 1), padding=[1, 0, 2, 1], dilation=(1, 2), groups=2
        )
        self.depthwise = nn.Conv2D(4, 4, 3, stride=2, padding="SAME", groups=4, bias_attr=False)
        self.last = nn.Conv2D(6, 3, 1, data_format="NHWC")
        self.batch_norm = nn.BatchNorm2D(4, epsilon=0.001)
        self.batch_norm_1d = nn.BatchNorm1D(4)
        self.layer_norm = nn.LayerNorm([7, 6])
        self.prelu = nn.PReLU(4)
        self.linear = nn.Linear(6, 3)

    def forward(self, x):
        rows = x[0, 0]
        return {
            "grouped": self.grouped(x),
            "depthwise": F.relu6(self.batch_norm(self.depthwise(x))),
            "channels_last": self.last(x),
            "batch_norm_1d": self.batch_norm_1d(x[:, :, 0, 0]),
            "layer_norm": self.layer_norm(x),
            "bare_layer_norm": F.layer_norm(x, [6]),
            "prelu": self.prelu(x),
            "linear": self.linear(x),
            "transposed": paddle.matmul(rows, x[1], transpose_x=True),
            "dot": paddle.matmul(rows[0], rows[1]),
            "max_pool": F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            "avg_pool": F.avg_pool2d(x, 3, 2, 1),
            "inclusive_pool": F.avg_pool2d(x, 3, 2, 1, exclusive=False),
            "adaptive_pool": F.adaptive_avg_pool2d(x, (3, 4)),
            "squeeze_excite": x * F.hardsigmoid(F.adaptive_avg_pool2d(x, 1)),
            "softmax": F.softmax(rows, 0),
            "log_softmax": F.log_softmax(10 * rows),
            "pad": F.pad(x[:1, :1], [1, 0, 2, 1], value=0.5),
            "pad_every_axis": F.pad(rows, [1, 0, 0, 2]),
            "nearest": F.interpolate(x[:1, :1], scale_factor=2),
            "bilinear": F.interpolate(x[:1, :1], size=[4, 9], mode="bilinear"),
        }


class Edges(nn.Layer):
    """Sizes at which Paddle samples otherwise than exact arithmetic does."""

    inputs = (("x", normal(1, 1, 28, 26)),)

    def forward(self, x):
        return {
            "nearest": F.interpolate(x, size=[46, 22]),
            "nearest_by_factor": F.interpolate(x[:, :, :3, :2], scale_factor=[41, 47]),
            "bilinear_to_one_row": F.interpolate(x, size=[1, 4], mode="bilinear"),
            "masks": (x > 0) * (x < 1),
        }


class Conventions(nn.Layer):
    """Where Paddle's meaning is not that of our operator of the same name."""

    inputs = (("x", normal(1, 1, 8, 8)), ("ids", np.array([[-1, 0], [-8, -3]], "int64")))

    def forward(self, x, ids):
        ones, small = paddle.ones_like(x), x[:, :, :5, :5]
        results = {
            "same_ones": F.avg_pool2d(ones, 3, 2, "SAME", exclusive=False),
            "same": F.avg_pool2d(x, 4, 3, "SAME", exclusive=False),
            "uneven_padding": F.avg_pool2d(x, 3, 2, [2, 0, 0, 1], exclusive=False),
            "max_outside": F.max_pool2d(small, 2, 3, 1, ceil_mode=True),
            "avg_outside": F.avg_pool2d(small, 2, 3, 1, ceil_mode=True),
            "inclusive_outside": F.avg_pool2d(small, 2, 3, 1, ceil_mode=True, exclusive=False),
            "avg_far_outside": F.avg_pool2d(small, 1, 3, ceil_mode=True),
            "wrapping_cast": (200 * x).astype("int8"),
        }
        if IS_LEGACY:  # It refuses a negative index.
            ids = ids % 8
        else:
            results["mish"] = paddle._C_ops.mish(x, 0.5)
        return results | {
            "gather": paddle.gather(x, ids[1], axis=2),
            "index_select": paddle.index_select(x, ids[0], axis=3),
            "gather_nd": paddle.gather_nd(x[0, 0], ids),
        }


class Encoder(nn.Layer):
    inputs = (("tokens", normal(3, 5, 8)),)
    dynamic_axes = 2

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")

    def forward(self, tokens):
        encoded = self.layer(tokens)
        batch, length = paddle.shape(tokens)[0], paddle.shape(tokens)[1]
        return {"encoded": encoded, "rows": encoded.reshape([batch * length, -1])}


class Images(nn.Layer):
    inputs = (
        ("x", normal(2, 4, 7, 6)),
        ("volume", normal(1, 2, 5, 4, 3)),
        ("grid", np.round(4 * normal(2, 3, 4, 2)) / 4),  # Some points lie between two pixels.
    )

    def __init__(self):
        super().__init__()
        self.transposed = nn.Conv2DTranspose(4, 2, 3, 2, 1, output_padding=1, groups=2)
        self.same = nn.Conv2DTranspose(1, 1, (3, 4), 2, "SAME", dilation=2)
        self.in_depth = nn.Conv3D(2, 2, 3, (1, 2, 1), 1)
        self.group_norm, self.instance_norm = nn.GroupNorm(2, 4), nn.InstanceNorm2D(4)

    def forward(self, x, volume, grid):
        one = x[:1, :1]
        highest, places = F.adaptive_max_pool2d(x, (3, 4), return_mask=True)
        return {
            "transposed": self.transposed(x),
            "transposed_same": self.same(one),
            "transposed_to_size": F.conv2d_transpose(
                one, x[:1, :1, :3, :3], None, 2, output_size=[16, 13]
            ),
            "conv3d": self.in_depth(volume),
            "pool3d": F.avg_pool3d(volume, 3, 2, 1, ceil_mode=True, exclusive=False),
            "group_norm": self.group_norm(x),
            "instance_norm": self.instance_norm(x),
            "local_response_norm": F.local_response_norm(x, 3),
            "normalize": F.normalize(x, 3),
            "nearest": F.interpolate(one, scale_factor=[1.7, 0.6]),
            "bilinear": F.interpolate(one, scale_factor=[1.1, 0.6], mode="bilinear"),
            "aligned": F.interpolate(one, [9, 4], mode="bilinear", align_corners=True),
            "asymmetric": F.interpolate(one, [9, 4], mode="bilinear", align_mode=1),
            "bicubic": F.interpolate(one, scale_factor=1.5, mode="bicubic"),
            "bicubic_to_one_row": F.interpolate(one, [1, 5], mode="bicubic"),
            "linear_to_one": F.interpolate(one[0], [1], mode="linear", data_format="NCW"),
            "trilinear": F.interpolate(volume, [3, 5, 2], mode="trilinear", data_format="NCDHW"),
            "grid": F.grid_sample(x, grid),
            "nearest_on_grid": F.grid_sample(x, grid, "nearest", "reflection", False),
            "affine_grid": F.affine_grid(x[:, 0, :2, :3], [2, 1, 3, 4], False),
            "adaptive_max": highest,
            "adaptive_places": places,
            "shuffled": F.pixel_shuffle(F.channel_shuffle(x, 2), 2),
            "unshuffled": F.pixel_unshuffle(x[:, :, :6], 2, "NHWC"),
            "unfold": F.unfold(one, [2, 3], 2, 1, [1, 2]),
        }


class Sequences(nn.Layer):
    inputs = (("x", normal(2, 3, 4)), ("ids", np.array([[3, 2], [1, 2]], "int64")))

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, direction="bidirect")
        self.gru, self.rnn = nn.GRU(4, 2, 2), nn.SimpleRNN(4, 3, activation="relu", time_major=True)

    def forward(self, x, ids):
        sequence, (_, memory) = self.lstm(x, sequence_length=ids[:, 0])
        filled, copied = x * 2, x * 3
        filled[:, 2:0:-1, ::3] = 2.5
        copied[1, :, -2:] = x[0, 0, :2]
        return {
            "lstm": sequence,
            "lstm_memory": memory,
            "gru_states": self.gru(x)[1],
            "rnn": self.rnn(x)[0],
            "filled": filled,
            "copied": copied,
            "roll": paddle.roll(x, 5) + paddle.roll(x, [1, -6], [1, -1]),
            "take_along_axis": paddle.take_along_axis(x, ids[:, None], 2),
            "put_along_axis": paddle.put_along_axis(x[:, 0], ids, x[:, 1, :2], 1, "add"),
            "scatter": paddle.scatter(x[0], ids[:, 1], x[1, :2], overwrite=False),
            "cumsum": paddle.cumsum(x) + paddle.cumprod(x, 1).flatten(),
            "einsum": paddle.einsum("bij,bkj->ik", x, x),
            "argsort": paddle.argsort(x, 1, descending=True),
            "logsumexp": paddle.logsumexp(x, [0, 2]),
            "activations": chain(x, F.selu, F.celu, F.softsign, F.softshrink, F.log_sigmoid),
        }


def multiclass_nms(boxes, scores, **changes):
    """PicoDet's last step, which Paddle has no public function for."""
    options = {"score_threshold": 0.3, "nms_top_k": 9, "keep_top_k": 6, "nms_threshold": 0.3}
    options |= {"normalized": False, "nms_eta": 1.0, "background_label": -1, **changes}
    if paddle.in_dynamic_mode() or not IS_LEGACY:
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *options.values())
    block = paddle.static.default_main_program().current_block()
    slots = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    results = {slot: block.create_var(dtype=dtype) for slot, dtype in slots.items()}
    inputs = {"BBoxes": boxes, "Scores": scores}
    block.append_op(type="multiclass_nms3", inputs=inputs, outputs=results, attrs=options)
    return list(results.values())


class Detection(nn.Layer):
    inputs = (("x", normal(2, 14, 2, 3)), ("sizes", np.array([[24, 32], [50, 40]], "int32")))

    def forward(self, x, sizes):
        boxes, scores = ops.yolo_box(x, sizes, [10, 13, 16, 30], 2, 0.2, 8, scale_x_y=1.05)
        rows, places, counts = multiclass_nms(boxes, scores.transpose([0, 2, 1]))
        every = {"keep_top_k": -1, "nms_top_k": -1, "background_label": 0, "normalized": True}
        return {
            "rows": rows,
            "places": places,
            "counts": counts,
            "foreground": multiclass_nms(boxes, scores.transpose([0, 2, 1]), **every)[0],
            "nms": ops.nms(boxes[0] + paddle.to_tensor([0.0, 0, 1, 1]), 0.3, x[0, :2].flatten()),
            "roi_align": ops.roi_align(
                x[:, :2], boxes[1, :3], paddle.to_tensor([1, 2], "int32"), 2, 0.06
            ),
            "masked_select": paddle.masked_select(x, x > 1.5),
        }


def drop_call_stacks(path):
    """They are nine tenths of the file, and name the exporting machine's folders."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attribute in [a for a in op.attrs if a.name.startswith("op_")]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def export_separately(source, folder):
    """The layout that CINN reads: `__model__`, and a file for each parameter."""
    paddle.enable_static()
    executor = paddle.static.Executor()
    program, _, _ = paddle.static.load_inference_model(str(source / "model"), executor)
    paddle.static.save_vars(
        executor, str(folder), program, predicate=paddle.static.io.is_persistable
    )
    shutil.copy(source / "model.pdmodel", folder / "__model__")
    shutil.copy(source / "io.npz", folder)


def export_old_names(folder):
    """Operators of Paddle 1 that no function of Paddle 2 writes, though it still runs them."""
    paddle.enable_static()
    inputs = {"x": normal(2, 3), "odd": np.float32([1, np.nan]), "ids": np.int64([[1], [0], [1]])}
    x, odd, ids = feeds = [paddle.static.data(n, a.shape, a.dtype) for n, a in inputs.items()]
    block = paddle.static.default_main_program().global_block()

    def run(name, dtype, slots, **attributes):
        result = {"Out": block.create_var(dtype=dtype)}
        return block.append_op(type=name, inputs=slots, outputs=result, attrs=attributes)

    ops = {
        "any_nan": run("isnan", "bool", {"X": odd}),
        "no_nan": run("isnan", "bool", {"X": x}),
        "no_inf": run("isinf", "bool", {"X": odd}),
        "mish": run("mish", "float32", {"X": x}, threshold=0.5),
        "expand": run("expand", "float32", {"X": x}, expand_times=[2, 3]),
        "lookup_table": run("lookup_table", "float32", {"W": x, "Ids": ids}),
    }
    fetches = [block.var(op.output("Out")[0]) for op in ops.values()]
    executor = paddle.static.Executor()
    results = executor.run(feed=inputs, fetch_list=fetches)
    paddle.static.save_inference_model(str(folder / "model"), feeds, fetches, executor)
    drop_call_stacks(folder / "model.pdmodel")
    np.savez_compressed(
        folder / "io.npz", **inputs, **{f"out_{n}": r for n, r in zip(ops, results, strict=True)}
    )


def export(model):
    for value in model.state_dict().values():
        value.set_value(
            random.uniform(0.2, 1.0, value.shape).astype("float32")
            * (random.choice([-1, 1], value.shape).astype("float32") if value.ndim > 1 else 1)
        )
    model.eval()
    inputs = dict(model.inputs)
    results = model(*map(paddle.to_tensor, inputs.values()))
    dynamic = getattr(model, "dynamic_axes", 0)
    specs = [
        paddle.static.InputSpec([None] * dynamic + list(x.shape[dynamic:]), x.dtype.name, name)
        for name, x in inputs.items()
    ]
    folder = FOLDER / type(model).__name__.lower()
    paddle.jit.save(model, str(folder / "model"), input_spec=specs)
    if IS_LEGACY:
        (folder / "model.pdiparams.info").unlink(missing_ok=True)
        drop_call_stacks(folder / "model.pdmodel")
    order = paddle.utils.flatten({case: case for case in results})
    outputs = {f"out_{case}": results[case].numpy() for case in order}
    np.savez_compressed(folder / "io.npz", **inputs, **outputs)


def is_wanted(name):
    return name in sys.argv[1:] or not sys.argv[1:]


if __name__ == "__main__":
    kinds = (Pointwise, Shapes, Layers, Conventions, Encoder, Images, Sequences, Detection)
    for kind in (*kinds, *([] if IS_LEGACY else [Edges])):
        random = np.random.default_rng(1)
        if is_wanted(kind.__name__.lower()):
            with paddle.utils.unique_name.guard():
                export(kind())
    if IS_LEGACY and is_wanted("old_names"):
        export_old_names(FOLDER / "old_names")
    if IS_LEGACY and is_wanted("separate"):
        export_separately(FOLDER / "flip_mlp", FOLDER / "separate")
