#include "engine/inference/runtime/kv_cache/kv_cache_manager.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

SequenceInput input_of(Tokens prompt, Tokens answer = {}) {
  return {std::make_shared<const Tokens>(std::move(prompt)), std::move(answer)};
}

/// The pages that a chunk is given which ends at `length`.
std::vector<int32_t> pages_of(KvCacheManager& cache, SequenceId id, int length) {
  SequenceChunk chunk{length - 1, {0}};
  cache.place(id, chunk);
  return chunk.pages;
}

/// Leaves all of the input in the cache, held by nobody.
void compute_and_release(KvCacheManager& cache, const SequenceInput& input) {
  ASSERT_TRUE(cache.admit(-1, input));
  cache.commit(-1, input, input.size());
  cache.release(-1);
}

std::optional<int> matched_length(KvCacheManager& cache, const SequenceInput& input) {
  const std::optional<int> length = cache.admit(-1, input);
  if (length) cache.release(-1);
  return length;
}

TEST(KvCacheManager, OnlyWhatIsCommittedIsShared) {
  KvCacheManager cache{{.pages = 100}};
  const SequenceInput input = input_of(Tokens(50, 3));
  EXPECT_EQ(cache.admit(0, input), 0);
  EXPECT_EQ(matched_length(cache, input), 0);
  cache.commit(0, input, 47);
  EXPECT_EQ(cache.admit(1, input), 32);
  EXPECT_EQ(pages_of(cache, 1, 32), pages_of(cache, 0, 32));
  EXPECT_NE(pages_of(cache, 1, 33).back(), pages_of(cache, 0, 33).back());
  EXPECT_EQ(cache.held_tokens(), 6 * kPageTokens);
  cache.release(0);
  EXPECT_EQ(cache.held_tokens(), 4 * kPageTokens);
}

TEST(KvCacheManager, APageIsKnownByItsTokensAndAllBeforeThem) {
  KvCacheManager cache{{.pages = 100}};
  compute_and_release(cache, input_of(Tokens(20, 3), Tokens(28, 3)));
  EXPECT_EQ(cache.held_tokens(), 0);
  Tokens prompt(49, 3);
  EXPECT_EQ(matched_length(cache, input_of(prompt)), 48) << "an answer can be a later prompt";
  EXPECT_EQ(matched_length(cache, input_of(Tokens(48, 3))), 32) << "the last token is computed for its logits";
  prompt[0] = 4;
  compute_and_release(cache, input_of({prompt.begin(), prompt.begin() + kPageTokens}));
  EXPECT_EQ(matched_length(cache, input_of(prompt)), 16) << "the second page has the same tokens, after others";
}

TEST(KvCacheManager, APrefixIsSharedOnlyUnderItsSalt) {
  KvCacheManager cache{{.pages = 100}};
  const auto salted = [](uint64_t salt) { return SequenceInput{std::make_shared<const Tokens>(33, 3), {}, salt}; };
  compute_and_release(cache, salted(1));
  EXPECT_EQ(matched_length(cache, salted(0)), 0);
  EXPECT_EQ(matched_length(cache, salted(2)), 0);
  compute_and_release(cache, salted(2));
  EXPECT_EQ(matched_length(cache, salted(1)), 32);
  EXPECT_EQ(matched_length(cache, salted(2)), 32);
}

TEST(KvCacheManager, TwoSequencesThatComputeTheSamePrefixLeaveOneChain) {
  KvCacheManager cache{{.pages = 100}};
  const SequenceInput shorter = input_of(Tokens(16, 3));
  const SequenceInput longer = input_of(Tokens(33, 3));
  cache.admit(0, shorter);
  cache.admit(1, longer);
  cache.commit(0, shorter, 16);
  cache.commit(1, longer, 33);
  EXPECT_EQ(cache.admit(2, longer), 32);
  EXPECT_THAT(pages_of(cache, 2, 32), testing::ElementsAre(pages_of(cache, 0, 16)[0], pages_of(cache, 1, 32)[1]));
}

TEST(KvCacheManager, EvictsTheOldestPrefixFirstAndFromItsEnd) {
  KvCacheManager cache{{.pages = 6}};
  compute_and_release(cache, input_of(Tokens(48, 1)));
  compute_and_release(cache, input_of(Tokens(32, 2)));
  EXPECT_EQ(matched_length(cache, input_of(Tokens(32, 3))), 0) << "it takes the one blank page, and one more";
  EXPECT_EQ(matched_length(cache, input_of(Tokens(33, 2))), 32);
  EXPECT_EQ(matched_length(cache, input_of(Tokens(49, 1))), 32);
}

