"""Searches for a kernel's fastest schedule, and keeps what it finds as records."""
