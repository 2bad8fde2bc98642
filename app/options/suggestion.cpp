#include "app/options/suggestion.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMaxTypedBytes = 64;

constexpr auto kVllmNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"--ssl-certfile", "--tls-cert"},
    {"--ssl-keyfile", "--tls-key"},
    {"--tensor-parallel-size", "--ranks"},
    {"-tp", "--ranks"},
    {"--pipeline-parallel-size", "--stages"},
    {"-pp", "--stages"},
    {"--nnodes", "--num-nodes"},
    {"--max-model-len", "--context"},
    {"--max-num-seqs", "--max-sequences"},
    {"--max-num-batched-tokens", "--step-tokens"},
    {"--gpu-memory-utilization", "--gpu-memory"},
    {"--cpu-offload-gb", "--offload"},
    {"--kv-cache-dtype", "--kv-dtype"},
    {"--quantization", "--weights"},
    {"-q", "--weights"},
    {"--enable-lora", "--lora"},
    {"--lora-modules", "--lora"},
    {"--speculative-config", "--draft"},
    {"--speculative-model", "--draft-model"},
    {"--num-speculative-tokens", "--draft-tokens"},
    {"--max-tokens", "--max-new-tokens"},
    {"--system-prompt", "--system"},
    {"--input-file", "--input"},
    {"-i", "--input"},
    {"--output-file", "--output"},
    {"-o", "--output"},
    {"run-batch", "batch"},
    {"complete", "generate"},
});

/// The optimal string alignment distance: two neighbours that change places count as one slip.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t changed = cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, changed});
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::optional<std::string> suggest_name(std::string_view typed, std::span<const std::string> names) {
  if (names.empty() || typed.size() > kMaxTypedBytes) return std::nullopt;
  const std::string word = replace_all(ascii_lowercase(typed), "_", "-");
  for (const auto& [theirs, ours] : kVllmNames) {
    if (word == theirs && std::ranges::count(names, ours) > 0) return std::string(ours);
  }
  const size_t letters = word.size() - std::min(word.find_first_not_of('-'), word.size());
  const auto is_begun = [&](const std::string& name) { return letters >= 3 && name.starts_with(word); };
  if (std::ranges::count_if(names, is_begun) == 1) return *std::ranges::find_if(names, is_begun);
  const auto distance = [&](const std::string& name) { return edit_distance(word, name); };
  const std::string& nearest = *std::ranges::min_element(names, {}, distance);
  const size_t most_slips = letters < 6 ? 1 : 2;
  return distance(nearest) <= most_slips ? std::optional(nearest) : std::nullopt;
}

}  // namespace lockstep
