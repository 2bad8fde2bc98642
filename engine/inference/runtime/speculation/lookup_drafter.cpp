#include "engine/inference/runtime/speculation/lookup_drafter.h"

#include <algorithm>
#include <bit>

namespace lockstep {
namespace {

constexpr int kLongestKey = 8;  ///< Runs of 1, 2, 4 and 8 tokens are indexed.
constexpr size_t kSlotsPerToken = 8;
constexpr int kLongMatch = 16;

/// What is expected of each length of match before any guess, and as how many guesses that counts.
constexpr std::array kFirstHitRates{0.15, 0.35, 0.6, 0.8, 0.9};
constexpr double kFirstGuesses = 2;
constexpr double kFading = 0.95;
constexpr double kLeastChance = 0.1;

size_t class_of(int matched) { return std::bit_width(static_cast<unsigned>(std::min(matched, kLongMatch))) - 1; }

/// Visits the slot of each indexed run that `tokens` end with.
template <typename Visit>
void for_each_slot(std::vector<int32_t>& index, std::span<const TokenId> tokens, Visit visit) {
  uint64_t hash = 0;
  for (size_t length = 1; length <= std::min<size_t>(kLongestKey, tokens.size()); ++length) {
    hash = (std::rotl(hash, 23) + tokens[tokens.size() - length] + 1) * 0x9E3779B97F4A7C15ULL;
    if (std::has_single_bit(length)) visit(index[(hash >> 32) & (index.size() - 1)]);
  }
}

}  // namespace

std::vector<DraftToken> TextLookup::propose(std::span<const TokenId> tokens, int most) {
  if (tokens.size() * kSlotsPerToken > index_.size()) grow_index(tokens);
  while (known_ < tokens.size()) follow(tokens.first(++known_));

  std::vector<DraftToken> draft;
  double chance = 1;
  for (int ahead = 0; ahead < most && matched_ > 0; ++ahead) {
    chance *= hit_rate(matched_ + ahead);
    if (chance < kLeastChance) break;
    // A short loop runs on into the draft itself.
    const size_t from = source_ + ahead;
    draft.push_back({from < tokens.size() ? tokens[from] : draft[from - tokens.size()].token, chance});
  }
  return draft;
}

void TextLookup::grow_index(std::span<const TokenId> tokens) {
  // How well a prompt foretells itself says little about the answer, so it is indexed without guessing.
  if (known_ == 0) known_ = tokens.size() - 1;
  index_.assign(std::bit_ceil(2 * tokens.size() * kSlotsPerToken), 0);
  for (size_t length = 1; length <= known_; ++length) index_end(tokens.first(length));
}

void TextLookup::index_end(std::span<const TokenId> tokens) {
  for_each_slot(index_, tokens, [&](int32_t& slot) { slot = static_cast<int32_t>(tokens.size()); });
}

/// Takes in the last of `tokens`.
void TextLookup::follow(std::span<const TokenId> tokens) {
  if (matched_ > 0) {
    const bool hit = tokens[source_++] == tokens.back();
    Tally& tally = tallies_[class_of(matched_)];
    tally = {tally.hits * kFading + (hit ? 1 : 0), tally.guesses * kFading + 1};
    matched_ = hit ? matched_ + 1 : 0;
  }
  if (matched_ < kLongMatch) search(tokens);
  index_end(tokens);
}

/// Moves to a longer match, if the index has one. Tokens are compared, so hashes that collide do no harm.
void TextLookup::search(std::span<const TokenId> tokens) {
  for_each_slot(index_, tokens, [&](int32_t source) {
    const int limit = std::min(source, kLongMatch);
    int length = 0;
    while (length < limit && tokens[source - 1 - length] == tokens[tokens.size() - 1 - length]) ++length;
    if (length <= matched_) return;
    source_ = source;
    matched_ = length;
  });
}

double TextLookup::hit_rate(int matched) const {
  const size_t index = class_of(matched);
  return (tallies_[index].hits + kFirstHitRates[index] * kFirstGuesses) / (tallies_[index].guesses + kFirstGuesses);
}

std::vector<std::vector<DraftToken>> LookupDrafter::propose(std::span<const DraftQuery> queries,
                                                            StepOutlook /*outlook*/) {
  std::vector<std::vector<DraftToken>> drafts;
  drafts.reserve(queries.size());
  for (const DraftQuery& query : queries) drafts.push_back(lookups_[query.sequence].propose(query.tokens, query.most));
  return drafts;
}

}  // namespace lockstep
