"""Turns a user's source text into a library that the simulator's process can load."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_ops.errors import ArgumentError, SimulationError, brief
from compiler_ops.targets.sim import toolchain
from compiler_ops.targets.sim.process import host_errors
from compiler_ops.targets.sim.vendor import Vendor

Folders = Sequence[str | os.PathLike[str]]
Macros = Mapping[str, object] | None

_ENTRY = re.compile(r"(?:[A-Za-z_]\w*::)*[A-Za-z_]\w*(?:<[\w:, <>+-]*>)?", re.ASCII)
_NOT_CODE = re.compile(
    r"""^# \d[^\n]*|//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]*|[^'\\\n])'""",
    re.S | re.M,
)
_LAUNCH = re.compile(
    r"(?P<kernel>(?:::)?\b(?:\w+::)*\w+\s*(?:<(?:[^<>;{}]|<[^<>;{}]*>)*>\s*)?)"
    r"<< ?<(?P<configuration>[^;]*?)>> ?>(?P<rest>\s*)(?P<open>\()"
)
_CHEVRONS = re.compile(r"<< ?<")
_MACRO = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ATTRIBUTE = re.compile(r"\b__(?:launch_bounds|maxnreg)__\s*\((?:[^()]|\([^()]*\))*\)")


def build_program(
    vendor: Vendor, chip: str, sources: Mapping[str, str], include: Folders, defines: Macros
) -> bytes:
    if not isinstance(sources, Mapping) or not sources:
        raise ArgumentError(f"sources is {brief(sources)}; expected file names and their text")
    return _build(vendor, chip, sources, include, defines)


def build_entries(
    vendor: Vendor,
    chip: str,
    name: str,
    source: str,
    entries: Sequence[str],
    include: Folders,
    defines: Macros,
) -> bytes:
    """A library whose `sim_run_entry(n)` launches `entries[n]`."""
    for entry in entries:
        if not isinstance(entry, str) or not _ENTRY.fullmatch(entry):
            raise ArgumentError(
                f"entry is {brief(entry)}; expected a function's name, as in add or add<float, 8>"
            )
    calls = "".join(
        f"  if (n == {number}) ::sim::EntryCall<&::{entry} >::run();\n"
        for number, entry in enumerate(entries)
    )
    tail = f'extern "C" void sim_run_entry(int n) {{\n#line 1 "<entry>"\n{calls}}}\n'
    try:
        return _build(vendor, chip, {name: source}, include, defines, tail)
    except SimulationError as error:
        first = re.search(r"^(.*?):[\d:]+ error: (.*)", str(error), re.M)
        line = re.search(r"^<entry>:(\d+)", str(error), re.M)
        if not first or not line or not (first[1] == "<entry>" or "the entry must" in first[2]):
            raise
        entry = entries[min(int(line[1]), len(entries)) - 1]
        raise ArgumentError(
            f"entry is {brief(entry)}; expected a function of {name} that returns void, with "
            f"all its template arguments if it has any (the compiler says: {first[2]})"
        ) from None


def parameter_names(source: str, entry: str) -> list[str] | None:
    """The entry's parameter names, for reports; None where they are not plain to see."""
    function = entry.partition("<")[0].rpartition(":")[2]
    definition = rf"\bvoid\s+(?:__global__\s+)?{function}\s*\(([^(){{}};]*)\)\s*{{"
    definitions = re.findall(definition, declarations_of(source))
    if len(definitions) != 1:
        return None
    names = [re.search(r"[\s*&](\w+)$", part.strip()) for part in definitions[0].split(",")]
    return [name[1] for name in names if name] if all(names) else None


def declarations_of(source: str) -> str:
    """The source without what gets in the way of reading a function's declaration."""
    return _ATTRIBUTE.sub(" ", code_of(source))


def _build(
    vendor: Vendor,
    chip: str,
    sources: Mapping[str, str],
    include: Folders,
    defines: Macros,
    tail: str = "",
) -> bytes:
    if not isinstance(include, list | tuple):
        raise ArgumentError(f"include is {brief(include)}; expected a list of folders")
    for folder in include:
        if not isinstance(folder, str | os.PathLike) or not os.path.isdir(folder):
            raise ArgumentError(f"include has {brief(folder)}, which is not a folder")
    text = _definitions(defines) + vendor.preamble
    for name, source in sources.items():
        if not isinstance(name, str) or not name or "\0" in name or not isinstance(source, str):
            raise ArgumentError(f"{brief(name)} is {brief(source)}; expected a file name and text")
        literal = "".join(f"\\{byte:03o}" for byte in os.fsencode(name))
        text += f'#line 1 "{literal}"\n' + source.removeprefix("\ufeff") + "\n\n"
    folders = [Path(folder).resolve() for folder in include]
    flags = vendor.flags.get(chip, ())

    def rewrite(unit: str) -> str:
        return vendor.rewrite(rewrite_launches(unit, vendor.launch))

    with host_errors():
        what = ", ".join(sources)
        return toolchain.compile_kernel(vendor, flags, text + tail, what, folders, rewrite)


def _definitions(defines: Macros) -> str:
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines is {brief(defines)}; expected a dict")
    lines = []
    for macro, value in (defines or {}).items():
        text = str(int(value) if isinstance(value, bool) else value)
        if not isinstance(macro, str) or not _MACRO.fullmatch(macro):
            raise ArgumentError(f"defines has {brief(macro)}; expected the name of a macro")
        if re.search(r"[\r\n\0]|/\*|\\\s*$", text):
            raise ArgumentError(f"{macro} is defined as {brief(text)}; expected one line")
        lines.append(f"#define {macro} {text}\n")
    return "".join(lines)


def rewrite_launches(source: str, form: str) -> str:
    """Turn each `<<<...>>>` into C++. Nothing else changes, and later lines keep their numbers."""
    if not _CHEVRONS.search(source):
        return source
    code = code_of(source)
    pieces, done = [], 0
    for chevrons in _CHEVRONS.finditer(code):
        statement = max(code.rfind(mark, done, chevrons.start()) for mark in ";{}")
        launch = _LAUNCH.search(code, max(statement, done), code.find(";", chevrons.end()) + 1)
        if not launch or (end := after_parentheses(code, launch.start("open"))) is None:
            continue  # The compiler will say what is wrong with it.
        kernel, configuration = (
            source[slice(*launch.span(n))] for n in ("kernel", "configuration")
        )
        # The form may repeat the kernel, so its comments and line breaks are left out.
        name = " ".join(code[slice(*launch.span("kernel"))].split())
        arguments = "\n" * kernel.count("\n") + source[launch.start("rest") : end]
        pieces.append(source[done : launch.start()])
        pieces.append(form.format(kernel=name, configuration=configuration, arguments=arguments))
        done = end
    return "".join(pieces) + source[done:]


def after_parentheses(code: str, start: int) -> int | None:
    depth = 0
    for position in range(start, len(code)):
        depth += (code[position] == "(") - (code[position] == ")")
        if depth == 0:
            return position + 1
    return None


def code_of(source: str) -> str:
    """With spaces in place of comments, literals and the preprocessor's line markers."""
    return _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)
