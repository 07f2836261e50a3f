// The few MLISA instructions that vendor kernels write as inline assembly. No manual of them is
// public: each means what the plain code beside it in those kernels does.
#include "machine.h"

namespace bang {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text, char separator) {
  Words words(1);
  for (char c : text) {
    if (c == separator) words.emplace_back();
    else words.back() += c;
  }
  return words;
}

class Statement {
 public:
  Statement(const std::string& text, std::initializer_list<AsmOperand> given, Site at)
      : given_(given), at_(at) {
    size_t start = text.find_first_not_of(" \t\n"), end = text.find_first_of(" \t\n", start);
    opcode_ = text.substr(start, end - start);
    std::string rest = text.substr(std::min(end, text.size()));
    rest.erase(std::remove_if(rest.begin(), rest.end(), isspace), rest.end());
    operands_ = split(rest, ',');
    std::string suffix = split(opcode_, '.').back();
    type_ = suffix == "f32"   ? Type::F32
            : suffix == "f16" ? Type::F16
            : suffix == "s32" ? Type::I32
            : suffix == "u32" ? Type::U32
                              : Type::Other;
  }

  void run() {
    if (opcode_ == "sync") __sync(at_);
    else if (is("fuse.nram.", 4)) fuse();
    else if (is("div.scalar.nram.", 4)) divide();
    else if (is("gather.vector.nram.nram.nram.", 6)) gather_on_chip();
    else if (opcode_ == "index.vvr.f32" && operands_.size() == 3) count_up();
    else if (opcode_ == "findlast1.gpr.b32" && operands_.size() == 2) find_last_bit();
    else refuse(opcode_);
  }

 private:
  bool is(const std::string& prefix, size_t operands) const {
    return opcode_.rfind(prefix, 0) == 0 && type_ != Type::Other && operands_.size() >= operands;
  }

  [[noreturn]] static void refuse(const std::string& what) { throw what; }

  // For `%[name]` or `%0`, perhaps in brackets.
  const AsmOperand& named(const std::string& word) const {
    size_t sign = word.find('%');
    if (sign == word.npos) refuse(word);
    for (const AsmOperand& operand : given_) {
      std::string by_name = std::string("[") + operand.name + "]";
      if (isdigit(word[sign + 1]) ? atoi(&word[sign + 1]) == &operand - given_.begin()
                                  : word.compare(sign + 1, by_name.size(), by_name) == 0)
        return operand;
    }
    refuse(word);
  }

  void* pointer(const std::string& word) const {
    return *static_cast<void* const*>(named(word).data);
  }

  double number(const std::string& word) const {
    if (word.find('%') == word.npos) return atof(word.c_str());
    auto [name, data, type] = named(word);
    if (type == Type::F64) return *static_cast<const double*>(data);
    if (sim::is_floating(type)) return Lanes<float>(type, data, 1).values[0];
    return Lanes<int64_t>(sim::size_of(type) == 8 ? Type::I32 : type, data, 1).values[0];
  }

  // The bytes of a scalar operand, as an element.
  uint32_t element(const std::string& word) const {
    double value = number(word);
    return type_ == Type::F32   ? __builtin_bit_cast(uint32_t, float(value))
           : type_ == Type::F16 ? half(value).bits
                                : uint32_t(int64_t(value));
  }

  // [dst], count, [src], then steps such as `.mul(scalar)` or `.add([vector])`, in one pass.
  void fuse() const {
    static const std::pair<const char*, Op> kSteps[] = {
        {".add(", Op::Add},    {".sub(", Op::Sub}, {".mul(", Op::Mul}, {".and(", Op::BitAnd},
        {".or(", Op::BitOr},   {".eq(", Op::Eq},   {".ne(", Op::Ne},   {".lt(", Op::Lt},
        {".le(", Op::Le},      {".gt(", Op::Gt},   {".ge(", Op::Ge}};
    unsigned count = number(operands_[1]);
    std::vector<uint32_t> scalars(operands_.size());
    std::vector<Step> steps;
    for (size_t i = 3; i < operands_.size(); ++i) {
      const std::string& word = operands_[i];
      auto step = std::find_if(std::begin(kSteps), std::end(kSteps),
                               [&](auto& known) { return word.rfind(known.first, 0) == 0; });
      if (step == std::end(kSteps)) refuse(word);
      std::string inside = word.substr(strlen(step->first));
      if (inside[0] == '[') steps.push_back({step->second, {Operand::Vector, pointer(inside), count}});
      else steps.push_back({step->second, {Operand::Scalar, &(scalars[i] = element(inside)), 1}});
    }
    chain("fuse", type_, pointer(operands_[0]), pointer(operands_[2]), steps, count, at_);
  }

  void divide() const {
    uint32_t divisor = element(operands_[2]);
    elementwise("__bang_div", Op::Div, type_, pointer(operands_[0]), pointer(operands_[1]),
                {Operand::Scalar, &divisor, 1}, number(operands_[3]), at_);
  }

  void gather_on_chip() const {
    gather("__memcpy", false, pointer(operands_[0]), pointer(operands_[1]), type_,
           pointer(operands_[2]), nullptr, number(operands_[3]), NRAM2NRAM, number(operands_[5]),
           number(operands_[4]), at_);
  }

  void count_up() const {
    auto& result = *static_cast<vv_float*>(const_cast<void*>(named(operands_[0]).data));
    __vv_index(result, number(operands_[1]), number(operands_[2]), at_);
  }

  void find_last_bit() const {
    uint32_t bits = int64_t(number(operands_[1])), place = bits ? 31 - __builtin_clz(bits) : -1;
    memcpy(const_cast<void*>(named(operands_[0]).data), &place, sizeof place);
  }

  std::initializer_list<AsmOperand> given_;
  Site at_;
  std::string opcode_;
  Words operands_;
  Type type_;
};

}  // namespace

void assemble(const char* text, std::initializer_list<AsmOperand> operands, Site at) {
  for (const std::string& statement : split(text, ';')) {
    if (statement.find_first_not_of(" \t\n") == statement.npos) continue;
    try {
      Statement(statement, operands, at).run();
    } catch (const std::string& unknown) {
      sim::report(Fault::Unsupported, at, nullptr, "the simulator does not run the assembly `%s`",
                  unknown.c_str());
    }
  }
}

}  // namespace bang
