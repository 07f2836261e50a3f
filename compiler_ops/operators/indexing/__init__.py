"""Operators whose indices come from data: gathers, scatters and sorts."""
