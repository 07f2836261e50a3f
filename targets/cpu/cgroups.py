"""The CPU quotas that Linux's control groups, version 1 or 2, set for this process."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# By the type of file system, the files that hold a quota and its period.
_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def quotas(process: Path = Path("/proc/self")) -> Iterator[int]:
    """In cores, rounded up: its own group's, and that of each ancestor, which binds it too."""
    for kind, folder in _groups(process):
        try:
            text = " ".join((folder / name).read_text() for name in _FILES[kind])
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # The controller is off there, or the quota is "max".
            continue
        if quota > 0 and period > 0:
            yield math.ceil(quota / period)


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    try:
        groups, mounts = (os.fsdecode((process / n).read_bytes()) for n in ("cgroup", "mountinfo"))
    except OSError:  # It is not Linux.
        return
    own = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", groups, re.MULTILINE)
        if not controllers or "cpu" in controllers.split(",")
    }
    mount = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, place, kind, options in re.findall(mount, mounts, re.MULTILINE):
        if kind not in own or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container's mount shows only the subtree at `root`.
        root, path = _unescaped(root), own[kind]
        is_shown = path.is_relative_to(root) and ".." not in path.parts
        below = path.relative_to(root) if is_shown else PurePosixPath()
        yield from ((kind, Path(_unescaped(place), group)) for group in (below, *below.parents))


def _unescaped(path: str) -> str:
    """mountinfo has a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
