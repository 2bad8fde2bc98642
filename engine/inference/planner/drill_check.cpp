#include "engine/base/error.h"
#include "engine/inference/planner/planner.h"

namespace lockstep {
namespace {

bool sends_at(const Drill& drill, const Topology& topology) {
  return drill.site == Site{SiteKind::StageInput, topology.stage() + 1} && topology.tp_rank() == 0 &&
         !topology.in_last_stage();
}

bool passes_site(const Drill& drill, const Topology& topology, Range layers) {
  if (drill.site.in_layer()) return layers.contains(drill.site.index);
  if (drill.site.kind == SiteKind::Embedding) return topology.in_first_stage();
  if (drill.site.kind == SiteKind::Logits) return topology.in_last_stage();
  return sends_at(drill, topology) || (drill.site.index == topology.stage() && !topology.in_first_stage());
}

}  // namespace

void check_drill(const Drill& drill, const JobPlan& plan) {
  if (drill.rank >= static_cast<int>(plan.ranks.size())) {
    throw bad_input("The drill names rank {}, but the job's last rank is {}.", drill.rank, plan.ranks.size() - 1);
  }
  const Topology topology = plan.topology(drill.rank);
  const Range layers = plan.stages[topology.stage()].layers;
  const std::string site = to_string(drill.site);
  if (!passes_site(drill, topology, layers)) {
    throw bad_input("The drill can never happen: rank {} is in stage {}, with layers {} to {}, and does not pass {}.",
                    drill.rank, topology.stage(), layers.begin, layers.end - 1, site);
  }
  const bool is_dense = drill.site.kind == SiteKind::DenseHidden || drill.site.kind == SiteKind::DenseOutput;
  if (is_dense && !plan.has_dense_sites)
    throw bad_input("The drill can never happen: this model has no site {}.", site);
  const bool transfer = drill.site.kind == SiteKind::StageInput;
  const bool gathers = topology.peers().size() > 1 && (drill.site.kind != SiteKind::Logits || topology.tp_rank() == 0);
  const bool receives = transfer ? !sends_at(drill, topology) : gathers;
  if (drill.fault == DrillFault::Corrupt && !receives) {
    throw bad_input("The drill can never happen: rank {} receives nothing at {}.", drill.rank, site);
  }
  if (drill.fault == DrillFault::Decay && transfer) {
    throw bad_input("The drill can never happen: no matrix feeds {}.", site);
  }
  const bool alters_slice = drill.fault == DrillFault::NaN || drill.fault == DrillFault::Miscompute;
  if (alters_slice && transfer && receives) {
    throw bad_input("The drill can never happen: rank {} computes nothing at {}.", drill.rank, site);
  }
}

}  // namespace lockstep
