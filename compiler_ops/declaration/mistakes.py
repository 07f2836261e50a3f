"""Says where a user's function failed, and what to write in place of the usual mistakes."""

import re
import traceback
from pathlib import Path

from compiler_ops.errors import cause_of

_HINTS = {
    r"for \*\* or pow": "write te.power(a, b)",
    r"only applies to float|not supported for isnan": 'cast the operands first, as in a.astype("float32")',
    r"bad operand type for abs": "write te.abs(a)",
    r"must be real number, not IntImm|multiple types of integer divisions": (
        'an extent or an index is an integer expression, so write n.astype("float32"), or a // b'
    ),
    r"not '(OpenExtent|Var)'|'(OpenExtent|Var)' object cannot be interpreted": (
        "an open extent has no value in Python, so compute with it as it is, or give a fixed shape"
    ),
    r"loop of ufunc does not support|must be real number, not (?!str|NoneType)": (
        "NumPy's and math's functions do not take expressions, so use te's, such as te.exp"
    ),
    r"Cannot use and / or / not": (
        "Python cannot branch on an element, so use te.if_then_else, te.max, te.min, te.all or te.any"
    ),
    r"Reductions are only allowed at the top level": (
        "a reduction must be the whole body of its te.compute, so do the rest in a second one"
    ),
    r"reducer\(\) missing|te\.TensorLoad.*OpaquePyObject": (
        "index one element, with no slice, and reduce as in te.sum(x[i, k], axis=k), "
        "where k = te.reduce_axis((0, n))"
    ),
    r"Need to provide \d+ index": "`lambda *i: x[i]` takes any number of axes",
    r"no attribute 'get_block'": "this TVM calls it get_sblock",
}


def account_of(error: BaseException, function: object) -> str:
    """The cause of an error that `function` raised, its line in that function's file, and a remedy."""
    cause = _with_blocks_named(cause_of(error), str(error))
    remedy = next((hint for text, hint in _HINTS.items() if re.search(text, cause)), None)
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    if frames:
        code = f": {frames[-1].line}" if frames[-1].line else ""
        cause += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno}{code})"
    return f"{cause}; {remedy}" if remedy else cause


def _with_blocks_named(cause: str, whole: str) -> str:
    """TVM's message numbers the blocks, and only the IR printed above it says which they are."""
    names = dict(re.findall(r'# (s_tir\.SBlock#\d+)\s+with T\.sblock\(("[^"]*")', whole))
    return re.sub(r"s_tir\.SBlock#\d+", lambda found: names.get(found[0], found[0]), cause)
