#include "engine/api/stored_modules.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace lockstep {
namespace {

std::string_view name_with_float_scales(Code code, bool has_offsets) {
  if (code == Code::Int4) return "int4";
  if (code == Code::Int5) return "int5";
  if (code == Code::Int8) return "int8";
  if (has_offsets) return {};
  if (code == Code::Nonlinear4) return "IQ4_NL";
  return code == Code::E4M3 ? "fp8" : "";
}

}  // namespace

std::string_view common_name(QuantFormat format) {
  if (format.scale == GroupScale::Float) {
    const bool has_usual_group = format.group == 32 || format.group == 64 || format.group == 128;
    return has_usual_group ? name_with_float_scales(format.code, format.has_offsets) : "";
  }
  struct Named {
    QuantFormat format;
    std::string_view name;
  };
  constexpr Named kNamed[] = {{{Code::Int8}, "int8"},
                              {{Code::E4M3}, "fp8"},
                              {{Code::Int4, GroupScale::TwoLevel, 32, true}, "Q4_K"},
                              {{Code::Int5, GroupScale::TwoLevel, 32, true}, "Q5_K"},
                              {{Code::Int6, GroupScale::TwoLevel, 16}, "Q6_K"},
                              {{Code::Nonlinear4, GroupScale::TwoLevel, 32}, "IQ4_XS"},
                              {{Code::E2M1, GroupScale::E4M3, 16}, "NVFP4"},
                              {{Code::E2M1, GroupScale::E8M0, 32}, "MXFP4"}};
  format.has_row_scales = false;
  const Named* named = std::ranges::find(kNamed, format, &Named::format);
  return named != std::end(kNamed) ? named->name : "";
}

std::string common_names(std::span<const QuantisedModule> modules) {
  struct Use {
    std::string_view name;
    int64_t matrices = 0;
  };
  std::vector<Use> uses;
  for (const QuantisedModule& module : modules) {
    const std::string_view name = common_name(module.format);
    const auto known = std::ranges::find(uses, name, &Use::name);
    Use& use = known != uses.end() ? *known : uses.emplace_back(name);
    if (module.layers.empty()) ++use.matrices;
    for (const Range layers : module.layers) use.matrices += layers.size();
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return std::pair(-use.matrices, use.name); });
  std::string names;
  for (const Use& use : uses) names.append(names.empty() ? "" : "+").append(use.name);
  return names;
}

}  // namespace lockstep
