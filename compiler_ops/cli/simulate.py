"""Run a hand-written Ascend C, BANG C or CUDA kernel or program on a checking simulator."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler_ops.errors import ArgumentError, brief

if TYPE_CHECKING:
    from compiler_ops.targets.sim import Dump

_FORMS = (
    "x.npy (an input), out:float32[8,16]:z.npy (an output, zeroed first), update:z.npy (both), "
    "uint32:8 (a scalar), struct:uint32:8,float32:0.5 or tiling.bin (a struct)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a .cpp, .asc, .mlu or .cu file, or a program's")
    add("--entry", help="the kernel function, as in 'add<float, 2>' (default: run main)")
    add("--target", help="as in mlu:590 (default: mlu for .mlu, cuda for .cu, else ascend)")
    add("--args", nargs="*", default=[], metavar="ARG", help=f"for main, words; else {_FORMS}")
    add("--blocks", nargs="+", type=int, default=[1], metavar="N", help="cores, or a grid")
    add("--threads", nargs="+", type=int, metavar="N", help="the size of a CUDA block")
    add("--shared-bytes", type=int, default=0, metavar="N", help="CUDA's dynamic shared memory")
    add("-I", "--include", action="append", default=[], metavar="FOLDER")
    add("-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="a macro")
    add("--estimate-only", action="store_true", help="cycles and synchronisation, but no numbers")
    add("--no-auto-sync", action="store_true", help="without the compiler's synchronisation")
    add("--carry-on", action="store_true", help="report each fault and still write the outputs")
    add(
        "--dump",
        action="append",
        default=[],
        metavar="BUFFER[:CORE[:TILE[:DTYPE]]]",
        help="print an on-chip buffer",
    )
    add("--timeline", metavar="FILE", help="write a timeline that Perfetto opens")
    add("--timeout", type=float, default=60.0, metavar="SECONDS")
    add("--option", action="append", default=[], metavar="NAME=N", help="a vendor's own option")


def run(args: argparse.Namespace) -> int:
    """Returns 1 if the kernel has a fault, and else what a program's main() returns."""
    import numpy as np

    from compiler_ops.cli.arrays import write_arrays
    from compiler_ops.simulation import check_destination, simulate
    from compiler_ops.targets.sim import KernelFault

    if args.entry and len(args.files) > 1:
        raise ArgumentError("--entry takes one file; several make a program with a main()")
    parsed = [_argument(text) if args.entry else (text, None) for text in args.args]
    outputs = [(path, value) for value, path in parsed if path and not args.estimate_only]
    for path, _ in outputs:
        check_destination("an output", path)
    if len({Path(path).resolve() for path, _ in outputs}) < len(outputs):
        raise ArgumentError("two outputs name the same file")
    dumps = [_dump(text) for text in args.dump]
    try:
        profile = simulate(
            args.files[0] if args.entry else args.files,
            target=args.target or _target_for([Path(file).suffix.lower() for file in args.files]),
            entry=args.entry,
            args=[value for value, _ in parsed],
            blocks=args.blocks,
            threads=args.threads,
            shared_bytes=args.shared_bytes,
            include=args.include,
            defines=dict(map(_macro, args.define)),
            estimate_only=args.estimate_only,
            auto_sync=not args.no_auto_sync,
            carry_on=args.carry_on,
            dumps=dumps,
            timeline=args.timeline,
            timeout=args.timeout,
            options=dict(map(_option, args.option)),
        )
    except KernelFault as fault:
        print(fault, file=sys.stderr)
        return 1
    write_arrays([path for path, _ in outputs], [array for _, array in outputs])
    print(profile.output, end="")
    for dump, values in zip(dumps, profile.dumps if dumps else (), strict=True):
        print(f"{dump.buffer}, core {dump.core}, tile {dump.tile} (-- is uninitialised):")
        texts = np.where(np.ma.getmaskarray(values), "--", [str(value) for value in values.data])
        for start in range(0, len(texts), 8):
            print(f"{start:6}:", *(f"{text:>11}" for text in texts[start : start + 8]))
    print(profile)
    for finding in profile.findings:
        print(finding, file=sys.stderr)
    return 1 if profile.findings else profile.status


def _argument(text: str) -> tuple[Any, str | None]:
    """The value, and the file to save it to afterwards."""
    import numpy as np

    from compiler_ops.cli.arrays import read_array

    try:
        if output := re.fullmatch(r"out:(\w+)\[([\d, ]*)\]:(.+)", text):
            shape = [int(extent) for extent in output[2].split(",") if extent.strip()]
            return np.zeros(shape, _dtype(output[1])), output[3]
        if text.endswith(".npy"):
            path = text.removeprefix("update:")
            array = read_array(path)
            array.flags.writeable = path != text
            return array, path if path != text else None
        if text.endswith(".bin"):
            return Path(text).read_bytes(), None
        if text.startswith("struct:"):
            fields = [_scalar(field) for field in text.removeprefix("struct:").split(",")]
            layout = np.dtype([("", field.dtype) for field in fields], align=True)
            return np.array(tuple(fields), layout)[()], None
        return _scalar(text), None
    except (MemoryError, OSError, OverflowError, ValueError) as error:
        raise ArgumentError(f"argument {brief(text)}: {error}") from None


def _scalar(text: str) -> Any:
    name, colon, value = text.partition(":")
    if not colon:
        raise ArgumentError(f"expected one of {_FORMS}")
    dtype = _dtype(name)
    return dtype.type(int(value, 0) if dtype.kind in "biu" else float(value))


def _dtype(name: str) -> Any:
    import ml_dtypes
    import numpy as np

    if not re.fullmatch(r"bool|bfloat16|float(16|32|64)|u?int(8|16|32|64)", name):
        raise ArgumentError(f"{brief(name)} is no dtype; expected one such as float32 or uint32")
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _dump(text: str) -> "Dump":
    from compiler_ops.targets.sim import Dump

    if not (parts := re.fullmatch(r"([^:]+)(?::(\d{1,9})(?::(\d{1,9})(?::(\w+))?)?)?", text)):
        raise ArgumentError(f"--dump is {brief(text)}; expected BUFFER[:CORE[:TILE[:DTYPE]]]")
    return Dump(parts[1], int(parts[2] or 0), int(parts[3] or 0), _dtype(parts[4] or "float32"))


def _macro(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return name, value if equals else "1"


def _option(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(\w+)=(-?\d{1,18})", text)):
        raise ArgumentError(f"--option is {brief(text)}; expected NAME=INTEGER")
    return parts[1], int(parts[2])


def _target_for(suffixes: list[str]) -> str:
    """Files that no vendor claims are taken as plain C++."""
    from compiler_ops import targets
    from compiler_ops.targets.sim.vendor import vendor_of

    simulated = [kind for kind in targets.kinds() if targets.backend_of(kind).simulator]
    ranked = [*(suffix for suffix in suffixes if suffix != ".cpp"), ".cpp"]
    return next(k for s in ranked for k in simulated if s in vendor_of(k).suffixes)
