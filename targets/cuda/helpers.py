"""The device functions that move bytes. A source holds only those that it calls."""

WORD = """\
template <int Bytes> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<2> { using Type = unsigned short; };"""

MOVES = {
    "load_word": """\
template <typename T, int N>
QUALIFIERS void load_word(T (&lanes)[N], const T* aligned) {
    const auto word = *reinterpret_cast<const typename Word<sizeof(lanes)>::Type*>(aligned);
    memcpy(lanes, &word, sizeof(lanes));
}""",
    "store_word": """\
template <typename T, int N>
QUALIFIERS void store_word(T* aligned, const T (&lanes)[N]) {
    typename Word<sizeof(lanes)>::Type word;
    memcpy(&word, lanes, sizeof(word));
    *reinterpret_cast<decltype(word)*>(aligned) = word;
}""",
    "load_lanes": """\
// Whole words if the address allows it, which only a launch can tell.
template <typename T, int N>
QUALIFIERS void load_lanes(T (&lanes)[N], const T* from) {
    using W = typename Word<sizeof(lanes)>::Type;
    if (reinterpret_cast<unsigned long long>(from) % sizeof(W) == 0) {
        W words[sizeof(lanes) / sizeof(W)];
#pragma unroll
        for (unsigned i = 0; i < sizeof(lanes) / sizeof(W); ++i) words[i] = reinterpret_cast<const W*>(from)[i];
        memcpy(lanes, words, sizeof(lanes));
    } else {
#pragma unroll
        for (int i = 0; i < N; ++i) lanes[i] = from[i];
    }
}""",
    "store_lanes": """\
template <typename T, int N>
QUALIFIERS void store_lanes(T* to, const T (&lanes)[N]) {
    using W = typename Word<sizeof(lanes)>::Type;
    if (reinterpret_cast<unsigned long long>(to) % sizeof(W) == 0) {
        W words[sizeof(lanes) / sizeof(W)];
        memcpy(words, lanes, sizeof(lanes));
#pragma unroll
        for (unsigned i = 0; i < sizeof(lanes) / sizeof(W); ++i) reinterpret_cast<W*>(to)[i] = words[i];
    } else {
#pragma unroll
        for (int i = 0; i < N; ++i) to[i] = lanes[i];
    }
}""",
}

# A union cannot hold a __half.
BITS_AS = """\
template <typename To, typename From>
QUALIFIERS To bits_as(From from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}"""
