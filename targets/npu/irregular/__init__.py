"""Scatters, scans and sorts as launches, for any NPU that can legalise `instructions.py`."""
