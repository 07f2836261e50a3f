"""`cinn.runtime`."""

from compiler_ops.runtime import seeds


def seed(seed: int = 0) -> None:
    """Make unseeded random operators repeat. As in CINN, 0 changes nothing."""
    if seed != 0:
        seeds.seed(seed)


def clear_seed() -> None:
    seeds.seed(None)
