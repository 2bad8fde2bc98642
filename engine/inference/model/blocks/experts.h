#pragma once

#include <optional>
#include <vector>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {

/// The matrices of gated MLPs, each standing for StoredModule::experts of them.
struct ExpertModules {
  StoredModule gate;
  StoredModule up;
  StoredModule down;

  ExpertModules counted(int experts) const;
  bool operator==(const ExpertModules&) const = default;
};

/// A mixture of experts: a router sends each token through some of many gated MLPs, and weighs their results.
struct ExpertsSpec {
  int chosen = 0;  ///< By each token.
  int width = 0;
  Activation activation = Activation::Silu;
  ExpertModules routed;

  StoredModule router;
  RoutingRule rule = RoutingRule::SoftmaxOfChosen;
  float scale = 1;  ///< See Routing, also for these two.
  std::optional<StoredModule> choice_bias;
  std::optional<StoredModule> expert_scales;

  std::optional<ExpertModules> shared;      ///< One of the same width that every token passes,
  std::optional<StoredModule> shared_gate;  ///< and a matrix of one row whose sigmoid weighs it.

  int count() const { return routed.up.experts; }
  bool operator==(const ExpertsSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const ExpertsSpec& spec);

std::vector<StoredModule*> matrices_of(ExpertsSpec& spec);

void lay_out(const ExpertsSpec& spec, const BlockContext& context, BlockLayout& layout);

/// Experts as a part of any block. Every rank routes all tokens, and holds its output rows of every expert. So the
/// gathers have the same size whatever is chosen, and each sum stays on one rank.
class Experts {
 public:
  static void declare(const ExpertsSpec& spec, const BlockContext& context, BlockLayout& layout);

  Experts(const ExpertsSpec& spec, const BlockMemory& memory);

  /// Both read Step::input. forward() adds its update as Step::residual says.
  void route(const Step& step) const;
  void forward(const Step& step) const;

 private:
  LinearLayer router_;
  MatrixView logits_;
  Routing routing_;
  std::vector<ExpertLinear> up_;  ///< A shared expert of another format is a stack of its own.
  std::vector<ExpertLinear> down_;
  MatrixView results_;
  Collective wide_;
  Collective update_;
};

}  // namespace lockstep
