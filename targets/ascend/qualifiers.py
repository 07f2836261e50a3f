"""Tells the simulator what cores a kernel is for, which C++ has no way to ask of a function."""

import re

from compiler_ops.targets.sim.sources import code_of

_KERNEL = re.compile(r"__attribute__\(\(cold\)\)[^;{}]*\{")  # What `__global__` becomes.
_QUALIFIER = re.compile(r"\b(?:__vector__|__cube__|__mix__\s*\(([^()]*)\))")
_DECLARATION = re.compile(r"::sim::ascend::declare_(for_key|default)\([^;]*;")
_MIXES = {"0,1": "MIX_AIV_1_0", "1,0": "MIX_AIC_1_0", "1,1": "MIX_AIC_1_1", "1,2": "MIX_AIC_1_2"}


def declare_cores(source: str) -> str:
    """Each kernel in preprocessed text begins by declaring its type, and loses its qualifier."""
    code = code_of(source)
    # With no qualifier, the vendor's compiler goes by the calls that the kernel makes.
    usual = "MIX_AIC_1_2" if re.search(r"\bMmad(WithSparse)?\b", code) else "AIV_ONLY"
    edits = [(*found.span(), "\n" * found[0].count("\n")) for found in _QUALIFIER.finditer(code)]
    for kernel in _KERNEL.finditer(code):
        start = max(code.rfind(mark, 0, kernel.start()) for mark in ";{}") + 1
        qualifier = _QUALIFIER.search(code, start, kernel.end())
        own = _DECLARATION.finditer(code, kernel.end(), _end_of_body(code, kernel.end()))
        first = [" ".join(d[0].split()) for d in sorted(own, key=lambda d: d[1] == "default")]
        first.append(f"::sim::ascend::declare_default(KERNEL_TYPE_{_type_of(qualifier, usual)});")
        edits.append((kernel.end(), kernel.end(), " ".join(first)))
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def _type_of(qualifier: re.Match[str] | None, usual: str) -> str:
    if qualifier is None:
        return usual
    if qualifier[1] is None:
        return "AIV_ONLY" if qualifier[0] == "__vector__" else "AIC_ONLY"
    return _MIXES.get("".join(qualifier[1].split()), "MAX")


def _end_of_body(code: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(code)
