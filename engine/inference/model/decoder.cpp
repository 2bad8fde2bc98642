#include "engine/inference/model/decoder.h"

#include <cmath>

#include "engine/inference/model/rope.h"

namespace lockstep {
namespace {

constexpr int kSitesPerLayer = 4;

Workspace allocate_workspace(const ModelConfig& config, const Shard& shard, const Capacity& capacity,
                             Backend& backend) {
  Workspace work(config, shard, capacity, backend.allocate(Workspace(config, shard, capacity, nullptr).bytes));
  if (config.rope) {
    const std::vector<float> table = rope_table(*config.rope, work.rope.rows, work.rope.stride);
    backend.upload(work.rope.data, table.data(), work.rope.rows * work.rope.stride_bytes());
  }
  return work;
}

}  // namespace

struct Decoder::Step {
  Operations& ops;
  Communicator& comm;
  int rows;
  MatrixView hidden;
  MatrixView normed;
};

Decoder::Decoder(ModelConfig config, Shard shard, const Capacity& capacity, const Weights& weights, Backend& backend)
    : config_(std::move(config)),
      shard_(std::move(shard)),
      work_(allocate_workspace(config_, shard_, capacity, backend)),
      token_embedding_(weights[{Module::TokenEmbedding}]),
      position_embedding_(weights[{Module::PositionEmbedding}]),
      final_norm_(make_norm(weights, Module::FinalNorm, 0)),
      project_in_(weights.linear(Module::ProjectIn)),
      project_out_(weights.linear(Module::ProjectOut)),
      head_(weights.linear(head_module(config_, shard_))),
      stream_(weights.stream()) {
  head_.bias = weights[{Module::Head, 0, true}];  // Its own, even if it is tied.
  for (const ShardRanges& tp_rank : shard_.ranges) vocabularies_.push_back(tp_rank.vocabulary);

  const int64_t cache_bytes = layer_cache_bytes(config_, shard_, capacity);
  auto* cache = static_cast<std::byte*>(backend.allocate(cache_bytes * shard_.layers.size()));
  for (int index = shard_.layers.begin; index < shard_.layers.end; ++index, cache += cache_bytes) {
    const Layer& layer = layers_.emplace_back(make_layer(index, weights, cache));
    for (const Linear* linear : {&layer.qkv, &layer.attention_output, &layer.up, &layer.down}) {
      backend.prepare(*linear, capacity.step_tokens);
    }
  }
  if (project_in_.weight) backend.prepare(project_in_, capacity.step_tokens);
  if (project_out_.weight) backend.prepare(project_out_, capacity.sequences);
  if (shard_.ends_model(config_)) backend.prepare(head_, capacity.sequences);
}

Norm Decoder::make_norm(const Weights& weights, Module module, int layer) const {
  return {config_.norm, config_.norm_epsilon, weights[{module, layer}], weights[{module, layer, true}]};
}

Decoder::Layer Decoder::make_layer(int index, const Weights& weights, void* cache) const {
  double scale = config_.scale_scores ? 1 / std::sqrt(static_cast<double>(config_.head_size)) : 1;
  if (config_.scale_scores_by_layer) scale /= index + 1;
  Linear up = weights.linear(Module::Up, index);
  up.activation = config_.activation;
  return {.index = index,
          .attention_norm = make_norm(weights, Module::AttentionNorm, index),
          .qkv = weights.linear(Module::Query, index),
          .attention = {.query_heads = shard_.own().query_heads,
                        .kv_heads = shard_.own().kv_heads,
                        .group_size = config_.group_size(),
                        .head_size = config_.head_size,
                        .scale = static_cast<float>(scale),
                        .rope = work_.rope,
                        .cache = cache,
                        .interleaved = config_.rope && config_.rope->interleaved,
                        .window = config_.windows.empty() ? 0 : config_.windows[index],
                        .query_norm = make_norm(weights, Module::QueryNorm, index),
                        .key_norm = make_norm(weights, Module::KeyNorm, index)},
          .attention_output = weights.linear(Module::AttentionOutput, index),
          .mlp_norm = make_norm(weights, Module::MlpNorm, index),
          .up = up,
          .down = weights.linear(Module::Down, index)};
}

std::vector<Record> Decoder::collectives(const Batch& batch, int stages) const {
  // Each stage has one site before its layers, and the last stage one more after them.
  const int64_t sites_per_step = kSitesPerLayer * config_.layers + stages + 1;
  int64_t number = batch.step * sites_per_step + int64_t{kSitesPerLayer} * shard_.layers.begin + shard_.stage;
  std::vector<Record> records;
  records.reserve(kSitesPerLayer * layers_.size() + 2);
  const auto add = [&](Site site, int64_t bytes, CollectiveKind kind = CollectiveKind::AllGather) {
    records.push_back({number++, batch.step, bytes, site, kind});
  };

  const int rows = batch.rows();
  const int64_t transfer_bytes = rows * transfer_row_bytes(config_.hidden_size);
  const int64_t heads_bytes = work_.heads.layout.slot_bytes(rows);
  const int64_t mlp_bytes = work_.mlp.layout.slot_bytes(rows);
  const int64_t update_bytes = work_.update.layout.slot_bytes(rows);
  if (shard_.starts_model()) {
    add({SiteKind::Embedding}, work_.embedding.layout.slot_bytes(rows));
  } else {
    add({SiteKind::StageInput, shard_.stage}, transfer_bytes, CollectiveKind::Receive);
  }
  for (const Layer& layer : layers_) {
    add({SiteKind::AttentionHeads, layer.index}, heads_bytes);
    add({SiteKind::AttentionOutput, layer.index}, update_bytes);
    add({SiteKind::MlpHidden, layer.index}, mlp_bytes);
    add({SiteKind::MlpOutput, layer.index}, update_bytes);
  }
  if (shard_.ends_model(config_)) add({SiteKind::Logits}, work_.logits.layout.slot_bytes(batch.logit_rows()));
  if (sends_to_next_stage()) add({SiteKind::StageInput, shard_.stage + 1}, transfer_bytes, CollectiveKind::Send);
  return records;
}

void Decoder::forward(const Batch& batch, Operations& ops, Communicator& comm) const {
  const int rows = batch.rows();
  Step step{ops, comm, rows, work_.hidden.first_rows(rows), work_.normed.first_rows(rows)};
  const Norm* last_norm = final_norm_.weight ? &final_norm_ : nullptr;

  stream_.begin_step(ops);
  enter(step);
  for (size_t i = 0; i < layers_.size(); ++i) {
    stream_.before_layer(ops, layers_[i].index);
    attention(step, layers_[i]);
    feed_forward(step, layers_[i], i + 1 < layers_.size() ? &layers_[i + 1].attention_norm : last_norm);
    stream_.after_layer(ops, layers_[i].index);
  }
  if (shard_.ends_model(config_)) make_logits(step, batch);
  if (sends_to_next_stage()) comm.send(step.hidden, {SiteKind::StageInput, shard_.stage + 1}, work_.transfer);
}

void Decoder::enter(Step& step) const {
  auto& [ops, comm, rows, hidden, normed] = step;
  if (shard_.starts_model()) {
    const Gather candidates = work_.embedding.for_rows(rows);
    const MatrixView looked_up = project_in_.weight ? work_.narrow.first_rows(rows) : candidates.own_slot();
    ops.embed(looked_up, token_embedding_, shard_.own().vocabulary);
    if (project_in_.weight) ops.linear(candidates.own_slot(), looked_up, project_in_);
    comm.gather_and_select(candidates, {SiteKind::Embedding}, vocabularies_, hidden);
    if (position_embedding_) ops.add_positions(hidden, position_embedding_);
  } else {
    comm.receive(hidden, {SiteKind::StageInput, shard_.stage}, work_.transfer);
  }
  if (config_.norm_placement == NormPlacement::Post) {
    ops.copy(normed, hidden);
  } else {
    ops.normalize(normed, hidden, layers_.front().attention_norm);
  }
}

// Adds the gathered update to the residual stream, and leaves in `normed` what the next operation reads.
void Decoder::add_update(Step& step, Site site, const Norm& own_norm, const Norm* next_norm) const {
  auto& [ops, comm, rows, hidden, normed] = step;
  const bool norms_after = config_.norm_placement == NormPlacement::Post;
  comm.gather_and_add(work_.update.for_rows(rows), site, hidden, norms_after ? &own_norm : next_norm, normed);
  if (norms_after) ops.normalize(hidden, hidden, own_norm);
}

// Each operation fills this rank's slot, and a gather completes the tensor on every rank.
void Decoder::attention(Step& step, const Layer& layer) const {
  auto& [ops, comm, rows, hidden, normed] = step;
  const MatrixView qkv = work_.qkv.first_rows(rows);
  const Gather heads = work_.heads.for_rows(rows);
  const Gather update = work_.update.for_rows(rows);

  ops.linear(qkv, normed, layer.qkv);
  ops.attention(heads.own_slot(), qkv, layer.attention);
  const MatrixView all_heads =
      comm.gather(heads, {SiteKind::AttentionHeads, layer.index}, work_.heads.whole.first_rows(rows));

  ops.linear(update.own_slot(), all_heads, layer.attention_output);
  add_update(step, {SiteKind::AttentionOutput, layer.index}, layer.attention_norm,
             config_.norm_placement == NormPlacement::Parallel ? nullptr : &layer.mlp_norm);
}

void Decoder::feed_forward(Step& step, const Layer& layer, const Norm* next_norm) const {
  auto& [ops, comm, rows, hidden, normed] = step;
  const Gather wide = work_.mlp.for_rows(rows);
  const Gather update = work_.update.for_rows(rows);

  ops.linear(wide.own_slot(), normed, layer.up);
  const MatrixView all_wide = comm.gather(wide, {SiteKind::MlpHidden, layer.index}, work_.mlp.whole.first_rows(rows));

  ops.linear(update.own_slot(), all_wide, layer.down);
  add_update(step, {SiteKind::MlpOutput, layer.index}, layer.mlp_norm, next_norm);
}

void Decoder::make_logits(Step& step, const Batch& batch) const {
  const int rows = batch.logit_rows();
  if (!final_norm_.weight) step.ops.copy(step.normed, step.hidden);
  MatrixView last_rows = step.normed;
  if (rows < step.rows) {
    last_rows = work_.last_rows.first_rows(rows);
    step.ops.select_last_rows(last_rows, step.normed);
  }
  if (project_out_.weight) {
    step.ops.linear(work_.narrow.first_rows(rows), last_rows, project_out_);
    last_rows = work_.narrow.first_rows(rows);
  }
  const Gather logits = work_.logits.for_rows(rows);
  step.ops.linear(logits.own_slot(), last_rows, head_);
  const MatrixView all_logits = step.comm.gather(logits, {SiteKind::Logits}, work_.logits.whole.first_rows(rows));
  if (shard_.tp_rank == 0) step.ops.reduce_logits(all_logits);
}

MatrixView Decoder::logits(const Batch& batch) const {
  const SplitBuffer& logits = work_.logits;
  const MatrixView all = logits.whole ? logits.whole : logits.for_rows(batch.logit_rows()).own_slot();
  return all.first_rows(static_cast<int>(batch.chunks.size()));
}

}  // namespace lockstep
