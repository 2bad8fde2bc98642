#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/inference/text/tokenizer/pattern.h"

namespace lockstep {

class ConfigReader;

/// PEFT's adapter_config.json, for plain LoRA.
class AdapterConfig {
 public:
  /// Any other method, and any option that changes its arithmetic, is refused by name, as bad input.
  explicit AdapterConfig(std::string_view json);

  /// `module` is its whole name in the base model, such as "model.layers.0.mlp.up_proj".
  double rank_of(std::string_view module) const { return ranks_.of(module); }
  double scale_of(std::string_view module) const;

 private:
  /// A number for each module: that of the first pattern that matches the end of its name, or else the usual one.
  struct ByModule {
    double usual = 0;
    std::vector<std::pair<tokens::Pattern, double>> patterns;

    void read_patterns(const ConfigReader& reader, std::string_view json, const char* key);
    double of(std::string_view module) const;
  };

  ByModule ranks_;
  ByModule alphas_;
  bool is_rank_stabilised_ = false;
};

}  // namespace lockstep
