#include "engine/api/site.h"

#include <array>
#include <charconv>

#include <fmt/core.h>

namespace lockstep {
namespace {

struct SiteNames {
  std::string_view name;
  std::string_view description;
};

// In the order of SiteKind.
constexpr std::array<SiteNames, 7> kNames{{
    {"embedding", "embedding"},
    {"stage.{}.input", "input of stage {}"},
    {"layer.{}.attention.heads", "layer {}, attention heads"},
    {"layer.{}.attention.output", "layer {}, attention output"},
    {"layer.{}.mlp.hidden", "layer {}, MLP hidden"},
    {"layer.{}.mlp.output", "layer {}, MLP output"},
    {"logits", "logits"},
}};

}  // namespace

std::string to_string(Site site) {
  return fmt::format(fmt::runtime(kNames.at(static_cast<size_t>(site.kind)).name), site.index);
}

std::string describe(Site site) {
  return fmt::format(fmt::runtime(kNames.at(static_cast<size_t>(site.kind)).description), site.index);
}

std::optional<Site> parse_site(std::string_view name) {
  int index = 0;
  if (const size_t digits = name.find_first_of("0123456789"); digits != std::string_view::npos) {
    std::from_chars(name.data() + digits, name.data() + name.size(), index);
  }
  for (size_t kind = 0; kind < kNames.size(); ++kind) {
    const Site site{static_cast<SiteKind>(kind), index};
    if (to_string(site) == name) return site;
  }
  return std::nullopt;
}

std::string_view to_string(CollectiveKind kind) {
  if (kind == CollectiveKind::AllGather) return "all-gather";
  return kind == CollectiveKind::Send ? "send" : "receive";
}

}  // namespace lockstep
