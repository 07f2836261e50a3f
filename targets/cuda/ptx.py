"""Turns inline PTX into calls of the simulator, for the instructions that drive the tensor cores.

The text of each instruction is read, so a wrong shape, type or order of operands shows as it would
on a GPU. Any other instruction becomes a report that names it, if it is reached.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from compiler_ops.targets.sim.sources import Folders, after_parentheses, code_of

_ASSEMBLY = re.compile(r"\b(?:asm|__asm__|__asm)\b\s*(?:volatile|__volatile__)?[\s\\]*(\()")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)".*$', re.M)
_STRING = re.compile(r'"((?:\\.|[^"\\\n])*)"')
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_ELEMENT_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "s8": 8, "u8": 8, "f32": 32, "s32": 32}
_SHAPES = {
    "f16": {(16, 8): 75, (16, 16): 80},
    "bf16": {(16, 8): 80, (16, 16): 80},
    "tf32": {(16, 4): 80, (16, 8): 80},
    **dict.fromkeys(("s8", "u8"), {(8, 16): 75, (16, 16): 80, (16, 32): 80}),  # noqa: RUF024
}
"""For each type of factor: the m and k of its shapes, whose n is 8, and the first chip with each."""

Operands = Sequence[list[str]]
"""As C++. A vector has several parts, and an address has its base and then its offset."""


def with_ptx_as_calls(name: str, source: str, include: Folders = ()) -> str:
    """Lines keep their numbers. A header of the user's with PTX in it takes its `#include`'s place."""
    seen: set[Path] = set()

    def spliced(directive: re.Match[str]) -> str:
        paths = (Path(folder, directive[1]) for folder in include)
        path = next(filter(Path.is_file, paths), None)
        text = path.read_text(errors="surrogateescape") if path else ""
        if path is None or not _ASSEMBLY.search(text):
            return directive[0]
        if path in seen:
            return ""
        seen.add(path)
        line = source.count("\n", 0, directive.start()) + 2
        text = _rewritten(text).replace("#pragma once", "")
        return f"#line 1 {_literal(str(path))}\n{text}\n#line {line} {_literal(name)}"

    source = _rewritten(source)
    return _INCLUDE.sub(spliced, source)


def _literal(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", " ") + '"'


def _rewritten(source: str) -> str:
    if "asm" not in source:
        return source
    code, pieces, done = code_of(source), [], 0
    for statement in _ASSEMBLY.finditer(code):
        start, end = statement.end(), after_parentheses(code, statement.start(1))
        if end is None or not (calls := _calls(source[start : end - 1], code[start : end - 1])):
            continue
        breaks = re.findall(r"\\?\n", source[statement.start() : end])
        pieces += [source[done : statement.start()], f"({calls})", *breaks]
        done = end
    return "".join(pieces) + source[done:]


def _calls(text: str, code: str) -> str:
    """Empty for the host's own assembly, whose mnemonics have no dot."""
    template = "".join(_STRING.findall(text[: (code + ":").index(":")]))
    template = re.sub(r"\\[nt]", " ", template)
    if not re.search(r"[a-z]\.[a-z]", template):
        return ""
    values, position = [], (code + ":").index(":")
    while (position := code.find("(", position)) >= 0:
        end = after_parentheses(code, position) or len(code)
        values.append(" ".join(code[position:end].replace("\\\n", " ").split()))
        position = end
    instructions = filter(None, (part.strip().lstrip("{} ") for part in template.split(";")))
    return ", ".join(_call(instruction, values) for instruction in instructions)


