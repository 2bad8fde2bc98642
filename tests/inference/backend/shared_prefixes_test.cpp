#include "engine/inference/backend/shared_prefixes.h"

#include <map>
#include <string>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

constexpr int kGrain = 2 * kPageTokens;

/// Each letter is a grain of text before the token. Texts that begin alike get the same pages.
std::vector<SequenceChunk> decodes_of(const std::vector<std::string>& texts) {
  std::map<std::string, int32_t> pages;
  std::vector<SequenceChunk> chunks;
  for (const std::string& text : texts) {
    SequenceChunk& chunk = chunks.emplace_back(SequenceChunk{static_cast<int>(text.size()) * kGrain, {0}});
    for (size_t length = 1; length <= text.size(); ++length) {
      const int32_t page = pages.try_emplace(text.substr(0, length), 2 * pages.size()).first->second;
      chunk.pages.insert(chunk.pages.end(), {page, page + 1});
    }
    chunk.pages.push_back(1000 + static_cast<int32_t>(chunks.size()));
  }
  return chunks;
}

/// For each chunk.
std::vector<int> shared_grains(const std::vector<SequenceChunk>& chunks, int fewest_members) {
  const auto [order, groups] = find_shared_prefixes(chunks, kGrain, fewest_members);
  std::vector<int> grains(chunks.size());
  for (const auto& [members, length] : groups) {
    for (int place = members.begin; place < members.end; ++place) grains[order[place]] += length / kGrain;
  }
  return grains;
}

TEST(SharedPrefixes, GroupsAreFoundInAnyOrderAndNeedEnoughMembers) {
  const auto chunks = decodes_of({"abc", "xy", "", "abd", "xz", "q", "ab", "xyz", "qr"});
  EXPECT_EQ(shared_grains(chunks, 3), (std::vector{2, 1, 0, 2, 1, 0, 2, 1, 0}));
  EXPECT_EQ(shared_grains(chunks, 4), std::vector(9, 0));
}

TEST(SharedPrefixes, OfNestedOnesThatWhichSavesMostIsTaken) {
  EXPECT_EQ(shared_grains(decodes_of({"abbbb", "acccc", "abbbb", "acccc", "ad"}), 2), (std::vector{5, 5, 5, 5, 0}));
  EXPECT_EQ(shared_grains(decodes_of({"aaab", "aaac", "aaab", "aaac", "aaad"}), 2), std::vector(5, 3));
}

TEST(SharedPrefixes, APrefixEndsBeforeEveryMembersToken) {
  auto chunks = decodes_of({"abc", "abc"});
  --chunks[1].first_position;
  EXPECT_EQ(shared_grains(chunks, 2), (std::vector{2, 2}));
}

TEST(SharedPrefixes, AChunkOfAPromptIsLeftOut) {
  auto chunks = decodes_of({"ab", "ab", "ab"});
  chunks[1].tokens.push_back(0);
  EXPECT_EQ(find_shared_prefixes(chunks, kGrain, 2).order, (std::vector{0, 2}));
  EXPECT_EQ(shared_grains(chunks, 2), (std::vector{2, 0, 2}));
}

}  // namespace
}  // namespace lockstep
