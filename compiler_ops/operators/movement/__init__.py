"""Operators that only move elements: flips, reshapes, joins, slices and padding."""
