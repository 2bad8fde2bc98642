#include "engine/inference/runtime/worker.h"

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/weights/adapter.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/runtime/fingerprint.h"
#include "engine/inference/runtime/tracer.h"

namespace lockstep {
namespace {

std::vector<int> compare_fingerprints(const Topology& topology, uint64_t fingerprint, Rendezvous& rendezvous) {
  const auto key = [](int rank) { return fmt::format("fingerprint/{}", rank); };
  const std::string own = std::to_string(fingerprint);
  std::vector<int> unlike;
  if (topology.rank != topology.leader()) {
    rendezvous.publish(key(topology.rank), own);
    return unlike;
  }
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    if (rank != topology.rank && rendezvous.await(key(rank)) != own) unlike.push_back(rank);
  }
  return unlike;
}

}  // namespace

Worker::Worker(const RankSpec& spec, const RankParts& parts, Recorder& recorder, Rendezvous& rendezvous)
    : recorder_(recorder), rank_(spec.rank), stages_(static_cast<int>(spec.plan.stages.size())) {
  const JobPlan& plan = spec.plan;
  const ModelConfig config =
      config_of({.config_json = describe_model(spec.model_folder, WeightSource::None).config_json,
                 .untied_head = plan.untied_head,
                 .quantised_modules = plan.quantised_modules,
                 .adapted_modules = plan.adapted_modules});
  const ShardLayout layout = layout_of(config, plan, spec.rank);
  cache_shape_ = layout.cache_shape();
  const BackendSetup setup{.topology = plan.topology(spec.rank),
                           .device = plan.ranks[spec.rank].device,
                           .limits = layout.work_limits(),
                           .shares_device = ranks_on_device(plan, spec.rank) > 1,
                           .threads = spec.threads,
                           .address = spec.address,
                           .drill = spec.drill && spec.drill->rank == spec.rank ? spec.drill : std::nullopt,
                           .skips_recording = plan.engine.skips_recording};
  backend_ = parts.make_backend(setup, recorder);

  recorder.set_phase(RankPhase::Loading);
  const auto checkpoint = spec.random_weights ? nullptr : std::make_unique<Checkpoint>(spec.model_folder);
  const auto adapter = plan.adapted_modules.empty() ? nullptr : std::make_unique<Adapter>(spec.adapter_folder, config);
  const Weights weights(
      layout, checkpoint.get(), *backend_, [&](int64_t bytes) { recorder.add(Gauge::LoadedBytes, bytes); },
      adapter.get());
  decoder_ = std::make_unique<Decoder>(layout, weights, *backend_);

  recorder.set_phase(RankPhase::Joining);
  if (plan.ranks.size() > 1) plans_ = parts.connect_plan_channel(setup, rendezvous);
  backend_->join(rendezvous);
  if (plans_)
    unlike_ranks_ = compare_fingerprints(setup.topology, numeric_fingerprint(*backend_, setup.limits), rendezvous);
}

bool Worker::run(const Batch& batch, TraceLevel trace) {
  recorder_.announce(decoder_->collectives(batch, stages_));
  recorder_.set_phase(RankPhase::Running);
  backend_->run(batch, [&](Operations& ops, Communicator& comm) {
    if (trace == TraceLevel::None) {
      decoder_->forward(batch, ops, comm);
      return;
    }
    Tracer tracer(comm, *backend_, batch, trace);
    decoder_->forward(batch, ops, tracer);
    trace_ = {rank_, batch.step, tracer.take_parts()};
  });
  return recorder_.conclude_step();
}

}  // namespace lockstep
