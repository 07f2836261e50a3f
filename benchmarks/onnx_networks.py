"""Image networks of nine families, at their published widths and depths.

Each function takes a writer for square images whose side is a multiple of 32, and gives the output.
"""

from collections.abc import Callable

import onnx

from compiler_ops.benchmarks.onnx_writer import ModelWriter, Tensor

# Taps, hidden channels, outputs, squeezed channels, whether it has a hard swish, and the stride.
_MOBILENET_BLOCKS = (
    (3, 16, 16, 8, False, 2),
    (3, 72, 24, 0, False, 2),
    (3, 88, 24, 0, False, 1),
    (5, 96, 40, 24, True, 2),
    *[(5, 240, 40, 64, True, 1)] * 2,
    (5, 120, 48, 32, True, 1),
    (5, 144, 48, 40, True, 1),
    (5, 288, 96, 72, True, 2),
    *[(5, 576, 96, 144, True, 1)] * 2,
)
# For each module of each stage, the channels of its six convolutions.
_INCEPTION_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def resnet50(net: ModelWriter) -> Tensor:
    """Version 1.5, with the stride in the 3x3 convolution."""
    x = net.pool("Max", net.relu(net.normed_conv(net.input, 64, 7, 2)), 3, 2, 1)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.relu(net.normed_conv(net.relu(net.normed_conv(x, width)), width, 3, stride))
            y = net.normed_conv(y, 4 * width, gain=0.5)
            shortcut = x if block else net.normed_conv(x, 4 * width, 1, stride, gain=1)
            x = net.relu(net.node("Add", y, shortcut))
    return net.classes(net.features(x))


def mobilenet_v3(net: ModelWriter) -> Tensor:
    """The small one."""
    x = net.node("HardSwish", net.normed_conv(net.input, 16, 3, 2))
    for taps, hidden, outputs, squeezed, is_hard, stride in _MOBILENET_BLOCKS:
        curve = "HardSwish" if is_hard else "Relu"
        y = x if hidden == x.channels else net.node(curve, net.normed_conv(x, hidden))
        y = net.node(curve, net.normed_conv(y, hidden, taps, stride, hidden, gain=1.6))
        if squeezed:
            gate = net.conv(net.relu(net.conv(net.node("GlobalAveragePool", y), squeezed)), hidden)
            y = net.node("Mul", net.node("HardSigmoid", gate, alpha=1 / 6), y)
        y = net.normed_conv(y, outputs)
        x = net.node("Add", x, y) if stride == 1 and outputs == x.channels else y
    x = net.features(net.node("HardSwish", net.normed_conv(x, 576)))
    return net.classes(net.node("HardSwish", net.classes(x, 1024)))


def shufflenet(net: ModelWriter) -> Tensor:
    """The first version, with four groups, as in ONNX's model zoo."""
    batch, side, groups = net.shape[0], net.shape[2] // 4, 4
    x = net.pool("Max", net.relu(net.normed_conv(net.input, 24, 3, 2)), 3, 2, 1)
    for width, units in ((136, 4), (272, 8), (544, 4)):
        for unit in range(units):
            hidden, stride = (width, 1) if unit else (width - x.channels, 2)
            y = net.relu(net.normed_conv(x, hidden, 1, 1, groups))
            y = net.transpose(net.reshape(y, batch, groups, -1, side, side), 0, 2, 1, 3, 4)
            y = net.normed_conv(
                net.reshape(y, batch, hidden, side, side), hidden, 3, stride, hidden
            )
            y = net.normed_conv(y, hidden, 1, 1, groups, gain=0.4 if unit else 1)
            if unit:
                x = net.relu(net.node("Sum", y, x))
            else:
                x, side = net.relu(net.concat(y, net.pool("Average", x, 3, 2, 1))), side // 2
    return net.classes(net.features(x))


def squeezenet(net: ModelWriter) -> Tensor:
    """Version 1.1."""
    x = net.relu(net.conv(net.input, 64, 3, 2, padding=0))
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.pool("Max", x, 3, 2, ceil_mode=1)
        for width in widths:
            y = net.relu(net.conv(x, width))
            x = net.concat(*(net.relu(net.conv(y, 4 * width, taps)) for taps in (1, 3)))
    return net.features(net.relu(net.conv(x, 1000)))


