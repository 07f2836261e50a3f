"""Classify a photograph with a pretrained ResNet-18, built with NetBuilder.

    pip install '.[examples]'    # in a clone
    python examples/models/classify.py [PHOTOGRAPH]

The first run downloads 45 MB of weights from the Hugging Face hub.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import compiler_ops as co

MODEL = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # Its configuration names ImageNet's classes; timm's does not.


def resnet18(weights, shape):
    net = co.NetBuilder("resnet18")

    def convolve(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        x = net.conv2d(x, filters, strides=[stride] * 2, paddings=[filters.shape[-1] // 2] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return net.batchnorm(x, *(weights[f"{norm}.{part}"] for part in parts))[0]

    def block(x, name, stride):
        y = net.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return net.relu(net.add(y, x))

    x = net.create_input(co.Float(32), shape, "image")
    x = net.relu(convolve(x, "conv1", "bn1", stride=2))
    x = net.pool2d(x, "max", [3, 3], stride=[2, 2], padding=[1, 1])
    for layer, stride in enumerate((1, 2, 2, 2), start=1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    x = net.matmul(net.reduce_mean(x, [2, 3]), weights["fc.weight"], transpose_y=True)
    return net.build(outputs=[net.softmax(net.add(x, weights["fc.bias"]))])


def prepared(photograph, settings):
    """Scaled, cropped about its centre and normalised, as in the model's evaluation."""
    side = settings["input_size"][-1]
    outer = int(side / settings["crop_pct"])
    square = ImageOps.fit(photograph, (outer, outer), Image.Resampling.BICUBIC)
    kept = slice((outer - side) // 2, (outer + side) // 2)
    pixels = (np.asarray(square)[kept, kept] / 255 - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def configuration(model):
    return json.loads(Path(hf_hub_download(model, "config.json")).read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", help="by default, scikit-image's cat")
    path = parser.parse_args().photograph
    try:
        photograph = Image.open(path) if path else Image.fromarray(skimage.data.chelsea())
        photograph = ImageOps.exif_transpose(photograph).convert("RGB")
    except OSError as error:
        parser.error(str(error))

    image = prepared(photograph, configuration(MODEL)["pretrained_cfg"])
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    (probabilities,) = resnet18(weights, image.shape).compile("cpu")(image)

    names = configuration(CLASS_NAMES)["id2label"]
    for label in np.argsort(-probabilities[0])[:5]:
        print(f"{probabilities[0, label]:6.1%}  {names[str(label)]}")


if __name__ == "__main__":
    main()
