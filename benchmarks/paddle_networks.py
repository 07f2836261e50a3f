"""Exports whole networks with Paddle: `python paddle_networks.py FOLDER NAME`.

It runs as a script in a process of its own, and imports nothing of ours, so it works wherever
Paddle does. Paddle 3 writes PIR and Paddle 2 the legacy format. FOLDER/NAME receives the model,
and `io.npz` with an input `x` and Paddle's output `y`.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.vision import models

_IMAGE = (3, 224, 224)
NETWORKS = {
    "resnet18": (models.resnet18, _IMAGE),
    "mobilenet_v2": (models.mobilenet_v2, _IMAGE),
    "mobilenet_v3": (models.mobilenet_v3_small, _IMAGE),
    "encoder_layer": (
        lambda: nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu"),
        (64, 256),
    ),
}


def _calibrate(network: nn.Layer, batch: np.ndarray, random: np.random.Generator) -> None:
    """Give each batch norm an uneven scale and bias, and the statistics of its own input.

    With the initial mean of 0 and variance of 1, a MobileNet's activations fade to nothing, and any
    implementation would match.
    """
    for layer in network.sublayers():
        if isinstance(layer, nn.BatchNorm2D | nn.BatchNorm | nn.LayerNorm):
            layer.weight.set_value(random.uniform(0.5, 1.5, layer.weight.shape).astype("float32"))
            layer.bias.set_value(random.normal(0.3, 0.3, layer.bias.shape).astype("float32"))
            layer._momentum = 0.0
    with paddle.no_grad():
        network(paddle.to_tensor(batch))
    network.eval()


def export(name: str, folder: Path) -> None:
    make, shape = NETWORKS[name]
    paddle.seed(0)
    random = np.random.default_rng(0)
    network = make()
    _calibrate(network, random.standard_normal((2, *shape), np.float32), random)
    x = random.standard_normal((1, *shape), np.float32)
    y = network(paddle.to_tensor(x)).numpy()
    extents = [None, 3, None, None] if shape == _IMAGE else [None, *shape]
    spec = paddle.static.InputSpec(extents, "float32", "x")
    paddle.jit.save(network, str(folder / "model"), input_spec=[spec])
    np.savez(folder / "io.npz", x=x, y=y)


if __name__ == "__main__":
    root, chosen = sys.argv[1:]
    export(chosen, Path(root, chosen))
