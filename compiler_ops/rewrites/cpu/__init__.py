"""The CPU's layout passes and special schedules. Importing this registers them."""

from compiler_ops.rewrites.cpu import (
    channels_last,
    dual_max_pool,
    early_pools,
    selections,
    weight_packing,
    whole_powers,
    winograd,
)

__all__ = [
    "channels_last",
    "dual_max_pool",
    "early_pools",
    "selections",
    "weight_packing",
    "whole_powers",
    "winograd",
]
