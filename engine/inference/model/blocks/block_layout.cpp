#include "engine/inference/model/blocks/block_layout.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

/// The one place that chooses how a matrix is held.
WeightFormat format_for(const BlockContext& context, float factor) {
  if (context.quantisation == Quantisation::Int8) return {DType::Int8, Scales::PerRow};
  return {context.capacity.type, factor != 1 ? Scales::PerRow : Scales::None};
}

/// Adds a module's weight, and its bias if it has one. A step reads both.
void add_module(BlockLayout& layout, TensorSpec weight) {
  layout.decode_bytes += layout.tensors.emplace_back(weight).bytes();
  if (!weight.pieces.front().module.has_bias) return;
  TensorSpec bias{.role = weight.role, .is_bias = true, .pieces = std::move(weight.pieces), .factor = weight.factor};
  layout.decode_bytes += layout.tensors.emplace_back(std::move(bias)).bytes();
}

}  // namespace

TensorSpec& BlockLayout::add_linear(const BlockContext& context, const LinearSpec& linear) {
  const int rows = linear.rows.value_or(context.capacity.step_tokens);
  if (linear.gate) add_module(*this, {kGateRole, false, format_for(context, 1), linear.inputs, {*linear.gate}});
  const size_t place = tensors.size();
  add_module(*this, {.role = linear.role,
                     .format = format_for(context, linear.factor),
                     .inputs = linear.inputs,
                     .pieces = linear.pieces,
                     .factor = linear.factor,
                     .gemm_rows = rows,
                     .is_gated = linear.gate.has_value()});

  TensorSpec& weight = tensors[place];
  const int64_t sums = int64_t{rows} * round_up(weight.outputs(), kTile) * (linear.gate ? 2 : 1);
  work.gemm_elements = std::max(work.gemm_elements, sums);
  work.gemm_inputs = std::max(work.gemm_inputs, linear.inputs);
  work.quantised_weights |= weight.format.is_quantised();
  return weight;
}

void BlockLayout::add_table(const BlockContext& context, std::string_view role, int columns, const TensorPiece& rows) {
  tensors.push_back({.role = role, .format = {context.capacity.type}, .inputs = columns, .pieces = {rows}});
}

void BlockLayout::add_norm(std::string_view role, const NormSpec& norm, int size, float factor) {
  add_module(*this, {.role = role, .pieces = {{norm.module, size, {0, size}}}, .factor = factor});
}

void BlockLayout::add_output(const BlockContext& context, const StoredModule& module, int inputs, SiteKind site) {
  const int hidden = context.hidden_size;
  add_linear(context, {.role = kOutputRole,
                       .inputs = inputs,
                       .pieces = {{module, hidden, context.shard.own(hidden, kTile)}},
                       .factor = context.update_scale});
  collectives.push_back({.site = site,
                         .buffer = {"update", context.capacity.type, context.capacity.step_tokens, hidden},
                         .slices = context.shard.slices(hidden, kTile),
                         .is_kept = false});
}

void check_size(std::string_view what, int size, int limit) {
  if (size <= limit) return;
  throw bad_input("config.json gives {} as {}. The limit is {}.", what, format_count(size), format_count(limit));
}

}  // namespace lockstep
