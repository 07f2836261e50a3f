"""Shortens the compiler's errors. A name that the simulator lacks gets one line."""

import re
from collections.abc import Mapping

_MAX_LINES = 30
_ERROR = re.compile(r"^(?P<place>.*?:\d+):\d+: (?:fatal )?error: (?P<text>.*)", re.M)
_UNKNOWN = re.compile(
    r"'(?P<a>[\w:]+)' (?:was not declared|is not a member|has not been declared|does not name"
    r"|in namespace '[\w:]+' does not name|is not a namespace-name)"
    r"|.* has no member named '(?P<b>\w+)'"
    r"|there are no arguments to '(?P<c>\w+)'"
    r"|attempt to use poisoned \"(?P<e>\w+)\""
    r"|(?P<d>.+): No such file or directory"
)
_SUGGESTION = re.compile(r"; did you mean '\w+'\?")


def explain(what: str, output: str, left_out: Mapping[str, str]) -> str:
    """`left_out` gives the reason for names and headers that match one of its patterns."""
    errors = list(_ERROR.finditer(output))
    if not errors or errors[0]["place"].startswith("<entry>") or not _name_in(errors[0]):
        return _as_given(what, output)
    lines: dict[str, str] = {}
    for error in errors:  # Those of other kinds mostly follow from the first.
        if not (name := _name_in(error)) or name in lines:
            continue
        reason = next((why for form, why in left_out.items() if re.fullmatch(form, name)), None)
        if (
            lines
            and not reason
            and "not a member" not in error["text"]
            and name[0].islower()
            and "_" not in name
        ):
            continue  # A variable whose declaration failed.
        hint = "".join(_SUGGESTION.findall(error["text"]))
        cause = reason or f"neither the simulator nor the source has it{hint}"
        lines[name] = f"{error['place']}: {name} is missing: {cause}"
    return "\n".join([f"{what} does not compile:", *list(lines.values())[:_MAX_LINES]])


def _name_in(error: re.Match[str]) -> str | None:
    unknown = _UNKNOWN.match(error["text"])
    return next(filter(None, unknown.groups())).rpartition("::")[2] if unknown else None


def _as_given(what: str, output: str) -> str:
    lines = output.splitlines()
    first = next((i for i, line in enumerate(lines) if "error" in line), 0)
    shown = [line[:300] for line in lines[max(0, first - 5) :][:_MAX_LINES]]
    return "\n".join([f"{what} does not compile:", *shown])
