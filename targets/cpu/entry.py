"""Gives a lowered function TVM's calling convention, with one call in place of TVM's checks.

Those test each field of each argument in line, each with its own message. For most kernels, LLVM
spends longer on them than on the loops.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler_ops import _ffi, dtypes
from compiler_ops._tvm import identity, ir, static, tirx, tvm, tvm_ffi
from compiler_ops.targets.cpu.jit import CHECKER, ENTRY

_ANY = -1
_AXES = 64

# The loader points the variable at `arguments.ll`. In an exported project it stays null, since the
# launcher there checks the shapes itself.
_CALL = """
@{checker} = weak global ptr null
@signature = private constant [{count} x i64] [{words}]

define i32 @arguments_fit(ptr %arguments, i32 %count) {{
  %checker = load ptr, ptr @{checker}
  %is_set = icmp ne ptr %checker, null
  br i1 %is_set, label %check, label %trust
check:
  %fit = call i32 %checker(ptr @signature, ptr %arguments, i32 %count)
  ret i32 %fit
trust:
  ret i32 1
}}
"""


def packed(function: tirx.PrimFunc, target: Any) -> tvm.IRModule:
    """A module whose `ENTRY` is a packed function."""
    module = tirx.transform.BindTarget(target)(tvm.IRModule({ENTRY: function}))
    entry = tirx.transform.MakePackedAPI()(module)[ENTRY]
    words = [len(function.params), *_signature(function.params)]
    listed = ", ".join(f"i64 {word}" for word in words)
    call = _CALL.format(checker=CHECKER, count=len(words), words=listed)
    _, arguments, count, _ = entry.params
    message = "the arguments do not have the dtypes, shapes and strides that the kernel takes"
    body = [
        tirx.AttrStmt(0, "pragma_import_llvm", ir.StringImm(call), tirx.Evaluate(0)),
        # TVM's constructor names these two in the other order.
        tirx.AssertStmt(
            tirx.call_extern("int32", "arguments_fit", arguments, count) != 0,
            ir.StringImm("TypeError"),
            [ir.StringImm(message)],
        ),
        tvm_ffi.structural_map(entry.body, (tirx.AssertStmt, lambda _: tirx.Evaluate(0))),
    ]
    module = tvm.IRModule({ENTRY: entry.with_body(tirx.SeqStmt(body))})
    return tirx.transform.LowerTVMBuiltin()(module)


def _signature(parameters: Sequence[ir.Var]) -> Iterator[int]:
    """In the form that `arguments.ll` describes."""
    firsts: dict[int, int] = {}
    for number, parameter in enumerate(parameters):
        if not tirx.is_buffer_var(parameter):
            yield _ANY
            continue
        kind = parameter.ty
        code, bits, lanes = _ffi.element_of(dtypes.NUMPY[str(kind.dtype)])
        yield from (len(kind.shape), code | bits << 8 | lanes << 16, int(len(kind.strides) > 0))
        for axis, extent in enumerate(kind.shape):
            size = static(extent)
            yield firsts.get(identity(extent), _ANY) if size is None else size
            firsts.setdefault(identity(extent), -2 - (number * _AXES + axis))
