"""Reverse-mode differentiation, from the tensors of a declaration to more such tensors."""
