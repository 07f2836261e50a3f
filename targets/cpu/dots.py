"""The instructions that multiply a few narrow numbers in each 32-bit lane, and add them to a total."""

import functools
from dataclasses import dataclass

from compiler_ops._tvm import tirx, tvm
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.registers import Register, vector_dtype


@dataclass(frozen=True)
class Dot:
    name: str
    intrinsic: str
    """LLVM's, with a field for the register's width in bits."""
    element: str
    """The dtype of the numbers in a word."""
    takes: tuple[str, ...]
    """The dtypes that fit it."""
    accumulates: bool = True
    is_left_unsigned: bool = False
    is_exact: bool = True
    """The bfloat16 ones flush subnormal numbers to zero, and Arm's rounds to odd."""

    @property
    def total(self) -> str:
        return "float32" if self.element == "bfloat16" else "int32"

    def apply(self, total: Register, left: Register, right: Register) -> Register:
        """The operands are words, as int32."""
        code, lanes = total.code, total.lanes
        assert 4 * lanes == code.vector_bytes
        count = 4 if self.element == "int8" else 2
        narrow = vector_dtype(self.element, lanes * count)
        name = _OTHER_SPELLINGS.get((self.name, lanes), self.intrinsic.format(32 * lanes))

        if self.element == "bfloat16":
            return _through_llvm_ir(name, total, left, right)

        def call(so_far: object, *words: object) -> object:
            factors = (tirx.call_intrin(narrow, "tirx.reinterpret", word) for word in words)
            given = [so_far] * self.accumulates + [*factors]
            return tirx.call_llvm_pure_intrin(vector_dtype(self.total, lanes), name, *given)

        result = code.operation(call, self.total, total, left, right, key=name)
        return result if self.accumulates else total + result


def _through_llvm_ir(intrinsic: str, total: Register, left: Register, right: Register) -> Register:
    """TVM crashes on LLVM's bfloat16 vectors, so the call stands in a function that LLVM inlines."""
    code, lanes = total.code, total.lanes
    floats, words, halves = f"<{lanes} x float>", f"<{lanes} x i32>", f"<{2 * lanes} x bfloat>"
    code.import_llvm(f"""
        define linkonce_odr {floats} @bfloat16_dot({floats} %total, {words} %a, {words} %b) {{
          %left = bitcast {words} %a to {halves}
          %right = bitcast {words} %b to {halves}
          %sum = call {floats} @{intrinsic}({floats} %total, {halves} %left, {halves} %right)
          ret {floats} %sum
        }}
    """)
    call = functools.partial(tirx.call_pure_extern, vector_dtype("float32", lanes), "bfloat16_dot")
    return code.operation(call, "float32", total, left, right, key=intrinsic)


_PAIRS = Dot("pmaddwd", "llvm.x86.avx512.pmaddw.d.{}", "int16", ("int8", "uint8", "int16"), False)
_VNNI = Dot("vpdpbusd", "llvm.x86.avx512.vpdpbusd.{}", "int8", ("int8",), is_left_unsigned=True)
_BF16 = Dot(
    "vdpbf16ps", "llvm.x86.avx512bf16.dpbf16ps.{}", "bfloat16", ("bfloat16",), is_exact=False
)
_SDOT = Dot("sdot", "llvm.aarch64.neon.sdot", "int8", ("int8",))
_BFDOT = Dot("bfdot", "llvm.aarch64.neon.bfdot", "bfloat16", ("bfloat16",), is_exact=False)
_OTHER_SPELLINGS = {
    ("pmaddwd", 4): "llvm.x86.sse2.pmadd.wd",
    ("pmaddwd", 8): "llvm.x86.avx2.pmadd.wd",
}

DOTS = (_VNNI, _PAIRS, _BF16, _SDOT, _BFDOT)


@functools.cache
def dots_of(processor: Processor) -> list[Dot]:
    """Those that it has at its registers' full width, the fastest first."""
    if processor.is_arm:
        # It reports only some of its features, and LLVM knows the rest from its model.
        target = processor.llvm_target()
        wanted = {"dotprod": _SDOT, "bf16": _BFDOT}
        has = tvm.target.codegen.llvm_cpu_has_features
        return [dot for feature, dot in wanted.items() if has([feature], target)]
    if not processor.triple.startswith("x86"):
        return []
    needs = {
        16: {"+sse2": _PAIRS},
        32: {"+avxvnni": _VNNI, "+avx2": _PAIRS},
        64: {"+avx512vnni": _VNNI, "+avx512bw": _PAIRS, "+avx512bf16": _BF16},
    }[processor.vector_bytes]
    return [dot for feature, dot in needs.items() if feature in processor.features]
