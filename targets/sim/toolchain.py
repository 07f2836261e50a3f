"""Compiles the simulator's runtime, its precompiled header and kernels, each at most once."""

import atexit
import base64
import functools
import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from compiler_ops.errors import SimulationError
from compiler_ops.files import write_atomically
from compiler_ops.targets import disk_cache
from compiler_ops.targets.sim.diagnostics import explain
from compiler_ops.targets.sim.reports import KernelFault
from compiler_ops.targets.sim.vendor import Vendor
from compiler_ops.targets.versions import digest_of, stamp_of

COMPILER_VARIABLE = "COMPILER_OPS_CXX"
INCLUDE = Path(__file__).resolve().parent / "include"
_RUNTIME = INCLUDE.with_name("runtime")
_COMPILE_SECONDS = 600
_INSTALL = (
    "the simulators need Linux and g++ 12 or later: install it (`apt install g++`, "
    f"`dnf install gcc-c++` or `conda install gxx`), or name it in {COMPILER_VARIABLE}"
)
_COMPILER_SETTINGS = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX")
_COMMON_FLAGS = ("-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-pipe")
# A fortified longjmp refuses to change stacks.
_RUNTIME_FLAGS = (*_COMMON_FLAGS, "-O2", "-fno-math-errno", "-U_FORTIFY_SOURCE")
_WRAPPED = ("memcpy", "memmove", "memset")
_KERNEL_FLAGS = (
    *_COMMON_FLAGS,
    "-gdwarf-4",  # With version 5, addr2line can name the wrong file.
    "-g1",
    "-fPIC",
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fdiagnostics-color=never",
    "-fmax-errors=40",
    "-Werror=return-type",
    "-Wno-narrowing",
    *(f"-fno-builtin-{name}" for name in _WRAPPED),
)
_DUMP_FLAG = "-fdump-tree-ssa-lineno-asmname-uid=dump"
_LINK_FLAGS = ("-shared", "-nodefaultlibs", *(f"-Wl,--wrap={name}" for name in _WRAPPED))


def simulator_path(vendor: Vendor) -> Path:
    """The program that loads and runs this vendor's kernels."""

    def link(output: Path) -> None:
        *shared, own = _RUNTIME, *vendor.runtime
        objects = [_runtime_object(vendor.pipes, sources) for sources in shared]
        objects.append(_runtime_object(vendor.pipes, own, vendor.include))
        _compile(["-rdynamic", *objects, "-ldl", "-o", output], "the simulator")

    return _artefact("simulator", _key([*vendor.runtime, vendor.include], str(vendor.pipes)), link)


def compile_kernel(
    vendor: Vendor,
    flags: Sequence[str],
    text: str,
    name: str,
    include: Sequence[Path],
    rewrite: Callable[[str], str],
) -> bytes:
    """The shared library for one translation unit. `rewrite` sees it after the preprocessor."""
    flags = [*flags, f"-DSIM_PIPES={vendor.pipes}"]
    key = _key([vendor.include], *flags, text, *map(str, include))
    entry = disk_cache.read(key)
    if entry and all(digest_of(Path(path)) == digest for path, digest in entry["headers"].items()):
        return base64.b64decode(entry["data"])
    flags = [*_KERNEL_FLAGS, *flags, f"-I{INCLUDE}", f"-I{vendor.include.resolve()}"]
    prelude = _prelude(vendor, flags)
    with tempfile.TemporaryDirectory(dir=scratch()) as name_of_folder:
        folder = Path(name_of_folder)
        (folder / "unit.cpp").write_bytes(text.encode(errors="surrogateescape"))
        flags.append(f"-fdebug-prefix-map={folder.resolve()}=/kernel")
        preprocess: list[str | Path] = [
            *flags,
            *(f"-I{path}" for path in include),
            f"-I{_aliases(vendor)}",
            *("-include", prelude, "-fpch-preprocess", "-E", "-MMD", "-MF", "headers"),
            *("unit.cpp", "-o", "unit.ii"),
        ]
        _compile(preprocess, name, folder, vendor.left_out)
        unit = folder / "unit.ii"
        rewritten = rewrite(unit.read_bytes().decode(errors="surrogateescape"))
        unit.write_bytes(rewritten.encode(errors="surrogateescape"))
        dumps = [_DUMP_FLAG] if vendor.lint else []
        command = [*flags, *dumps, unit.name, *_LINK_FLAGS, "-o", "library"]
        _compile(command, name, folder, vendor.left_out)
        library = (folder / "library").read_bytes()
        paths = _with_rivals(_users_headers(folder / "headers"), include)
        headers = {str(path): digest_of(path) for path in paths}
        if vendor.lint and (folder / "dump").exists():  # A unit with no function has none.
            files = filter(Path.is_file, (folder / "dump", *paths))
            dump, *included = (file.read_text(errors="replace") for file in files)
            if findings := vendor.lint(dump, "\n".join([text, *included])):
                raise KernelFault(findings)
    disk_cache.write(key, {"data": base64.b64encode(library).decode(), "headers": headers})
    return library


