#include "kernels/cuda/quantised/dequantise.h"
#include "kernels/cuda/quantised/element.cuh"
#include "kernels/cuda/quantised/operands.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;

struct Arguments {
  MatrixView out;
  Weight weight;
  PackedLayout layout;
};

/// A warp takes a chunk of a tile.
template <typename Operands>
__global__ void __launch_bounds__(kWarps* kWarp) to_16_bits_kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const int chunk = blockIdx.y * kWarps + uniform_warp();
  if (chunk * kQuantChunk >= args.out.columns) return;
  const int lane = threadIdx.x % kWarp;
  const std::byte* tile = row_of<std::byte, uint16_t>(args.weight.values, blockIdx.x * kTile);
  const Operands operands(args.layout, tile + chunk / 2 * 2 * args.layout.chunk.bytes, chunk % 2);

  // Neighbouring lanes trade, so that each has four inputs in a row, and four lanes fill a sector of memory.
  const bool odd = lane % 2 == 1;
  const auto store_row = [&](int row, int step, uint32_t low, uint32_t high) {
    const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
    uint2* run = row_of<uint2, uint16_t>(args.out, blockIdx.x * kTile + row) + (chunk * kChunkSteps + step) * 4;
    run[lane % 2 * 2 + lane % 4 / 2] = {odd ? traded : low, odd ? high : traded};
  };
  operands.for_each_step([&](int step, const uint4& a) {
    store_row(lane / 4, step, a.x, a.z);
    store_row(lane / 4 + 8, step, a.y, a.w);
  });
}

__global__ void __launch_bounds__(kWarps* kWarp) to_float32_kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  for (int input = threadIdx.x; input < args.out.stride; input += blockDim.x) {
    row_of<float>(args.out, blockIdx.x)[input] = quantised_weight(args.weight, blockIdx.x, input);
  }
}

}  // namespace

void dequantise(Stream& stream, MatrixView out, const Weight& weight) {
  const Arguments args{out, weight, PackedLayout::of(weight)};
  if (out.type == DType::Float32) {
    stream.launch(to_float32_kernel,
                  {.grid = dim3(round_up(out.rows, kTile)), .threads = kWarps * kWarp, .wants_l1 = true}, args);
  } else {
    const dim3 grid(ceil_div(out.rows, kTile), ceil_div(out.columns, kWarps * kQuantChunk));
    with_operands(weight, [&]<typename Operands>(Operands*) {
      stream.launch(to_16_bits_kernel<Operands>, {grid, kWarps * kWarp}, args);
    });
  }
  stream.for_other_work();  // the next kernel would read its weights without waiting
}

}  // namespace lockstep::cuda