def _call(instruction: str, values: Sequence[str]) -> str:
    name = re.split(r"[\s{\[]", instruction)[0]
    rest = instruction.removeprefix(name)

    def value(part: str) -> str:
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", part):
            return f"__builtin_bit_cast(float, 0x{part[2:]}u)"
        return values[int(part[1:])] if part[:1] == "%" else str(int(part, 0))

    try:
        operands = [
            [value(part.strip()) for part in re.split(r"[,+]", text.strip("{}[]"))]
            for text in _OPERAND.findall(rest)
        ]
        for pattern, translate in _INSTRUCTIONS.items():
            if found := re.fullmatch(pattern, name):
                return translate(found, operands)
    except (ValueError, LookupError):  # A register of its own, or operands that do not fit.
        name = " ".join(instruction.split())
    return f"::gpu::ptx::refuse({_literal(name)})"


def _registers(parts: Sequence[str]) -> str:
    return "::gpu::ptx::Registers{{" + ", ".join(f"::gpu::ptx::word({x})" for x in parts) + "}}"


def _shared(address: Sequence[str]) -> str:
    return f"::gpu::ptx::pointer_to({' + '.join(address)})"


def _generic(address: Sequence[str]) -> str:
    return f"((const char*){' + '.join(address)})"


def _mma(name: re.Match[str], operands: Operands) -> str:
    m, k, types = int(name["m"]), int(name["k"]), name["types"].split(".")
    capability = _SHAPES[types[1]][m, k]
    sizes = zip((m * 8, m * k, 8 * k, m * 8), types, strict=True)
    if [count * _ELEMENT_BITS[of] // 1024 for count, of in sizes] != list(map(len, operands)):
        raise ValueError
    elements = ", ".join(f"::gpu::Element::{of.upper()}" for of in types)
    saturates = int("satfinite" in name[0])
    given = ", ".join(map(_registers, operands[1:]))
    result = f"::gpu::ptx::mma({{{capability}, {m}, {k}, {elements}, {saturates}}}, {given})"
    return f"::gpu::ptx::assign({result}, {', '.join(operands[0])})"


def _ldmatrix(name: re.Match[str], operands: Operands) -> str:
    (results, address), words = operands, name[0].replace("::cta", "").split(".")
    if f"x{len(results)}" not in words:
        raise ValueError
    row = _shared(address) if "shared" in words else _generic(address)
    loaded = f"::gpu::ptx::ldmatrix({len(results)}, {int('trans' in words)}, {row})"
    return f"::gpu::ptx::assign({loaded}, {', '.join(results)})"


def _copy(name: re.Match[str], operands: Operands) -> str:
    to, source, (size,), *read = operands
    (source_size,) = read[0] if read else (size,)
    return f"::gpu::ptx::cp_async({_shared(to)}, {_generic(source)}, {size}, {source_size})"


def _of_a_float(function: str) -> Callable[[re.Match[str], Operands], str]:
    def translate(_: re.Match[str], operands: Operands) -> str:
        (result,), (operand,) = operands
        value = function.format(f"__builtin_bit_cast(float, {operand})")
        return f"::gpu::ptx::assign({_registers([value])}, {result})"

    return translate


_INSTRUCTIONS: dict[str, Callable[[re.Match[str], Operands], str]] = {
    r"mma\.sync\.aligned\.m(?P<m>\d+)n8k(?P<k>\d+)\.row\.col(\.satfinite)?"
    r"\.(?P<types>\w+\.\w+\.\w+\.\w+)(\.satfinite)?": _mma,
    r"ldmatrix\.sync\.aligned(\.(m8n8|x[124]|trans|shared|shared::cta))+\.b16": _ldmatrix,
    r"cp\.async\.c[ag]\.shared(::cta)?\.global(\.L2::\d+B)?": _copy,
    r"cp\.async\.commit_group": lambda *_: "::gpu::commit_copies()",
    r"cp\.async\.wait_group": lambda _, operands: f"::gpu::await_copies({operands[0][0]})",
    r"cp\.async\.wait_all": lambda *_: "::gpu::commit_copies(), ::gpu::await_copies(0)",
    r"cvt\.rna\.tf32\.f32": _of_a_float("::gpu::to_tf32({})"),
    r"ex2\.approx\.ftz\.f32": _of_a_float("::gpu::ptx::flushed(exp2f({}))"),
}