def scratch() -> Path:
    """This process's own folder. Programs run from here, so the cache may be off or trimmed."""
    folder = _scratch(os.getpid())
    if not folder.is_dir():  # Something has cleaned the temporary folder.
        _scratch.cache_clear()
    return _scratch(os.getpid())


@functools.cache
def _scratch(owner: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="compiler-ops-sim-")).resolve()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this handler.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _artefact(suffix: str, key: str, make: Callable[[Path], None]) -> Path:
    """A file that comes from the disk cache, or else from `make`."""
    path = scratch() / f"{key}.{suffix}"
    if path.exists():
        return path
    with tempfile.TemporaryDirectory(dir=scratch()) as folder:
        partial = Path(folder, suffix)
        if entry := disk_cache.read(key):
            partial.write_bytes(base64.b64decode(entry["data"]))
        else:
            make(partial)
            disk_cache.write(key, {"data": base64.b64encode(partial.read_bytes()).decode()})
        partial.chmod(0o700)
        partial.replace(path)
    return path


def _runtime_object(pipes: int, sources: Path, *include: Path) -> Path:
    def make(output: Path) -> None:
        # One unit, so that the standard headers are parsed once.
        unit = output.with_name("unit.cpp")
        unit.write_text("".join(f'#include "{p.name}"\n' for p in sorted(sources.glob("*.cpp"))))
        folders = [f"-I{folder.resolve()}" for folder in (INCLUDE, _RUNTIME, sources, *include)]
        flags = [*_RUNTIME_FLAGS, f"-DSIM_PIPES={pipes}", *folders]
        _compile([*flags, "-c", unit, "-o", output], "the simulator")

    return _artefact("o", _key([sources, *include], "object", str(pipes)), make)


def _prelude(vendor: Vendor, flags: Sequence[str]) -> Path:
    """A header with its precompiled form beside it, which g++ uses if it can."""
    text = f'#include "sim/entry.h"\n#include "{vendor.header}"\n'.encode()

    def make(output: Path) -> None:
        output.with_name("prelude.h").write_bytes(text)
        _compile(
            [*flags, "-x", "c++-header", "prelude.h", "-o", output], "the header", output.parent
        )

    header = _artefact(
        "h.gch", _key([vendor.include], "header", vendor.header, *flags), make
    ).with_suffix("")
    if not header.exists():
        write_atomically(header, text)
    return header


def _aliases(vendor: Vendor) -> Path:
    """A folder of empty headers."""
    folder = scratch() / f"aliases-{vendor.header}"
    for path in (folder / name for name in vendor.aliases):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return folder


def _users_headers(rule: Path) -> list[Path]:
    """The files that a Make rule depends on, without those of this build."""
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))
    paths = [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")) for word in words]
    return [path for path in paths if path.is_absolute() and not path.is_relative_to(scratch())]


def _with_rivals(headers: Sequence[Path], include: Sequence[Path]) -> set[Path]:
    """And the files, so far absent, that the compiler might find in their place."""
    folders = {*include, *(header.parent for header in headers)}
    names = {h.relative_to(f) for h in headers for f in folders if h.is_relative_to(f)}
    return {*headers, *(folder / name for folder in folders for name in names)}


def _key(folders: Sequence[Path], *parts: str) -> str:
    """`folders` are a vendor's sources. This folder has the shared ones, and the flags."""
    settings = [f"{name}={os.environ.get(name, '')}" for name in _COMPILER_SETTINGS]
    return disk_cache.key_of(_compiler()[1], *settings, *parts, sources=(INCLUDE.parent, *folders))


def _compiler() -> tuple[str, str]:
    """Its path, and what tells it from other compilers."""
    name = os.environ.get(COMPILER_VARIABLE) or "g++"
    if (path := shutil.which(name)) is None:
        raise SimulationError(f"{name} was not found; {_INSTALL}")
    return os.path.abspath(path), _identify(os.path.abspath(path))


@functools.cache
def _identify(compiler: str) -> str:
    try:
        probe = [compiler, "-dM", "-E", "-x", "c++", os.devnull]
        macros = subprocess.run(probe, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SimulationError(f"{compiler} does not run ({error}); {_INSTALL}") from None
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    if not major or int(major[1]) < 12 or "__clang__" in macros or "__linux__" not in macros:
        raise SimulationError(f"{compiler} will not do; {_INSTALL}")
    return "\n".join([stamp_of(compiler), *sorted(macros.splitlines()), *platform.libc_ver()])


def _compile(
    arguments: Sequence[str | Path],
    what: str,
    folder: Path | None = None,
    left_out: Mapping[str, str] | None = None,
) -> None:
    with subprocess.Popen(
        [_compiler()[0], *arguments],
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},  # Its messages are read.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate(timeout=_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise SimulationError(f"{what} did not compile in {_COMPILE_SECONDS} s") from None
        finally:
            if process.poll() is None:  # The driver's children must stop with it.
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise SimulationError(explain(what, output.decode(errors="replace"), left_out or {}))
