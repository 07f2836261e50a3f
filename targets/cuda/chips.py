"""The launch limits of the GPU architectures that the simulator knows."""

from dataclasses import dataclass

from compiler_ops.errors import ArgumentError, brief

KIB = 1024


@dataclass(frozen=True)
class Gpu:
    capability: int  # 80 is compute capability 8.0.
    multiprocessors: int  # Of a well-known card.
    max_shared_bytes: int  # For a block of a kernel that has opted in.
    default_shared_bytes: int = 48 * KIB  # For one that has not, and for static variables.
    max_threads: int = 1024
    max_block: tuple[int, int, int] = (1024, 1024, 64)
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def name(self) -> str:
        return f"cuda:{self.arch}"


CHIPS = (
    Gpu(80, 108, 163 * KIB),
    Gpu(75, 40, 64 * KIB),
    Gpu(86, 82, 99 * KIB),
    Gpu(87, 16, 163 * KIB),
    Gpu(89, 128, 99 * KIB),
    Gpu(90, 132, 227 * KIB),
    Gpu(100, 148, 227 * KIB),
    Gpu(120, 170, 99 * KIB),
)


def find_gpu(target: str | Gpu) -> Gpu:
    """The chip behind a name such as "cuda", which is the first, or "cuda:sm_90+sim"."""
    if isinstance(target, Gpu):
        return target
    for chip in CHIPS:
        if isinstance(target, str) and target.removesuffix("+sim") in ("cuda", chip.name):
            return chip
    names = ", ".join(chip.name for chip in CHIPS)
    raise ArgumentError(f"target is {brief(target)}; the simulator takes one of cuda, {names}")
