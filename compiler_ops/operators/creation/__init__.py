"""Operators that make a tensor from attributes alone: fills, ranges and random numbers."""
