#include "engine/inference/backend/shared_prefixes.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

/// Compares chunks by the last page of each whole grain before their token.
class GrainOrder {
 public:
  GrainOrder(std::span<const SequenceChunk> chunks, int grain) : chunks_(chunks), grain_(grain) {}

  int common_grains(int one, int other) const {
    int count = 0;
    while (count < std::min(grains(one), grains(other)) && page(one, count) == page(other, count)) ++count;
    return count;
  }

  bool operator()(int one, int other) const {
    const int common = common_grains(one, other);
    if (common < std::min(grains(one), grains(other))) return page(one, common) < page(other, common);
    return std::pair(grains(one), one) < std::pair(grains(other), other);
  }

 private:
  int grains(int chunk) const { return chunks_[chunk].first_position / grain_; }
  int32_t page(int chunk, int index) const { return chunks_[chunk].pages[(index + 1) * grain_ / kPageTokens - 1]; }

  std::span<const SequenceChunk> chunks_;
  int grain_;
};

/// The length that all these members share. `with_next` has what each shares with the one after it.
int common_length(std::span<const int> with_next, Range members) {
  return std::ranges::min(with_next.subspan(members.begin, members.size() - 1));
}

/// Either the members form one group, or they part where they share least. Returns the keys that are not read again.
int64_t form_groups(std::span<const int> with_next, Range members, int fewest, std::vector<SharedPrefix>& groups) {
  if (members.size() < fewest) return 0;
  const int length = common_length(with_next, members);
  const size_t earlier_groups = groups.size();
  int64_t saved_in_parts = 0;
  for (int first = members.begin, last = first; last < members.end; ++last) {
    if (last + 1 < members.end && with_next[last] > length) continue;
    saved_in_parts += form_groups(with_next, {first, last + 1}, fewest, groups);
    first = last + 1;
  }
  const int64_t saved = int64_t{members.size() - 1} * length;
  if (saved <= saved_in_parts) return saved_in_parts;
  groups.resize(earlier_groups);
  groups.push_back({members, length});
  return saved;
}

}  // namespace

SharedPrefixes find_shared_prefixes(std::span<const SequenceChunk> chunks, int grain, int fewest_members) {
  SharedPrefixes found;
  for (int chunk = 0; chunk < std::ssize(chunks); ++chunk) {
    if (chunks[chunk].tokens.size() == 1) found.order.push_back(chunk);
  }
  const int count = static_cast<int>(found.order.size());
  if (count < fewest_members) return found;

  const GrainOrder order(chunks, grain);
  std::ranges::sort(found.order, order);
  std::vector<int> with_next;
  for (int place = 1; place < count; ++place)
    with_next.push_back(grain * order.common_grains(found.order[place - 1], found.order[place]));
  form_groups(with_next, {0, count}, std::max(fewest_members, 2), found.groups);
  return found;
}

}  // namespace lockstep
