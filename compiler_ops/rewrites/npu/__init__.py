"""The NPUs' special schedules. Importing this registers them."""

from compiler_ops.rewrites.npu import dual_max_pool, focal_loss

__all__ = ["dual_max_pool", "focal_loss"]
