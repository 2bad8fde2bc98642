#include "engine/api/site.h"

#include <array>
#include <charconv>

#include <fmt/core.h>

namespace lockstep {
namespace {

struct SiteTraits {
  std::string_view name;
  std::string_view description;
  double layer_progress = 0;
  bool reads_cache = false;
};

// In the order of SiteKind.
constexpr auto kSites = std::to_array<SiteTraits>({
    {"embedding", "embedding"},
    {"stage.{}.input", "input of stage {}"},
    {"layer.{}.attention.heads", "layer {}, attention heads", 0.25, true},
    {"layer.{}.attention.output", "layer {}, attention output", 0.5},
    {"layer.{}.dense.hidden", "layer {}, dense MLP hidden", 0.6},
    {"layer.{}.dense.output", "layer {}, dense MLP output", 0.7},
    {"layer.{}.mlp.hidden", "layer {}, MLP hidden", 0.75},
    {"layer.{}.mlp.output", "layer {}, MLP output", 1},
    {"logits", "logits"},
});

const SiteTraits& traits_of(Site site) { return kSites.at(static_cast<size_t>(site.kind)); }

}  // namespace

double Site::layer_progress() const { return traits_of(*this).layer_progress; }

bool Site::reads_cache() const { return traits_of(*this).reads_cache; }

std::string to_string(Site site) { return fmt::format(fmt::runtime(traits_of(site).name), site.index); }

std::string describe(Site site) { return fmt::format(fmt::runtime(traits_of(site).description), site.index); }

std::optional<Site> parse_site(std::string_view name) {
  int index = 0;
  if (const size_t digits = name.find_first_of("0123456789"); digits != std::string_view::npos) {
    std::from_chars(name.data() + digits, name.data() + name.size(), index);
  }
  for (size_t kind = 0; kind < kSites.size(); ++kind) {
    const Site site{static_cast<SiteKind>(kind), index};
    if (to_string(site) == name) return site;
  }
  return std::nullopt;
}

std::string_view to_string(CollectiveKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"all-gather", "send", "receive", "gather"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace lockstep
