"""Turns the parts of BANG C that no header can stand in for into C++, line for line."""

import re

from compiler_ops.targets.sim.sources import after_parentheses, code_of

_PRAGMA = re.compile(
    r"^[ \t]*#[ \t]*pragma[ \t]+bang[ \t]+walign[ \t]*\([ \t]*(16|64)[ \t]*\)", re.M
)
_BANKS = 'extern "C" {{ int bang_wram_banks = {}; }}'  # For runtime/banks.cpp.
_ASSEMBLY = re.compile(r"\b(?:__asm__|asm)\s+(?:__volatile__|volatile)\s*\(")
_OPERAND = re.compile(r"(?:\[\s*(\w+)\s*\])?\s*\(")


def rewrite(source: str) -> str:
    code = code_of(source)
    edits = [(*m.span(), _BANKS.format(m[1])) for m in _PRAGMA.finditer(code)]
    for match in _ASSEMBLY.finditer(code):
        if end := after_parentheses(code, match.end() - 1):
            edits.append((match.start(), end, _assembly(source, code, match, end)))
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def _assembly(source: str, code: str, opening: re.Match[str], end: int) -> str:
    """`asm("text" : [a] "r"(x))` becomes `assemble("text", {{"a", x}})`."""
    colon = code.find(":", opening.end(), end)
    position = end - 1 if colon < 0 else colon
    text, operands = source[opening.end() : position], []
    while operand := _OPERAND.search(code, position, end):
        position = after_parentheses(code, operand.end() - 1) or end
        operands.append(f'{{"{operand[1] or ""}", {source[operand.end() - 1 : position]}}}')
    call = f"::bang::assemble({text}, {{{', '.join(operands)}}})"
    return call + "\n" * (source.count("\n", opening.start(), end) - call.count("\n"))
