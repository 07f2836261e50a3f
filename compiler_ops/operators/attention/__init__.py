"""Attention, and the rotary embedding of its queries and keys."""
