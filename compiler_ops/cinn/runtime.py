"""`cinn.runtime`."""

from compiler_ops.runtime import seeds

__all__ = ["clear_seed", "seed", "set_cinn_cudnn_deterministic"]

_seed = 0


def seed(seed: int = 0) -> int:
    """Make unseeded random operators repeat. As in CINN, 0 changes nothing, and it returns the seed."""
    global _seed
    if seed != 0:
        seeds.seed(seed)
        _seed = seed
    return _seed


def clear_seed() -> int:
    """Returns the seed that was set."""
    global _seed
    seeds.seed(None)
    earlier, _seed = _seed, 0
    return earlier


def set_cinn_cudnn_deterministic(state: bool = True) -> None:
    """Nothing changes: no kernel calls cuDNN, and each gives the same result on every run."""