TEST(KvCacheManager, AdmitsOnlyWhileRunningSequencesHaveRoomToGrow) {
  KvCacheManager cache{{.pages = 5}};
  EXPECT_EQ(matched_length(cache, input_of(Tokens(80, 1))), 0) << "alone, a sequence may fill the cache";
  const SequenceInput running = input_of(Tokens(48, 1));
  cache.admit(0, running);
  cache.commit(0, running, 48);
  EXPECT_FALSE(cache.admit(1, input_of(Tokens(17, 2))));
  EXPECT_EQ(cache.held_tokens(), 48) << "a refusal takes nothing";
  EXPECT_EQ(cache.admit(1, input_of(Tokens(64, 1))), 48) << "pages that are held already cost nothing";
}

TEST(KvCacheManager, GrantsAsMuchAsFitsAndADraftLeavesOthersTheirNextPage) {
  KvCacheManager cache{{.pages = 5}};
  for (const SequenceId id : {0, 1}) cache.admit(id, input_of(Tokens(16, 1)));
  EXPECT_EQ(cache.reserve(0, 10), 10);
  EXPECT_EQ(cache.reserve_draft(0, 100), 48);
  EXPECT_EQ(cache.reserve(1, 100), 32);
  EXPECT_EQ(cache.reserve(1, 33), 32);
  cache.release(0);
  EXPECT_EQ(cache.reserve(1, 33), 33);
}

TEST(KvCacheManager, RollingBackFreesADraftsPagesAndKeepsTheRest) {
  KvCacheManager cache{{.pages = 100}};
  const SequenceInput input = input_of(Tokens(30, 3));
  cache.admit(0, input);
  const std::vector<int32_t> pages = pages_of(cache, 0, 30);
  EXPECT_EQ(cache.reserve_draft(0, 50), 50);
  cache.commit(0, input, 30);
  cache.roll_back(0, 30);
  EXPECT_EQ(cache.held_tokens(), 32);
  EXPECT_EQ(pages_of(cache, 0, 30), pages);
  EXPECT_EQ(matched_length(cache, input_of(Tokens(50, 3))), 16);
}

/// Takes an admitted input from `first` to its end, in chunks of up to 100 tokens. Returns the last chunk.
SequenceChunk read_prompt(KvCacheManager& cache, SequenceId id, const SequenceInput& input, int first) {
  SequenceChunk chunk;
  while (first < input.size() && !testing::Test::HasFailure()) {
    const int end = cache.reserve(id, std::min(first + 100, input.size()));
    EXPECT_GT(end, first);
    chunk = {first, Tokens(end - first)};
    cache.place(id, chunk);
    cache.commit(id, input, first = end);
  }
  return chunk;
}

/// Returns the length that was matched.
int read_and_release(KvCacheManager& cache, const Tokens& prompt) {
  const int matched = cache.admit(-1, input_of(prompt)).value_or(0);
  read_prompt(cache, -1, input_of(prompt), matched);
  cache.release(-1);
  return matched;
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(KvCacheManager, AWindowFreesThePagesBehindItAndItsEndCanBeMatched) {
  KvCacheManager cache({.pages = 1000, .window = 100, .window_pages = 20});
  const Tokens prompt(4000, 3);
  EXPECT_EQ(read_and_release(cache, prompt), 0) << "250 pages pass through 20";
  EXPECT_EQ(read_and_release(cache, joined(prompt, Tokens(50, 4))), 4000);
  EXPECT_EQ(read_and_release(cache, joined(Tokens(2000, 3), Tokens(50, 4))), 0) << "that window is long gone";
}

TEST(KvCacheManager, AChatsNextTurnStartsFromAStateJustBeforeTheAnswersOpening) {
  KvCacheManager cache({.pages = 1000, .states = 4});
  const Tokens history(4000, 3);
  EXPECT_EQ(read_and_release(cache, joined(history, {5, 6, 7})), 0);
  EXPECT_EQ(read_and_release(cache, joined(Tokens(3997, 3), Tokens(90, 4))), 3984);
}

TEST(KvCacheManager, AStateIsKeptWherePromptsWereSeenToPart) {
  KvCacheManager cache({.pages = 1000, .states = 8});
  const Tokens system(500, 3);
  EXPECT_EQ(read_and_release(cache, joined(system, Tokens(90, 4))), 0);
  EXPECT_EQ(read_and_release(cache, joined(system, Tokens(90, 5))), 0);
  EXPECT_EQ(read_and_release(cache, joined(system, Tokens(90, 6))), 496);
}

TEST(KvCacheManager, EverySequenceAndDraftTokenNeedsASlotForItsState) {
  KvCacheManager cache({.pages = 100, .states = 3});
  const SequenceInput input = input_of(Tokens(5, 3));
  cache.admit(0, input);
  const int32_t own = read_prompt(cache, 0, input, 0).saves.back().slot;
  EXPECT_EQ(cache.reserve_draft(0, 20), 7);
  EXPECT_FALSE(cache.admit(1, input));
  cache.roll_back(0, 5);
  EXPECT_TRUE(cache.admit(1, input));
  EXPECT_EQ(read_prompt(cache, 0, input_of(Tokens(6, 3)), 5).state, own);
}

}  // namespace
}  // namespace lockstep
