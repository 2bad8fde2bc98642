#include "kernels/cpu/gemm/gemm.h"

#include <algorithm>

#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

/// The rows of one task. More spread the cost of laying out its weights; its sums should stay in the second-level
/// cache.
constexpr int kFewestTaskRows = 48;
constexpr int kMostTaskRows = 384;
constexpr int kTasksPerThread = 4;

template <typename Element = float>
Element* room_for(Block& block, int64_t count) {
  const int64_t bytes = count * int64_t{sizeof(Element)};
  if (block.bytes() < bytes) block = Block(bytes);
  return reinterpret_cast<Element*>(block.data());
}

int64_t elements_of(const MatrixView& out, const MatrixView& in, const Linear& linear) {
  return int64_t{in.rows} * out.columns * in.columns * (linear.gate ? 2 : 1);
}

bool multiplies_integers(const MatrixView& in, const Linear& linear) {
  const auto has_integers = [](const Weight& weight) {
    return weight.quantisation && weight.quantisation.code != Code::E4M3;
  };
  return in.type != DType::Float32 && has_integers(linear.weight) && (!linear.gate || has_integers(linear.gate));
}

/// A panel pays for itself later where it outgrows the second-level cache, or where its weights must be dequantised.
int most_streamed_rows(const Weight& weight) {
  return weight.quantisation || weight.inputs() > 4096 ? kSkinnyRows : kSkinnyRows / 2;
}

/// Rows are cut up further only if the panels alone would leave threads idle.
int rows_per_task(int rows, int panels, int threads) {
  const int for_threads = threads == 1 ? 1 : ceil_div(kTasksPerThread * threads, panels);
  const int cuts = std::max(ceil_div(rows, kMostTaskRows), std::min(for_threads, rows / kFewestTaskRows));
  return round_up(ceil_div(rows, cuts), kBlockRows);
}

}  // namespace

void GemmDispatcher::run(MatrixView out, MatrixView in, const Linear& linear) {
  if (out.columns == 0) return;
  if (multiplies_integers(in, linear)) {
    run_in_integers(out, in, linear);
  } else if (in.rows <= most_streamed_rows(linear.weight)) {
    run_in_tiles(out, in, linear);
  } else {
    run_in_panels(out, in, linear);
  }
}

void GemmDispatcher::run_in_integers(MatrixView out, MatrixView in, const Linear& linear) {
  const IntegerRows integers{room_for<IntegerInputs>(input_, int64_t{in.rows} * ceil_div(in.columns, kQuantChunk)),
                             in.rows};
  pool_.for_each(in.rows, kInspectionCost * in.rows * in.columns, [&](int row, int /*thread*/) {
    kernels_.quantise_row(in.row(row), in.type, in.columns, integers.from_row(row));
  });

  const int tiles = ceil_div(out.columns, kTile);
  pool_.for_each(ceil_div(in.rows, kIntegerRows) * tiles, elements_of(out, in, linear), [&](int task, int /*thread*/) {
    const int first_row = task / tiles * kIntegerRows;
    kernels_.integer_gemm_tile(out.sub_rows({first_row, std::min(first_row + kIntegerRows, in.rows)}),
                               integers.from_row(first_row), linear, task % tiles * kTile);
  });
}

void GemmDispatcher::run_in_tiles(MatrixView out, MatrixView in, const Linear& linear) {
  const int padded = padded_inputs(linear.weight);
  const int64_t stride = padded + kTile;  // The spare cache line keeps rows out of one another's cache sets.
  const MatrixView wide{room_for(input_, in.rows * stride), DType::Float32, in.rows, in.columns, stride};
  for (int row = 0; row < in.rows; ++row) {
    kernels_.widen(in.row(row), in.type, floats(wide, row), in.columns);
    std::fill(floats(wide, row) + in.columns, floats(wide, row) + padded, 0.0F);
  }
  pool_.for_each(ceil_div(out.columns, kTile), elements_of(out, in, linear),
                 [&](int tile, int /*thread*/) { kernels_.gemm_tile(out, wide, linear, tile * kTile); });
}

void GemmDispatcher::run_in_panels(MatrixView out, MatrixView in, const Linear& linear) {
  DealtRows dealt{.terms = padded_inputs(linear.weight) / kPartials};
  dealt.partial_stride = int64_t{round_up(in.rows, kBlockRows)} * dealt.row_stride() + kTile;
  dealt.data = room_for(input_, kPartials * dealt.partial_stride);
  pool_.for_each(in.rows, int64_t{in.rows} * in.columns, [&](int row, int /*thread*/) {
    kernels_.deal_row(in.row(row), in.type, in.columns, dealt.from_row(row));
  });

  const int panels = ceil_div(out.columns, kPanelOutputs);
  const int task_rows = rows_per_task(in.rows, panels, pool_.threads());
  const int64_t weight_floats = kPartials * PanelScratch::partial_floats(dealt.terms);
  std::vector<PanelScratch> scratch;
  for (Block& block : panels_) {
    float* room = room_for(block, weight_floats + PanelScratch::kSumLevels * PanelScratch::level_floats(task_rows));
    scratch.push_back({room, room + weight_floats});
  }
  pool_.for_each(ceil_div(in.rows, task_rows) * panels, elements_of(out, in, linear), [&](int task, int thread) {
    const int first_row = task / panels * task_rows;
    kernels_.gemm_panel(out.sub_rows({first_row, std::min(first_row + task_rows, in.rows)}), dealt.from_row(first_row),
                        linear, task % panels * kPanelOutputs, scratch[thread]);
  });
}

}  // namespace lockstep::cpu
