"""Finds the scalar conversions that Huawei's compiler refuses in a kernel, and g++ accepts.

They are read from g++'s own dump of the code, where each one is a statement such as
`[add.cpp:8:6] _2 = (floatD.41) n_1(D);`, whether the source spells it out or not.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_ops.targets.sim.reports import Finding

_MESSAGE = (
    "Huawei's compiler refuses a scalar conversion between a float and an unsigned integer or a "
    "bool; go through a signed integer, as in float(int64_t(n))"
)
# What the simulator's header makes of `__global__`.
_KERNEL = re.compile(r"^__attribute__\(\(.*\bcold\b", re.M)
_OUR_HEADERS = str(Path(__file__).resolve().parents[1])

_FUNCTION = re.compile(r"^;; Function .* \((\S+), funcdef_no=", re.M)
_PLACE = r"^  \[(?P<file>[^\n]*?):(?P<line>\d+):\d+(?: discrim \d+)?\] "
_CONVERSION = re.compile(_PLACE + r"\S+ = \((?P<to>[\w ]+)D\.\d+\) (?P<operand>\S+);", re.M)
_CALL = re.compile(_PLACE + r"(?:.*? = )?(?P<callee>\w+)D\.\d+ \(", re.M)
_DECLARATION = re.compile(r"(?:^  |[(,] ?)([\w ]+)D\.\d+ ([\w.]+)(?=[;,)])", re.M)
_ALIAS = re.compile(r"\busing\s+(\w+)\s*=([^;]*);|\btypedef\s([^;]*?)\b(\w+)\s*;")
_KINDS = {
    "unsigned": re.compile(r"unsigned|bool|size_t|uint\w+_t"),
    "floating": re.compile(r"float|double"),
}

_Aliases = Mapping[str, Sequence[str]]
_Place = tuple[str, int]


def refused_conversions(dump: str, source: str) -> list[Finding]:
    """Those in a kernel or in what it calls. Host code may convert as it likes."""
    _, *parts = _FUNCTION.split(dump)
    bodies = dict(zip(map(_one_name, parts[::2]), parts[1::2], strict=True))
    aliases = defaultdict(list)
    for name, meaning, other_meaning, other_name in _ALIAS.findall(source):
        aliases[name or other_name].append(meaning or other_meaning)
    refused = {name: list(_refused_in(body, aliases)) for name, body in bodies.items()}
    pending = [(name, ("", 0)) for name, body in bodies.items() if _KERNEL.search(body)]
    seen, places = set(pending), set()
    while pending and any(refused.values()):
        name, caller = pending.pop()
        places |= {_place(conversion, caller) for conversion in refused[name]}
        for call in _CALL.finditer(bodies[name]):
            step = _one_name(call["callee"]), _place(call, caller)
            if step[0] in bodies and step not in seen:
                seen.add(step)
                pending.append(step)
    return [Finding("unsupported", _MESSAGE, file, line) for file, line in sorted(places)]


def _refused_in(body: str, aliases: _Aliases) -> Iterator[re.Match[str]]:
    types = defaultdict(list)
    for type_, variable in _DECLARATION.findall(body):
        types[re.sub(r"D\.\d+$", "", variable)].append(type_)
    for conversion in _CONVERSION.finditer(body):
        # A variable of the source is `n_7`, with a new number for each value that it takes.
        operand = conversion["operand"].removesuffix("(D)").removesuffix("(ab)")
        declared = types.get(operand) or types.get(operand.rpartition("_")[0], [])
        if {_kind([conversion["to"]], aliases), _kind(declared, aliases)} == set(_KINDS):
            yield conversion


def _kind(types: Sequence[str], aliases: _Aliases) -> str | None:
    """What a name is, if all that it stands for in different scopes agree."""
    kinds = set()
    for words in (re.findall(r"\w+", type_) or [""] for type_ in types):
        kind = next((k for k, names in _KINDS.items() if any(map(names.fullmatch, words))), None)
        if kind is None and words[-1] in aliases:
            others = {name: meanings for name, meanings in aliases.items() if name != words[-1]}
            kind = _kind(aliases[words[-1]], others)
        kinds.add(kind)
    return kinds.pop() if len(kinds) == 1 else None


def _place(statement: re.Match[str], caller: _Place) -> _Place:
    """What the simulator's own header does, such as making a half, is its caller's doing."""
    is_ours = statement["file"].startswith(_OUR_HEADERS)
    return caller if is_ours else (statement["file"], int(statement["line"]))


def _one_name(symbol: str) -> str:
    """A constructor or a destructor is called by one symbol, and defined under another."""
    return re.sub(r"([CD])1(?=[EI])", r"\g<1>2", symbol)
