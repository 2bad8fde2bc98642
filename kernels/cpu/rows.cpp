#include "kernels/cpu/rows.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "engine/base/hash.h"

namespace lockstep::cpu {
namespace {

template <typename Bits>
Inspection inspect_bits(const void* elements, Range columns, Bits infinity) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() / 2;
  uint64_t digest = 0;
  Bits largest = 0;
  const auto* next = static_cast<const std::byte*>(elements);
  for (int column = columns.begin; column < columns.end; ++column, next += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, next, sizeof bits);
    digest += digest_term(column, bits);
    largest = std::max<Bits>(largest, bits & kMagnitude);
  }
  return {digest, largest < infinity};
}

}  // namespace

Inspection inspect(const void* elements, DType type, Range columns) {
  if (type == DType::Float32) return inspect_bits<uint32_t>(elements, columns, 0x7F800000);
  return inspect_bits<uint16_t>(elements, columns, type == DType::BFloat16 ? 0x7F80 : 0x7C00);
}

}  // namespace lockstep::cpu
