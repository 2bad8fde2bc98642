#include "engine/inference/model/blocks/block_layout.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/backend/footprint.h"
#include "engine/inference/model/weights/quantize.h"

namespace lockstep {
namespace {

/// The one place that chooses how a matrix is held.
QuantFormat format_for(const BlockContext& context, const TensorPiece& piece) {
  return piece.module.format || piece.module.keeps_type ? piece.module.format : format_of(context.quantisation);
}

/// For a tensor that every step reads.
void add_tensor(BlockLayout& layout, TensorSpec tensor) {
  layout.decode_bytes += layout.tensors.emplace_back(std::move(tensor)).bytes();
}

/// Adds a module's weight, and its bias if it has one.
void add_module(BlockLayout& layout, TensorSpec weight) {
  add_tensor(layout, weight);
  if (!weight.pieces.front().module.has_bias) return;
  add_tensor(
      layout,
      {{weight.role, TensorKind::Bias, weight.run}, DType::Float32, {}, 0, std::move(weight.pieces), weight.factor});
}

void note_gemm(WorkLimits& work, const TensorSpec& weight, int rows) {
  const int64_t band_rows = std::min(rows, footprint::kGemmBandRows);
  work.gemm_elements = std::max(work.gemm_elements, band_rows * round_up(weight.outputs(), kTile));
  work.gemm_inputs = std::max(work.gemm_inputs, weight.inputs);
  work.quantised_weights |= static_cast<bool>(weight.format);
}

/// Adds the adapters of the weight's pieces as one A, whole on every rank, and one B for the rank's outputs. Returns
/// the scratch bytes that they need, which are 0 if there are none.
int64_t add_adapter(BlockLayout& layout, const TensorSpec& weight, int rows) {
  const auto has_adapter = [](const TensorPiece& piece) { return piece.module.adapter_rank > 0; };
  if (std::ranges::none_of(weight.pieces, has_adapter)) return 0;
  TensorSpec a{{weight.role, TensorKind::AdapterA, weight.run}, weight.type, {}, weight.inputs};
  TensorSpec b{{weight.role, TensorKind::AdapterB, weight.run}, weight.type, {}, 0, weight.pieces, weight.factor};
  for (TensorPiece& piece : b.pieces) {
    piece.module.transposed = false;
    if (!has_adapter(piece)) continue;
    // Modules that are stored fused share an A.
    const int rank = piece.module.adapter_rank;
    if (a.pieces.empty() || a.pieces.back().module.name != piece.module.name) {
      a.pieces.push_back({{piece.module.name}, rank, {0, rank}});
    }
    piece.adapter_inputs = Range{-rank, 0}.shifted(count_outputs(a.pieces));
  }
  b.inputs = a.outputs();
  for (const TensorSpec& matrix : {a, b}) {
    note_gemm(layout.work, matrix, rows);
    add_tensor(layout, matrix);
  }
  return BufferSpec{.type = weight.type, .rows = rows, .columns = a.outputs()}.bytes() +
         BufferSpec{.rows = rows, .columns = b.outputs()}.bytes();
}

/// `weight` has the pieces of the run. `first_column` is where its outputs start among those of `linear`.
LinearRun add_run(BlockLayout& layout, const BlockContext& context, const LinearSpec& linear, const TensorSpec& weight,
                  int first_column, int rows) {
  // Only layers with float32 outputs make several runs.
  constexpr int kAlignedColumns = 16 / sizeof(float);
  LinearRun run{Range{0, weight.outputs()}.shifted(first_column), first_column % kAlignedColumns == 0};
  int64_t scratch_bytes = 0;
  const auto add_projection = [&](const TensorSpec& matrix) {
    const int64_t adapter_bytes = add_adapter(layout, matrix, rows);
    run.is_one_gemm &= adapter_bytes == 0 && matrix.format == weight.format;
    scratch_bytes += adapter_bytes + BufferSpec{.rows = rows, .columns = matrix.outputs()}.bytes();
    note_gemm(layout.work, matrix, linear.gate ? 2 * rows : rows);
    add_module(layout, matrix);
  };
  if (linear.gate) {
    add_projection({{kGateRole}, weight.type, format_for(context, *linear.gate), linear.inputs, {*linear.gate}});
  }
  add_projection(weight);
  if (!run.is_one_gemm) layout.linear_scratch_bytes = std::max(layout.linear_scratch_bytes, scratch_bytes);
  return run;
}

}  // namespace

TensorSpec& BlockLayout::add_linear(const BlockContext& context, const LinearSpec& linear) {
  LinearLayout layer{linear.role, linear.rows.value_or(context.capacity.step_tokens), linear.gate.has_value()};
  for (auto first = linear.pieces.begin(); first != linear.pieces.end();) {
    const QuantFormat format = format_for(context, *first);
    const auto is_alike = [&](const TensorPiece& piece) { return format_for(context, piece) == format; };
    const auto end = std::find_if_not(first, linear.pieces.end(), is_alike);
    const TensorSpec weight{{linear.role, TensorKind::Weight, static_cast<int>(layer.runs.size())},
                            context.capacity.type,
                            format,
                            linear.inputs,
                            {std::exchange(first, end), end},
                            linear.factor};
    const int first_column = layer.runs.empty() ? 0 : layer.runs.back().columns.end;
    layer.runs.push_back(add_run(*this, context, linear, weight, first_column, layer.rows));
  }
  linears.push_back(std::move(layer));
  return tensors.end()[tensors.back().is_vector() ? -2 : -1];
}

void BlockLayout::add_table(const BlockContext& context, std::string_view role, int columns, const TensorPiece& rows) {
  tensors.push_back({{role}, context.capacity.type, format_for(context, rows), columns, {rows}});
}

void BlockLayout::add_norm(std::string_view role, const NormSpec& norm, int size, float factor) {
  add_module(*this, {{role}, DType::Float32, {}, 0, {{norm.module, size, {0, size}}}, factor});
}

void BlockLayout::add_vector(std::string_view role, std::vector<TensorPiece> pieces) {
  add_module(*this, {{role}, DType::Float32, {}, 0, std::move(pieces)});
}

int64_t BlockLayout::add_stack(const BlockContext& context, const TensorKey& key, int inputs,
                               std::vector<TensorPiece> pieces, float factor) {
  const TensorPiece first = pieces.front();
  int experts = 0;
  for (const TensorPiece& piece : pieces) experts += piece.module.experts;
  const int64_t of_others = std::exchange(decode_bytes, 0);
  add_module(*this, {key, context.capacity.type, format_for(context, first), inputs, std::move(pieces), factor});
  work.gemm_inputs = std::max(work.gemm_inputs, inputs);
  work.expert_columns = std::max(work.expert_columns, round_up(inputs, kTile) + round_up(first.outputs.size(), kTile));
  return std::exchange(decode_bytes, of_others) / experts;
}

void BlockLayout::add_output(const BlockContext& context, const StoredModule& module, int inputs, SiteKind site) {
  const int hidden = context.hidden_size;
  add_linear(context, {.role = kOutputRole,
                       .inputs = inputs,
                       .pieces = {{module, hidden, context.shard.own(hidden, kTile)}},
                       .factor = context.update_scale});
  add_update(context, site, kOutputRole);
}

void BlockLayout::add_update(const BlockContext& context, SiteKind site, std::string_view source) {
  const int hidden = context.hidden_size;
  collectives.push_back({.site = site,
                         .buffer = {"update", context.capacity.type, context.capacity.step_tokens, hidden},
                         .slices = context.shard.slices(hidden, kTile),
                         .is_kept = false,
                         .source = source});
}

void check_size(std::string_view what, int size, int limit) {
  if (size <= limit) return;
  throw bad_input("config.json gives {} as {}. The limit is {}.", what, format_count(size), format_count(limit));
}

}  // namespace lockstep
