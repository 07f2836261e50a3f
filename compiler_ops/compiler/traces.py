"""MetaSchedule's schedules as data: lists of primitives and their arguments.

TVM trusts a trace, and crashes at a null, a zero or a position out of range. So each instruction is
first spelled as letters, and matched against its primitive's signature.
"""

import json
import math
import re
from typing import Any

from compiler_ops._tvm import s_tir, tirx
from compiler_ops.documents import parse_json
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.schedules.candidate import DEFAULT_PRIORITY, Candidate, Decline

NAME = "metaschedule"
MAX_INSTRUCTIONS = 4096
MAX_NUMBER = 2**16
"""For a number in an instruction, and for the product of those in one split."""

# An annotation such as pragma_import_llvm would bring code with it.
_ANNOTATIONS = ("meta_schedule.", "pragma_auto_unroll_max_step", "pragma_unroll_explicit")
_SCOPES = ("global", "local")
_VARIABLE = re.compile(r"[blv][0-9]+")
_TEXT = re.compile(r'[\w.]+|"[\w.]*"', re.ASCII)

_SIGNATURES = {
    "GetSBlock": ":ss:b",
    "GetLoops": "b::l*",
    "GetChildBlocks": "[bl]::b*",
    "GetProducers": "b::b*",
    "GetConsumers": "b::b*",
    "EnterPostproc": "::",
    "SamplePerfectTile": "l:ii:v+",
    "SampleCategorical": ":<i+><f+>:v",
    "SampleComputeLocation": "b::l",
    "Split": "l[ivn]+:ii:l+",
    "Fuse": "l+:i:l",
    "Reorder": "l*::",
    "AddUnitLoop": "[bl]::l",
    "Parallel": "l::",
    "Vectorize": "l::",
    "Unroll": "l::",
    "CacheRead": "b<b*>:is:b",
    "CacheWrite": "b<b*>:is:b",
    "ComputeAt": "bl:ii:",
    "ReverseComputeAt": "bl:ii:",
    "RFactor": "l:i:b",
    "ComputeInline": "b::",
    "ReverseComputeInline": "b::",
    "DecomposeReduction": "bl::b",
    "Annotate": "[bl][ivq]:s:",
    "Unannotate": "[bl]:s:",
}
"""Inputs, attributes and outputs. A block is b, a loop l, a sampled value v, None n, an integer i,
a probability f, a string s, or q if it is quoted; and a list is in angle brackets."""


def as_text(trace: s_tir.Trace) -> str:
    def plain(value: Any) -> Any:
        return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else list(value)

    return json.dumps(trace.as_json(), default=plain, separators=(",", ":"))


def as_candidate(text: str, target: str) -> Candidate:
    def replay(sch: s_tir.Schedule) -> None:
        s_tir.Trace.apply_json_to_schedule(_checked(text), sch)

    return Candidate(
        NAME, replay, target, None, (), DEFAULT_PRIORITY, None, {}, None, built_in=True
    )


def _checked(text: str) -> list[Any]:
    try:
        trace = parse_json(text)
    except ArgumentError as error:
        raise Decline(f"its trace is damaged: {error}") from None
    match trace:
        case [list(instructions), list(pairs)]:
            if len(instructions) > MAX_INSTRUCTIONS:
                raise Decline(f"its trace is past the limit of {MAX_INSTRUCTIONS} instructions")
        case _:
            raise Decline("its trace is damaged: expected instructions and decisions")
    decisions: dict[int, Any] = {}
    for pair in pairs:
        match pair:
            case [at, int() | list() as decision] if _is_within(at, 0, len(instructions) - 1):
                decisions[at] = decision
            case _:
                raise Decline(f"its trace has the decision {brief(pair)}")
    defined: set[str] = set()
    for position, instruction in enumerate(instructions):
        _check_instruction(instruction, decisions.get(position), defined)
    return [instructions, list(map(list, decisions.items()))]


def _check_instruction(instruction: Any, decision: Any, defined: set[str]) -> None:
    """Also adds its outputs to `defined`."""
    match instruction:
        case [str(primitive), list(inputs), list(attributes), list(outputs)]:
            letters = _spelled(inputs, defined), _spelled(attributes, None)
        case _:
            raise Decline(f"its trace is damaged at {brief(instruction)}")
    new = [x for x in outputs if isinstance(x, str) and _VARIABLE.fullmatch(x) and x not in defined]
    spelling = ":".join([*letters, "".join(name[0] for name in new)])
    if not (
        primitive in _SIGNATURES
        and re.fullmatch(_SIGNATURES[primitive], spelling)
        and len(set(new)) == len(outputs)
        and _is_in_range(primitive, inputs, attributes, len(outputs), decision)
    ):
        decided = "" if decision is None else f", with the decision {brief(decision)}"
        raise Decline(
            f"its trace has {brief(primitive)} {brief(attributes)} on {brief(inputs)}{decided}"
        )
    defined.update(new)


def _spelled(values: list[Any], defined: set[str] | None) -> str:
    """`defined` is None for attributes, whose strings name no variable."""

    def letter(value: Any) -> str:
        match value:
            case list():
                return f"<{_spelled(value, defined)}>"
            case int() if -1 <= value <= MAX_NUMBER:
                return "i"
            case float() if 0 <= value <= 1:
                return "f"
            case str() if defined is None:
                return "s" if _TEXT.fullmatch(value) else "?"
            case "None":
                return "n"
            case str() if defined and value in defined:
                return value[0]
            case str() if value.startswith('"') and _TEXT.fullmatch(value):
                return "q"
        return "?"

    return "".join(map(letter, values))


def _is_in_range(
    primitive: str, inputs: list[Any], attributes: list[Any], results: int, decision: Any
) -> bool:
    match primitive:
        case "SamplePerfectTile":  # A loop with a run-time extent has no decision.
            factors = [1] * results if decision is None else decision
            return (
                isinstance(factors, list)
                and attributes[0] == len(factors) == results
                and all(_is_within(factor, 1, 2**63 - 1) for factor in factors)
            )
        case "SampleCategorical":
            choices, chances = attributes
            return len(choices) == len(chances) and _is_within(decision, 0, len(choices) - 1)
        case "SampleComputeLocation":  # Below 0 are the root, and inlining.
            return _is_within(decision, -2, MAX_NUMBER)
        case _ if decision is not None:
            return False
        case "Split":
            return 0 < math.prod(x for x in inputs if isinstance(x, int)) <= MAX_NUMBER
        case "CacheRead" | "CacheWrite":
            return attributes[1] in _SCOPES
        case "Annotate":
            return attributes[0].startswith(_ANNOTATIONS)
    return True


def _is_within(value: Any, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high
