#pragma once

#include <stdexcept>

#include "kernels/cuda/quantised/codes.cuh"
#include "kernels/cuda/quantised/scales.cuh"

namespace lockstep::cuda {

/// What a kernel learns of a quantised matrix when it runs. The rest is in its ChunkOperands.
struct PackedLayout {
  ChunkLayout chunk;
  int group_shift;  ///< From a quarter of a chunk to its group, for GroupScale::Float.
  bool has_offsets;

  static PackedLayout of(const Weight& weight) {
    const QuantFormat format = weight.quantisation;
    PackedLayout layout{ChunkLayout::of(format, weight.values.type), format.group / 64, format.has_offsets};
    if (!layout.has_offsets) layout.chunk.offsets = 0;  // Reading some codes in vain costs less than a branch.
    return layout;
  }
};

/// A warp's chunk of a tile, in registers, which yields operand A of each of its tensor-core steps. Every weight is one
/// fused multiply-add, rounded to kJobType, so all kernels multiply by the same 16-bit matrix.
template <DType kJobType, Code kCode, GroupScale kScale>
class ChunkOperands {
 public:
  static constexpr DType kType = kJobType;
  static constexpr int kCodeBits = bits_of(kCode);
  static constexpr bool kHasSuperblocks = kScale == GroupScale::TwoLevel;
  static constexpr int kGroup = kCode == Code::Int6 || kScale == GroupScale::E4M3 ? 16 : 32;  ///< The shortest.
  static constexpr bool kMayHaveOffsets =
      kScale != GroupScale::None && (kCode == Code::Int4 || kCode == Code::Int5 || kCode == Code::Int8);
  static constexpr QuantFormat kLargest{kCode, kScale, kGroup, kMayHaveOffsets};
  static constexpr int kMostBytes = ChunkLayout::of(kLargest, kType).bytes;

  /// Reads chunk 0 or 1 of those at `superblock`. The four lanes that share two rows each decode the scales of a
  /// quarter.
  __device__ ChunkOperands(const PackedLayout& layout, const std::byte* superblock, int index)
      : codes_(superblock + index * bytes(layout), lane()) {
    const std::byte* chunk = superblock + index * bytes(layout);
    constexpr ChunkLayout kLayout = ChunkLayout::of(kLargest, kType);
    const int row = lane() / 4;
    const int quarter = lane() % 4;
    if constexpr (kScale == GroupScale::Float) {
      const std::byte* own = chunk + sizeof(uint16_t) * ChunkLayout::index_of(row, quarter >> layout.group_shift);
      const uint32_t offsets = *reinterpret_cast<const uint32_t*>(own + layout.chunk.offsets);
      first_ = *reinterpret_cast<const uint32_t*>(own + kLayout.scales);
      second_ = layout.has_offsets ? offsets : 0;
    } else if constexpr (kScale != GroupScale::None) {
      const auto decode = [&](int tile_row, int group) {
        return decode_scale(kCode, kScale, kMayHaveOffsets, kLayout, superblock, chunk, tile_row, group);
      };
      const int group = quarter * (32 / kGroup);
      const Affine upper = decode(row, group);
      const Affine lower = decode(row + 8, group);
      first_ = narrow_pair(upper.scale, lower.scale, kType);
      second_ = kGroup == 16 ? narrow_pair(decode(row, group + 1).scale, decode(row + 8, group + 1).scale, kType)
                             : narrow_pair(upper.offset, lower.offset, kType);
    }
  }

  /// Calls `use(step, operand)` for each step. All lanes take part.
  template <typename Use>
  __device__ void for_each_step(Use use) const {
#pragma unroll
    for (int step = 0; step < kChunkSteps; step += 2) {
      const uint32_t first = kScale != GroupScale::None ? __shfl_sync(kAllLanes, first_, step / 2, 4) : 0;
      const uint32_t second = kGroup == 16 || kMayHaveOffsets ? __shfl_sync(kAllLanes, second_, step / 2, 4) : 0;
      const uint32_t offsets = kGroup == 16 ? 0 : second;
      use(step, operand(step, first, offsets));
      use(step + 1, operand(step + 1, kGroup == 16 ? second : first, offsets));
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int bytes(const PackedLayout& layout) {
    return kScale == GroupScale::Float ? layout.chunk.bytes : kMostBytes;
  }

  /// Of rows g and g + 8, the one that a pair lies in. The multiply-add can select it at no cost.
  __device__ static uint32_t of_row(uint32_t both, int pair) {
    uint32_t spread;
    if (pair % 2 == 0) {
      asm("{\n.reg .b16 low, high;\nmov.b32 {low, high}, %1;\nmov.b32 %0, {low, low};\n}" : "=r"(spread) : "r"(both));
    } else {
      asm("{\n.reg .b16 low, high;\nmov.b32 {low, high}, %1;\nmov.b32 %0, {high, high};\n}" : "=r"(spread) : "r"(both));
    }
    return spread;
  }

  __device__ uint4 operand(int step, uint32_t scales, uint32_t offsets) const {
    const auto weights = [&](int pair) {
      const uint32_t values = codes_.values(4 * step + pair);
      return kScale == GroupScale::None ? values : fma_pair<kType>(values, of_row(scales, pair), of_row(offsets, pair));
    };
    return {weights(0), weights(1), weights(2), weights(3)};
  }

  LaneCodes<kType, kCode> codes_;
  uint32_t first_ = 0;   ///< The scales of the lane's two rows.
  uint32_t second_ = 0;  ///< Their offsets, or the scales of the next 16 inputs.
};

/// Calls `visit` with a null pointer to the ChunkOperands of a quantised weight in a 16-bit job.
template <typename Visit>
void with_operands(const Weight& weight, Visit visit) {
  const QuantFormat format = weight.quantisation;
  const auto visits = [&]<Code kCode, GroupScale kScale>() {
    if (format.code != kCode || format.scale != kScale) return false;
    if (weight.values.type == DType::BFloat16) {
      visit(static_cast<ChunkOperands<DType::BFloat16, kCode, kScale>*>(nullptr));
    } else {
      visit(static_cast<ChunkOperands<DType::Float16, kCode, kScale>*>(nullptr));
    }
    return true;
  };
  const auto visits_any = [&]<GroupScale kScale, Code... kCodes>() {
    return (visits.template operator()<kCodes, kScale>() || ...);
  };
  using enum Code;
  const bool known = visits_any.template operator()<GroupScale::None, Int8, E4M3>() ||
                     visits_any.template operator()<GroupScale::Float, Int4, Int5, Int8, Nonlinear4, E4M3>() ||
                     visits_any.template operator()<GroupScale::TwoLevel, Int4, Int5, Int6, Nonlinear4>() ||
                     visits_any.template operator()<GroupScale::E4M3, E2M1>() ||
                     visits_any.template operator()<GroupScale::E8M0, E2M1>();
  if (!known) throw std::logic_error("A weight has none of the canonical layouts.");
}

}  // namespace lockstep::cuda
