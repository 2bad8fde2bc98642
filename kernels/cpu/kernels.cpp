// Highway compiles this file, and the -inl.h files with it, once for each instruction set.

#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/inference/backend/gelu.h"
#include "kernels/cpu/gemm/packed_tile.h"
#include "kernels/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Highway insists on a fallback, which has no fused multiply-add and would give other bits.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

namespace lockstep::cpu::HWY_NAMESPACE {
const Kernels* table() { return nullptr; }
}  // namespace lockstep::cpu::HWY_NAMESPACE

#else

HWY_BEFORE_NAMESPACE();
// clang-format off: each builds on those before it.
#include "kernels/cpu/vectors-inl.h"
#include "kernels/cpu/rows-inl.h"
#include "kernels/cpu/gemm/dequantise-inl.h"
#include "kernels/cpu/gemm/packed_gemm-inl.h"
#include "kernels/cpu/gemm/gemm-inl.h"
#include "kernels/cpu/gemm/panels-inl.h"
#include "kernels/cpu/gemm/integer_gemm-inl.h"
#include "kernels/cpu/gemm/finish_linear-inl.h"
#include "kernels/cpu/attention/attention-inl.h"
#include "kernels/cpu/recurrent/delta_rule-inl.h"
// clang-format on
HWY_AFTER_NAMESPACE();

namespace lockstep::cpu::HWY_NAMESPACE {
const Kernels* table() {
  static constexpr Kernels kTable{widen,     narrow,   add,           normalize,     dequantise_row,
                                  gemm_tile, deal_row, gemm_panel,    quantise_row,  integer_gemm_tile,
                                  attend,    inspect,  reduce_logits, finish_linear, sigmoid,
                                  delta_rule};
  return &kTable;
}
}  // namespace lockstep::cpu::HWY_NAMESPACE

#endif

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(table);

const Kernels& best_kernels() {
  const Kernels* kernels = HWY_DYNAMIC_DISPATCH(table)();
  if (kernels == nullptr) {
    throw environment_error("This processor cannot run CPU ranks: they need AVX2 with fused multiply-add, or NEON.");
  }
  return *kernels;
}

}  // namespace lockstep::cpu
#endif
