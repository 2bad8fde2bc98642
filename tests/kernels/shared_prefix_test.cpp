#include <algorithm>
#include <array>
#include <random>

#include <fmt/core.h>

#include "tests/kernels/attention_bench.h"

namespace lockstep::test {
namespace {

constexpr int kSharingContext = 560;

/// With 32 heads, a group can be so small that each of its sequences has several thread blocks.
const std::vector<Heads> kSharingHeads{
    {.size = 16, .group = 8, .queries = {0, 32}, .rope = true, .context = kSharingContext},
    {.size = 22, .group = 3, .queries = {1, 4}, .rope = true, .context = kSharingContext, .has_sinks = true},
    {.size = 32, .group = 20, .queries = {0, 20}, .context = kSharingContext, .fp8_cache = true},
    {.size = 32, .group = 2, .queries = {0, 2}, .rope = true, .context = kSharingContext, .window = 300},
    {.size = 128, .group = 4, .queries = {3, 6}, .rope = true, .context = kSharingContext},
    {.size = 256, .group = 2, .queries = {0, 2}, .rope = true, .context = kSharingContext},
    {.size = 512, .group = 1, .queries = {0, 1}, .context = kSharingContext},
};

using SharedPrefixAttention = testing::TestWithParam<std::tuple<DType, Heads>>;

// Chats branch off one text, on both sides of a KV split's end. They come and go, so that a bucket is replayed with
// other groups, and with none.
TEST_P(SharedPrefixAttention, HasTheBitsOfEachSequenceAlone) {
  constexpr int kChats = 80;
  constexpr int kKinds = 4;
  constexpr int kOwnTokens = 24;
  const auto& [type, heads] = GetParam();
  AttentionBench bench(type, heads, 2, 1 + kChats);
  const auto shared_pages = [](int chat) { return std::array{31, 32, 33, 33}[chat % kKinds]; };

  std::vector<Values> inputs{random_qkv(heads, heads.context, 1)};
  std::vector<Values> alone;
  for (int chat = 0; chat < kChats; ++chat) {
    const int shared = shared_pages(chat) * kPageTokens;
    Values qkv = inputs.front().sub_rows({0, shared + kOwnTokens});
    qkv.paste(random_qkv(heads, kOwnTokens, 2 + chat % (2 * kKinds)), shared);
    if (chat < 2 * kKinds) alone.push_back(bench.run_alone(qkv, {qkv.rows}));
    inputs.push_back(std::move(qkv));
  }

  bench.start(inputs);
  bench.step({{0, 33 * kPageTokens}});
  for (int chat = 0; chat < kChats; ++chat) bench.share_prefix(1 + chat, 0, shared_pages(chat));
  std::mt19937 random(1);
  for (int step = 0; !HasFatalFailure(); ++step) {
    std::vector<AttentionBench::Piece> pieces;
    for (int sequence = 1; sequence <= kChats; ++sequence) {
      if (bench.remaining(sequence) > 0) pieces.push_back({sequence, 1});
    }
    if (pieces.empty()) break;
    std::ranges::shuffle(pieces, random);
    pieces.resize(std::min<size_t>(pieces.size(), std::array{kChats, 70, 30, 17, 9}[step % 5]));
    const bool is_mixed = step % 3 == 0 && bench.remaining(0) > 0;
    const int bucket = is_mixed ? 0 : bucket_for(static_cast<int>(pieces.size()), kChats);
    if (is_mixed) pieces.insert(pieces.begin() + 1, {0, 2});
    bench.step(pieces, bucket);
  }
  for (int chat = 0; chat < kChats; ++chat)
    ASSERT_TRUE(SameBits(bench.result(1 + chat), alone[chat % (2 * kKinds)])) << "chat " << chat;
  EXPECT_TRUE(bench.free_pages_untouched());
}

INSTANTIATE_TEST_SUITE_P(All, SharedPrefixAttention,
                         testing::Combine(testing::Values(DType::BFloat16, DType::Float16),
                                          testing::ValuesIn(kSharingHeads)),
                         [](const auto& test) {
                           const Heads& heads = std::get<1>(test.param);
                           return fmt::format("{}_size{}_group{}", to_string(std::get<0>(test.param)), heads.size,
                                              heads.group);
                         });

}  // namespace
}  // namespace lockstep::test
