"""The focal losses."""
