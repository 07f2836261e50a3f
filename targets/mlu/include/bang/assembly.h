// Inline assembly. rewriting.py turns each `asm volatile(...)` into a call of bang::assemble.
#pragma once

#include <initializer_list>

#include "bang/language.h"

namespace bang {

// An operand, which lasts until the end of the statement. A pointer's type is `Other`.
struct AsmOperand {
  const char* name;
  const void* data;
  Type type;

  template <class T>
  SIM_API AsmOperand(const char* name, const T& value)
      : name(name), data(&value), type(type_of<T>) {}
  template <class T, size_t N>
  SIM_API AsmOperand(const char* name, T (&array)[N], const void*&& address = nullptr)
      : name(name), data(&(address = array)), type(Type::Other) {}
};

void assemble(const char* text, std::initializer_list<AsmOperand> operands, SIM_AT);

}  // namespace bang
