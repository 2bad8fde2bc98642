#include "engine/inference/runtime/worker.h"

#include <algorithm>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/weights/adapter.h"
#include "engine/inference/planner/rank_shard.h"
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

/// In the first weight of the matrix that feeds the site. Null if the rank's slice is empty.
std::byte* find_weak_byte(std::span<const WeightRegion> regions, Site site, DType type) {
  auto region = std::ranges::find(regions, site, &WeightRegion::feeds);
  // A tied head is the embedding.
  if (region == regions.end() && site.kind == SiteKind::Logits)
    region = std::ranges::find(regions, Site{}, &WeightRegion::feeds);
  return region != regions.end() ? &region->memory[size_of(type) - 2] : nullptr;
}

}  // namespace

Worker::Worker(const RankSpec& spec, const RankParts& parts, Recorder& recorder, Rendezvous& rendezvous)
    : recorder_(recorder),
      rank_(spec.rank),
      stages_(static_cast<int>(spec.plan.stages.size())),
      has_draft_layer_(spec.plan.engine.draft == DraftKind::Mtp),
      checks_device_(!spec.plan.engine.skips_checks) {
  const JobPlan& plan = spec.plan;
  const ModelConfig config =
      config_of({.config_json = describe_model(spec.model_folder, WeightSource::None).config_json,
                 .untied_head = plan.untied_head,
                 .quantised_modules = plan.quantised_modules,
                 .adapted_modules = plan.adapted_modules});
  const ShardLayout layout = layout_of(config, plan, spec.rank);
  cache_shape_ = layout.cache_shape();
  WorkLimits limits = layout.work_limits();
  limits.include(KnownAnswer::needs());
  const BackendSetup setup = backend_setup(spec, limits);
  backend_ = parts.make_backend(setup, recorder);

  recorder.set_phase(RankPhase::Loading);
  const auto checkpoint = spec.random_weights ? nullptr : std::make_unique<Checkpoint>(spec.model_folder);
  const auto adapter = plan.adapted_modules.empty() ? nullptr : std::make_unique<Adapter>(spec.adapter_folder, config);
  const LoadObserver loaded = [&](int64_t bytes) { recorder.add(Gauge::LoadedBytes, bytes); };
  const Weights weights(layout, checkpoint.get(), *backend_, loaded, adapter.get());
  decoder_ = std::make_unique<Decoder>(layout, weights, *backend_);
  if (plan.drafter && rank_ == plan.leader()) {
    draft_runner_ = std::make_unique<DraftRunner>(
        spec, parts, DraftRunner::Model{layout, weights, decoder_->final_states()}, loaded);
  }
  scrubber_ = std::make_unique<Scrubber>(*backend_, setup.limits, weights.regions());
  if (setup.drill && setup.drill->fault == DrillFault::Decay) {
    std::byte* place = find_weak_byte(weights.regions(), setup.drill->site, plan.type);
    if (place != nullptr) weak_byte_ = {setup.drill->step, place};
    plant_decay();
  }

  recorder.set_phase(RankPhase::Joining);
  if (plan.ranks.size() == 1) return;
  links_ = std::make_unique<RankLinks>(setup, spec.access, rendezvous, *backend_);
  backend_->join(rendezvous, *links_);
  unlike_ranks_ = compare_fingerprints(setup.topology, scrubber_->fingerprint(), rendezvous);
}

// It is a high bit of the fraction, so the weight stays finite, and its change survives rounding.
void Worker::plant_decay() {
  if (!weak_byte_ || weak_byte_->step != steps_) return;
  std::byte value{};
  backend_->download(&value, weak_byte_->place, 1);
  value ^= std::byte{0x40};
  backend_->upload(weak_byte_->place, &value, 1);
}

bool Worker::check_device() {
  if (!has_passed(next_check())) return true;
  const std::chrono::nanoseconds start = Scrubber::Clock::now().time_since_epoch();
  const RaisedGauge checking(recorder_, Gauge::CheckingSince, start.count());
  const std::optional<Decay> decay = scrubber_->take_turn(steps_);
  if (decay) recorder_.note_decay(*decay);
  return !decay;
}

bool Worker::run(const Batch& batch, TraceLevel trace, const std::function<void()>& host_work) {
  // An audit compares splits, of which only some may have a draft layer.
  const FinalStates states = has_draft_layer_ && trace == TraceLevel::None ? FinalStates::All : FinalStates::OfLogits;
  recorder_.announce(decoder_->collectives(batch, stages_, states));
  recorder_.set_phase(RankPhase::Running);
  const auto forward = [&](Operations& ops, Communicator& comm) {
    if (trace == TraceLevel::None) {
      decoder_->forward(batch, ops, comm, states);
      return;
    }
    Tracer tracer(comm, *backend_, batch, trace);
    decoder_->forward(batch, ops, tracer, states);
    trace_ = {rank_, batch.step, tracer.take_parts()};
  };
  backend_->run_beside(batch, forward, host_work);
  ++steps_;
  plant_decay();
  return recorder_.conclude_step();
}

}  // namespace lockstep
