"""The self-check of an exported project: a host program that calls the C entry point."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiler_ops.targets.export.interface import Interface

# Only C's library is used, which every vendor's compiler has.
TEST_ARRAY = r"""
const char* data_folder = "data";

void require(bool holds, const char* what, const char* name) {
  if (holds) return;
  printf("cannot %s %s\n", what, name);
  exit(2);
}

// One of the data files, and room for as much on the device.
struct TestArray {
  const char* name;
  size_t bytes;
  char* host;
  void* device = nullptr;

  TestArray(const char* name, size_t bytes)
      : name(name), bytes(bytes), host(static_cast<char*>(malloc(bytes + 1))) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.bin", data_folder, name);
    FILE* file = fopen(path, "rb");
    require(host && file && fread(host, 1, bytes + 1, file) == bytes, "read", path);
    fclose(file);
    require(!bytes || device_allocate(&device, bytes), "allocate", name);
  }
  TestArray(const TestArray&) = delete;
  ~TestArray() {
    if (device) device_free(device);
    free(host);
  }
  void upload() { require(!bytes || copy_to_device(device, host, bytes), "upload", name); }
};
"""

_COMPARE = r"""
int failures = 0;

void expect(bool holds, const char* what) {
  if (!holds) printf("FAILED: %s\n", what);
  failures += !holds;
}

inline double from_float64(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

inline double from_float32(uint64_t bits) {
  uint32_t word = static_cast<uint32_t>(bits);
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

inline double from_bfloat16(uint64_t bits) { return from_float32(bits << 16); }

inline double from_float16(uint64_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                : exponent     ? ldexp(1024 + fraction, exponent - 25)
                               : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

// `decode` is null for integers, which must match exactly. So must NaN and each infinity.
void compare(const TestArray& expected, const TestArray& written, size_t width,
             double (*decode)(uint64_t), double relative, double absolute) {
  char* found = static_cast<char*>(malloc(expected.bytes + 1));
  require(found && (!expected.bytes || copy_to_host(found, written.device, expected.bytes)),
          "download", expected.name);
  size_t count = expected.bytes / width, wrong = 0;
  for (size_t i = 0; i < count; ++i) {
    uint64_t got_bits = 0, wanted_bits = 0;
    memcpy(&got_bits, found + i * width, width);
    memcpy(&wanted_bits, expected.host + i * width, width);
    if (got_bits == wanted_bits) continue;
    double got = decode ? decode(got_bits) : got_bits;
    double wanted = decode ? decode(wanted_bits) : wanted_bits;
    bool close = isfinite(wanted) && fabs(got - wanted) <= absolute + relative * fabs(wanted);
    if (decode && (close || (isnan(got) && isnan(wanted)))) continue;
    if (!wrong++) printf("%s[%zu] is %.9g; expected %.9g\n", expected.name, i, got, wanted);
  }
  printf("%s: %zu of %zu elements agree\n", expected.name, count - wrong, count);
  failures += wrong != 0;
  free(found);
}
"""


@dataclass(frozen=True)
class CheckData:
    extents: dict[str, int]
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    """The results, and then the updated inputs as the call leaves them."""
    tolerances: list[tuple[float, float]]
    """Relative and absolute."""


def data_files(interface: Interface, data: CheckData) -> dict[str, np.ndarray]:
    """By name. An updated input has a second one, for its new values."""
    names = [array.name for array in (*interface.inputs, *interface.outputs)]
    names += [f"new_{array.name}" for array in interface.updated]
    return dict(zip(names, [*data.inputs, *data.expected], strict=True))


def self_check(interface: Interface, data: CheckData, header: str) -> str:
    arrays, values = [*interface.inputs, *interface.outputs], data_files(interface, data)
    starts = {
        interface.outputs[number].name: interface.inputs[position].name
        for number, position in interface.plan.overwritable.items()
    }

    def expect(
        status: str, what: str, null: str = "", extent: int | None = None, in_place: bool = False
    ) -> str:
        names = (starts.get(a.name, a.name) if in_place else a.name for a in arrays)
        call = call_of(
            interface,
            ["nullptr" if name == null else f"{name}.device" for name in names],
            [str(data.extents[key] if extent is None else extent) for key in interface.extents],
            "&bad_value",
        )
        return f'expect({call} == {status},\n         "{what}");'

    def compared(what: str, in_place: bool) -> Iterator[str]:
        yield from (f"{array.name}.upload();" for array in interface.inputs)
        yield expect("CO_SUCCESS", what, in_place=in_place)
        yield 'expect(device_wait(stream), "the kernels finish");'
        written = [*interface.outputs, *interface.updated]
        expected = list(values)[len(interface.inputs) :]
        for array, name, allowed in zip(written, expected, data.tolerances, strict=True):
            decode = f"from_{array.dtype}" if "float" in array.dtype else "nullptr"
            found = starts.get(name, array.name) if in_place else array.name
            limits = ", ".join(map(_double, allowed))
            yield f"compare({name}, {found}, {values[name].itemsize}, {decode}, {limits});"

    body = [f'TestArray {name}("{name}", {array.nbytes});' for name, array in values.items()]
    body += ["co_bad_value bad_value;", *compared("the call succeeds", in_place=False)]
    body += compared("the call succeeds in place", in_place=True) if starts else ()
    for array in arrays:
        if values[array.name].size:
            body.append(expect("CO_NULL_POINTER", f"a null {array.name} is refused", array.name))
    if interface.extents:
        body.append(expect("CO_BAD_SHAPE", "a negative extent is refused", extent=-1))
        zeros = dict.fromkeys(interface.extents, 0)
        shapes = [
            (a.shape_for(zeros), a.shape_for(data.extents)) for a in interface.arrays.values()
        ]
        if all(0 <= e <= most for pair in shapes for e, most in zip(*pair, strict=True)):
            body.append(expect("CO_SUCCESS", "zero elements succeed", extent=0))
    statements = "".join(f"  {line}\n" for line in body)
    includes = "".join(f"#include <{name}.h>\n" for name in ("math", "stdio", "stdlib", "string"))
    return f"""\
// Generated by compiler-ops. Compares {interface.name} with its NumPy reference.
// Usage: self_check [DATA_FOLDER]. The status is 0 if every check passes.
{includes}
#include "{header}"
#include "device.h"

namespace {{
{TEST_ARRAY}{_COMPARE}
void run_checks(Stream stream) {{
{statements}}}

}}  // namespace

int main(int count, char** arguments) {{
  if (count > 1) data_folder = arguments[1];
  Stream stream;
  require(device_open(&stream), "open", "the device");
  run_checks(stream);
  device_close(stream);
  puts(failures ? "self-check FAILED" : "self-check passed");
  return failures ? 1 : 0;
}}
"""


def call_of(interface: Interface, pointers: list[str], extents: list[str], bad_value: str) -> str:
    """A call on `stream`, with the scalars that the program was compiled with."""
    scalars = [_double(scalar.value) for scalar in interface.scalars.values()]
    return f"{interface.name}({', '.join([*pointers, *extents, *scalars])}, stream, {bad_value})"


def _double(value: float) -> str:
    return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
