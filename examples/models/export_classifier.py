"""Export classify.py's pretrained ResNet-18, and classify a photograph with a C program.

    python examples/models/export_classifier.py FOLDER
    cd FOLDER && ./classify cat.ppm                          # from now on, with no Python

With --target cuda, ascend or mlu it writes that project, and runs its self-check on the simulator.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import skimage.data
from classify import CLASS_NAMES, MODEL, configuration, prepared, resnet18
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

from compiler_ops.targets import sim
from compiler_ops.targets.cuda import simulator

SIMULATED_SIDE = 32  # The photograph is made small, since a simulator takes long.


def export(folder, target, photograph, side):
    settings = configuration(MODEL)["pretrained_cfg"] | {"input_size": [3, side, side]}
    image = prepared(photograph, settings)
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    return resnet18(weights, image.shape).compile(target).export(folder, inputs=[image])


def classify_in_c(folder, photograph):
    names = configuration(CLASS_NAMES)["id2label"]
    (folder / "classes.txt").write_text("".join(f"{names[str(n)]}\n" for n in range(len(names))))
    photograph.save(folder / "cat.ppm")
    program = Path(__file__).resolve().with_name("classify.c")
    for command in (
        ["make", "--silent", "all", "check"],
        ["cc", "-O2", "-I.", program, "libco_resnet18.a", "-pthread", "-lm", "-o", "classify"],
        ["./classify", "cat.ppm"],
    ):
        subprocess.run(command, cwd=folder, check=True)


def check_on_the_simulator(folder, target):
    files = *folder.glob("launcher.*"), folder / "self_check.cpp"
    build = simulator.Program if target == "cuda" else sim.Program
    program = build({file.name: file.read_text() for file in files}, chip=target, include=[folder])
    done = program.run(folder=folder, timeout=3600)
    print(done.output, end="")
    sys.exit(done.status)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "ascend", "mlu"])
    arguments = parser.parse_args()
    photograph, target = Image.fromarray(skimage.data.chelsea()), arguments.target
    if target == "cpu":
        classify_in_c(export(arguments.folder, target, photograph, 224), photograph)
    else:
        check_on_the_simulator(export(arguments.folder, target, photograph, SIMULATED_SIDE), target)


if __name__ == "__main__":
    main()
