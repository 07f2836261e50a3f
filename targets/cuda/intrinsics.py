"""The calls that a thread program may make: warp-wide products, asynchronous copies and barriers.

Inline PTX stands only here. Where sm_75 lacks an instruction, its helper reaches the same result
by other means, so that one source serves every GPU.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Intrinsic:
    spelling: str
    """A format. An argument that is a load arrives as the element itself, so `&` may precede it."""
    helpers: dict[str, str] = field(default_factory=dict)


_COPY_ASYNC = """\
// Starts to copy an aligned word to shared memory, or zeros if it is not valid.
template <int Bytes>
QUALIFIERS void copy_async(void* to, const void* from, bool is_valid) {
#if __CUDA_ARCH__ >= 800
    const unsigned address = (unsigned)__cvta_generic_to_shared(to), read = is_valid ? Bytes : 0;
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     ::"r"(address), "l"(from), "r"(read) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                     ::"r"(address), "l"(from), "n"(Bytes), "r"(read) : "memory");
#else
    struct __align__(Bytes) Piece { unsigned words[Bytes / 4]; } piece = {};
    if (is_valid) piece = *static_cast<const Piece*>(from);
    *static_cast<Piece*>(to) = piece;
#endif
}"""

_COMMIT_COPIES = """\
QUALIFIERS void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}"""

_AWAIT_COPIES = """\
// Waits for all of this thread's committed copies but the last few groups.
template <int GroupsLeft>
QUALIFIERS void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(GroupsLeft) : "memory");
#endif
}"""

_LOAD_MATRICES = """\
// Each lane names one row of four 8 x 8 matrices, and gets two 16-bit elements of each matrix.
QUALIFIERS void NAME(unsigned* r, const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4TRANS.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row)));
}"""

_MMA = """\
// A warp adds the product of 16 rows and 8 columns, over 32 bytes of terms, to its totals.
QUALIFIERS void {name}({total}* d, const unsigned* a, const unsigned* b) {{
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.{shape}.row.col.{types} "
                 "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
                 : "+{kind}"(d[0]), "+{kind}"(d[1]), "+{kind}"(d[2]), "+{kind}"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
{older}
#endif
}}"""

_IN_HALVES = """\
    for (int k = 0; k < 2; ++k)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.TYPES "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));"""

_IN_QUARTERS = """\
    for (int k = 0; k < 4; ++k)
        asm volatile("mma.sync.aligned.m8n8k16.row.col.TYPES {%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+r"(d[k % 2 * 2]), "+r"(d[k % 2 * 2 + 1])
                     : "r"(a[k]), "r"(b[k / 2]));"""

_BY_SHUFFLES = """\
    for (int k = 0; k < 2; ++k)
#pragma unroll 1
        for (int holder = 0; holder < 4; ++holder) {
            const int row = threadIdx.x % 32 / 4 * 4 + holder, column = threadIdx.x % 4 * 8 + holder;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const unsigned x = __shfl_sync(0xffffffff, a[2 * k + i / 2], row);
                const unsigned y = __shfl_sync(0xffffffff, b[k], column + i % 2 * 4);
                d[i] += PRODUCTS;
            }
        }"""
_OF_BFLOAT16 = (
    "__uint_as_float(x << 16) * __uint_as_float(y << 16)"
    " + __uint_as_float(x & 0xffff0000) * __uint_as_float(y & 0xffff0000)"
)

_TO_TF32 = """\
QUALIFIERS unsigned to_tf32(unsigned bits) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}"""

_PACK = """\
QUALIFIERS unsigned NAME(float low, float high) {
    const auto pair = CONVERT(low, high);
    unsigned bits;
    memcpy(&bits, &pair, sizeof(bits));
    return bits;
}"""

_QUICK_EXP = """\
// For a result that is rounded to 16 bits. Below 2^-126 it is 0.
QUALIFIERS float quick_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}"""


def _helper(name: str, arguments: str, text: str) -> dict[str, Intrinsic]:
    return {name: Intrinsic(name + arguments, {name: text.replace("NAME", name)})}


def _mma(first: str, second: str, terms: int, older: str) -> dict[str, Intrinsic]:
    name, is_integer = f"mma_{first}_{second}", terms == 32
    total, kind, ptx = ("int", "r", "s32") if is_integer else ("float", "f", "f32")
    types = f"{ptx}.{first}.{second}.{ptx}"
    older = older.replace("TYPES", types)
    text = _MMA.format(
        name=name, total=total, kind=kind, shape=f"m16n8k{terms}", types=types, older=older
    )
    return _helper(name, "(&{}, &{}, &{})", text)


INTRINSICS = {
    "sync_block": Intrinsic("__syncthreads()"),
    "sync_warp": Intrinsic("__syncwarp()"),
    "shuffle_xor": Intrinsic("__shfl_xor_sync(0xffffffff, {}, {})"),
    "pick_bytes": Intrinsic("__byte_perm({}, {}, {})"),
    "larger_float32": Intrinsic("fmaxf({}, {})"),
    "larger_float64": Intrinsic("fmax({}, {})"),
    "as_float16": Intrinsic("__ushort_as_half((unsigned short){})"),
    "as_bfloat16": Intrinsic("__ushort_as_bfloat16((unsigned short){})"),
    "is_aligned": Intrinsic("(reinterpret_cast<unsigned long long>(&{}) % {} == 0)"),
    **_helper("copy_async", "<{}>(&{}, &{}, {})", _COPY_ASYNC),
    **_helper("commit_copies", "()", _COMMIT_COPIES),
    **_helper("await_copies", "<{}>()", _AWAIT_COPIES),
    **_helper("load_matrices", "(&{}, &{})", _LOAD_MATRICES.replace("TRANS", "")),
    **_helper("load_transposed", "(&{}, &{})", _LOAD_MATRICES.replace("TRANS", ".trans")),
    **_helper("to_tf32", "({})", _TO_TF32),
    **_helper("pack_float16", "({}, {})", _PACK.replace("CONVERT", "__floats2half2_rn")),
    **_helper("pack_bfloat16", "({}, {})", _PACK.replace("CONVERT", "__floats2bfloat162_rn")),
    **_helper("quick_exp", "({})", _QUICK_EXP),
    **_mma("f16", "f16", 16, _IN_HALVES),
    **_mma("bf16", "bf16", 16, _BY_SHUFFLES.replace("PRODUCTS", _OF_BFLOAT16)),
    **_mma(
        "tf32",
        "tf32",
        8,
        _BY_SHUFFLES.replace("PRODUCTS", "__uint_as_float(x) * __uint_as_float(y)"),
    ),
    **_mma("s8", "s8", 32, _IN_QUARTERS),
    **_mma("s8", "u8", 32, _IN_QUARTERS),
    **_mma("u8", "s8", 32, _IN_QUARTERS),
    **_mma("u8", "u8", 32, _IN_QUARTERS),
}
