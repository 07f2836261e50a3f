"""The operators that have been declared, by name."""

from typing import Any

from compiler_ops import plugins

declared: dict[str, Any] = {}


def built_in_operators() -> dict[str, Any]:
    """Each built-in operator once, under its own name."""
    return {name: found for name, found in _built_in_names().items() if found.name == name}


def known_operators() -> dict[str, Any]:
    """Every operator by name. A user's operator never hides a built-in one."""
    return declared | _built_in_names()


def _built_in_names() -> dict[str, Any]:
    module = plugins.load(plugins.OPERATORS)
    return {name: getattr(module, name) for name in module.__all__}
