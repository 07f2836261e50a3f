"""Operators that compute each element from the same place in their inputs."""