def densenet121(net: ModelWriter) -> Tensor:
    x = net.pool("Max", net.relu(net.normed_conv(net.input, 64, 7, 2)), 3, 2, 1)
    for block, layers in enumerate((6, 12, 24, 16)):
        if block:
            y = net.conv(net.relu(net.batch_norm(x)), x.channels // 2, bias=False)
            x = net.pool("Average", y, 2, 2)
        for _ in range(layers):
            y = net.relu(net.normed_conv(net.relu(net.batch_norm(x)), 128))
            x = net.concat(x, net.conv(y, 32, 3, bias=False))
    return net.classes(net.features(net.relu(net.batch_norm(x))))


def googlenet(net: ModelWriter) -> Tensor:
    """The first Inception, with its local response norms."""

    def layer(x: Tensor, *geometry: int) -> Tensor:
        return net.relu(net.conv(x, *geometry))

    x = net.node("LRN", net.pool("Max", layer(net.input, 64, 7, 2), 3, 2, ceil_mode=1), size=5)
    x = net.node("LRN", layer(layer(x, 64), 192, 3), size=5)
    for modules in _INCEPTION_STAGES:
        x = net.pool("Max", x, 3, 2, ceil_mode=1)
        for direct, before_3, by_3, before_5, by_5, pooled in modules:
            x = net.concat(
                layer(x, direct),
                layer(layer(x, before_3), by_3, 3),
                layer(layer(x, before_5), by_5, 5),
                layer(net.pool("Max", x, 3, 1, 1), pooled),
            )
    return net.classes(net.features(x))


def convnext(net: ModelWriter) -> Tensor:
    """The tiny one."""

    def normed(x: Tensor) -> Tensor:
        return net.transpose(net.layer_norm(net.transpose(x, 0, 2, 3, 1)), 0, 3, 1, 2)

    x = normed(net.conv(net.input, 96, 4, 4, padding=0))
    for width, blocks in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width != x.channels:
            x = net.conv(normed(x), width, 2, 2, padding=0)
        for _ in range(blocks):
            y = net.layer_norm(net.transpose(net.conv(x, width, 7, 1, width), 0, 2, 3, 1))
            y = net.linear(net.gelu(net.linear(y, 4 * width)), width)
            y = net.node("Mul", net.transpose(y, 0, 3, 1, 2), net.weight([width, 1, 1], 0.5))
            x = net.node("Add", x, y)
    return net.classes(net.layer_norm(net.features(x)))


def unet(net: ModelWriter) -> Tensor:
    """With 32 to 512 channels, padded convolutions and transposed ones on the way up."""

    def twice(x: Tensor, width: int) -> Tensor:
        return net.relu(net.normed_conv(net.relu(net.normed_conv(x, width, 3)), width, 3))

    skips = [twice(net.input, 32)]
    for width in (64, 128, 256, 512):
        skips.append(twice(net.pool("Max", skips[-1], 2, 2), width))
    x = skips.pop()
    for skip in reversed(skips):
        filters = net.weight([x.channels, skip.channels, 2, 2], 0, x.channels**-0.5)
        bias, width = net.weight([skip.channels]), skip.channels
        y = net.node("ConvTranspose", x, filters, bias, channels=width, strides=[2, 2])
        x = twice(net.concat(y, skip), width)
    return net.conv(x, 2)


def vit(net: ModelWriter) -> Tensor:
    """The small one, with patches of 16 x 16."""
    batch, tokens, width, heads = net.shape[0], (net.shape[2] // 16) ** 2 + 1, 384, 6
    patches = net.reshape(net.conv(net.input, width, 16, 16, padding=0), batch, width, -1)
    first, patches = net.weight([batch, 1, width]), net.transpose(patches, 0, 2, 1)
    x = net.node("Add", net.concat(first, patches), net.weight([1, tokens, width]))
    for _ in range(12):
        y = net.layer_norm(x)
        q, k, v = (
            net.transpose(net.reshape(net.linear(y, width), batch, tokens, heads, -1), *order)
            for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
        scores = net.node("Div", net.node("MatMul", q, k), net.constant((width / heads) ** 0.5))
        y = net.transpose(net.node("MatMul", net.node("Softmax", scores), v), 0, 2, 1, 3)
        x = net.node("Add", x, net.linear(net.reshape(y, batch, tokens, width), width))
        x = net.node(
            "Add", x, net.linear(net.gelu(net.linear(net.layer_norm(x), 4 * width)), width)
        )
    return net.classes(net.node("Gather", net.layer_norm(x), net.constant(0, "int64"), axis=1))


NETWORKS: dict[str, Callable[[ModelWriter], Tensor]] = {
    "ResNet-50": resnet50,
    "MobileNetV3": mobilenet_v3,
    "ShuffleNet": shufflenet,
    "SqueezeNet": squeezenet,
    "DenseNet-121": densenet121,
    "GoogLeNet": googlenet,
    "ConvNeXt": convnext,
    "U-Net": unet,
    "ViT": vit,
}


def model_of(
    network: Callable[[ModelWriter], Tensor], batch: int = 1, side: int = 224
) -> onnx.ModelProto:
    """Its input is `x`."""
    writer = ModelWriter(network.__name__, [batch, 3, side, side])
    return writer.model(network(writer))
