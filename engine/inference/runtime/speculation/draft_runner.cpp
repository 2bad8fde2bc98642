#include "engine/inference/runtime/speculation/draft_runner.h"

#include <algorithm>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/draft_config.h"
#include "engine/inference/planner/draft_shard.h"

namespace lockstep {

DraftRunner::DraftRunner(const RankSpec& spec, const RankParts& parts, const Model& model, const LoadObserver& loaded)
    : model_states_(model.final_states) {
  const DraftSource& source = spec.plan.drafter.value().source;
  ModelConfig config = draft_config(model.layout.config(), source);
  config.max_positions = spec.plan.drafter.value().context;
  const ShardLayout layout = draft_layout(config, model.layout);
  capacity_ = layout.capacity();
  cache_shape_ = layout.cache_shape();
  backend_ = parts.make_backend({.device = spec.plan.ranks.at(spec.rank).device,
                                 .limits = layout.work_limits(),
                                 .threads = spec.threads,
                                 .skips_recording = true},
                                recorder_);

  const std::string& folder = source.is_own_layer() ? spec.model_folder : spec.draft_folder;
  const auto checkpoint = spec.random_weights ? nullptr : std::make_unique<Checkpoint>(folder);
  const Weights weights(layout, checkpoint.get(), *backend_, loaded, /*adapter=*/nullptr, &model.weights);
  decoder_ = std::make_unique<Decoder>(layout, weights, *backend_);
  if (!source.is_own_layer()) return;
  const BufferSpec ring = hidden_state_ring(config, model.layout);
  ring_ = ring.view(backend_->allocate(ring.bytes()));
  input_states_ = decoder_->buffer(DraftInputSpec::hidden_states(config.hidden_size, capacity_));
}

// It is an embedding look-up, with `in` as the table and the rows as tokens. A row outside it gives zeros.
void DraftRunner::copy_rows(MatrixView out, MatrixView in, std::span<const int> rows) {
  const auto count = static_cast<int>(rows.size());
  const Batch batch{.chunks = {{0, {rows.begin(), rows.end()}, std::vector<int32_t>(ceil_div(count, kPageTokens))}}};
  backend_->run(
      batch, [&](Operations& ops, Communicator& /*comm*/) { ops.embed(out.first_rows(count), {in}, {0, in.rows}, 1); });
}

int64_t DraftRunner::keep_states(std::span<const int> rows) {
  const int64_t first = kept_states_;
  while (reads_hidden_states() && !rows.empty()) {
    const auto place = static_cast<int>(kept_states_ % ring_.rows);
    const int count = std::min({static_cast<int>(rows.size()), ring_.rows - place, capacity_.step_tokens});
    copy_rows(ring_.sub_rows({place, place + count}), model_states_, rows.first(count));
    rows = rows.subspan(count);
    kept_states_ += count;
  }
  return first;
}

void DraftRunner::use_kept_states(std::span<const int64_t> numbers) {
  if (!reads_hidden_states()) return;
  std::vector<int> rows;
  for (const int64_t number : numbers) rows.push_back(has_state(number) ? static_cast<int>(number % ring_.rows) : -1);
  copy_rows(input_states_, ring_, rows);
}

void DraftRunner::use_own_states(std::span<const int> rows) {
  if (reads_hidden_states()) copy_rows(input_states_, decoder_->final_states(), rows);
}

void DraftRunner::fill_cache(const Batch& batch) {
  recorder_.announce(decoder_->collectives(batch, 1, FinalStates::All));
  backend_->run(batch, [&](Operations& ops, Communicator& comm) { decoder_->fill_cache(batch, ops, comm); });
}

std::vector<LogitSummary> DraftRunner::run(const Batch& batch) {
  recorder_.announce(decoder_->collectives(batch, 1, FinalStates::All));
  backend_->run(batch,
                [&](Operations& ops, Communicator& comm) { decoder_->forward(batch, ops, comm, FinalStates::All); });
  logits_ = decoder_->logits(batch);
  return backend_->logit_summaries();
}

std::vector<ChosenToken> DraftRunner::choose_tokens(std::span<const TokenChoice> choices, int vocabulary) {
  return backend_->choose_tokens(logits_.sub_columns({0, std::min(vocabulary, logits_.columns)}), choices);
}

}  // namespace lockstep
