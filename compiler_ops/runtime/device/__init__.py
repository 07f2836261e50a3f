"""Calling programs on a device that has memory of its own, such as a GPU."""
