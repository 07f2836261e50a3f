"""Pools and resizing, which slide a window over an image."""
