"""Schedules, and how one is registered. Each subpackage serves one kind of target."""
