#include "engine/runtime/worker.h"

#include "engine/checkpoint/checkpoint.h"
#include "engine/model/description.h"
#include "engine/plan/rank_share.h"

namespace lockstep {

Worker::Worker(const RankSpec& spec, const RankParts& parts, Recorder& recorder, Rendezvous& rendezvous)
    : recorder_(recorder), stages_(static_cast<int>(spec.plan.stages.size())) {
  const JobPlan& plan = spec.plan;
  const ModelConfig config = parse_model_config(describe_model(spec.model_folder, WeightSource::None).config_json);
  const Share share = share_of(config, plan, spec.rank);
  const Capacity capacity = capacity_of(plan);
  const BackendSetup setup{.topology = plan.topology(spec.rank),
                           .device = plan.ranks[spec.rank].device,
                           .limits = work_limits(config, share, capacity),
                           .shares_device = ranks_on_device(plan, spec.rank) > 1,
                           .threads = spec.threads,
                           .address = spec.address,
                           .drill = spec.drill && spec.drill->rank == spec.rank ? spec.drill : std::nullopt};
  backend_ = parts.make_backend(setup, recorder);

  recorder.set_phase(RankPhase::Loading);
  const auto checkpoint = spec.random_weights ? nullptr : std::make_unique<Checkpoint>(spec.model_folder);
  const Weights weights(config, plan.type, share, checkpoint.get(), *backend_,
                        [&](int64_t bytes) { recorder.add(Gauge::LoadedBytes, bytes); });
  decoder_ = std::make_unique<Decoder>(config, share, capacity, weights, *backend_);

  recorder.set_phase(RankPhase::Joining);
  if (plan.ranks.size() > 1) plans_ = parts.connect_plan_channel(setup, rendezvous);
  backend_->join(rendezvous);
}

bool Worker::run(const Batch& batch) {
  recorder_.announce(decoder_->collectives(batch, stages_));
  recorder_.set_phase(RankPhase::Running);
  backend_->run(batch, [&](Operations& ops, Communicator& comm) { decoder_->forward(batch, ops, comm); });
  return recorder_.conclude_step();
}

std::span<const float> Worker::fetch_logits(const Batch& batch, int segment) {
  const MatrixView row = decoder_->logits_of(batch, segment);
  logits_.resize(row.columns);
  backend_->download(logits_.data(), row.data, int64_t{row.columns} * size_of(row.type));
  return logits_;
}

}  // namespace lockstep
