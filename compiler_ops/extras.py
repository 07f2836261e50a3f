"""The optional dependencies, and the command that installs them."""

import importlib.util
import shlex
from pathlib import Path

from compiler_ops.errors import UnsupportedError

_CLONE = Path(__file__).parent.parent


def how_to_install(extra: str) -> str:
    """No index has this package, so pip must be given its source."""
    if (_CLONE / "pyproject.toml").is_file() and (_CLONE / "targets").is_dir():
        return f"install it with: pip install -e {shlex.quote(f'{_CLONE}[{extra}]')}"
    return f"install it, in a clone of compiler-ops, with: pip install '.[{extra}]'"


def require(who: str, extra: str, *modules: str) -> None:
    """Refuse to go on without these top-level modules. It imports none."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UnsupportedError(f"{who} needs {module}; {how_to_install(extra)}")
