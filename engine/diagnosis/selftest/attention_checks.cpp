#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"

namespace lockstep::selftest {
namespace {

constexpr int kTokens = 280;  ///< More than one KV split of keys.
constexpr int kPages = ceil_div(kTokens, kPageTokens);
constexpr int kBucket = 8;
constexpr int kGroup = 2;
constexpr Range kAllHeads{0, 2};

/// On a coarse grid, so that turning is exact in float32 and the reference rounds to the same numbers as a kernel.
Values on_grid(Values values, float steps) {
  for (float& value : values.elements) value = std::round(value * steps) / steps;
  return values;
}

/// Some query heads of one sequence, with a cache of their own. All heads share one KV head.
class Heads {
 public:
  Heads(const BackendMaker& make_backend, DType type, const Values& all_qkv, const Values& rope, Range queries,
        bool fp8_cache)
      : size_(rope.columns),
        bench_(make_backend, {.type = type,
                              .rows = kTokens,
                              .sequences = kBucket,
                              .context = kTokens,
                              .query_heads = queries.size(),
                              .head_size = size_,
                              .vocabulary = kTile,
                              .gemm_elements = int64_t{kTokens} * kTile}),
        values_(kTokens, (queries.size() + 2) * size_),
        attention_{.query_heads = queries,
                   .kv_heads = {0, 1},
                   .group_size = kGroup,
                   .head_size = size_,
                   .scale = 2 / std::sqrt(static_cast<float>(size_)),
                   .rope = upload(bench_.backend(), rope, DType::Float32),
                   .cache = bench_.backend().allocate(2 * kPages * page_bytes(1, size_, type, fp8_cache)),
                   .fp8_cache = fp8_cache},
        qkv_(upload(bench_.backend(), values_, DType::Float32)),
        out_(upload(bench_.backend(), Values(kTokens, queries.size() * size_), type)) {
    values_.paste(all_qkv.sub_columns(queries.scaled(size_)), 0);
    values_.paste(all_qkv.sub_columns({kAllHeads.end * size_, all_qkv.columns}), 0, queries.size() * size_);
  }

  const Attention& attention() const { return attention_; }

  /// The sequence's first `tokens`, as one chunk.
  Values prefill(int tokens) { return run({.chunks = {chunk({0, tokens}, 0)}}); }

  /// The tokens that follow those so far. The second sequence is the same text in other pages, from its start.
  Values chunk_in_company(Range tokens) {
    return run({.chunks = {chunk({0, 19}, kPages), chunk(tokens, 0)}}).sub_rows({19, 19 + tokens.size()});
  }

  /// The same as one decode step: of one token, or of one and a draft.
  Values decode(Range tokens) {
    Batch batch{.bucket = bucket_for(tokens.size(), kBucket), .chained = tokens.size() > 1};
    for (int token = tokens.begin; token < tokens.end; ++token) batch.chunks.push_back(chunk({token, token + 1}, 0));
    return run(batch).sub_rows({0, tokens.size()});
  }

 private:
  static SequenceChunk chunk(Range tokens, int first_page) {
    SequenceChunk result{tokens.begin, std::vector<TokenId>(tokens.size())};
    for (int page = 0; page * kPageTokens < tokens.end; ++page) result.pages.push_back(first_page + kPages - 1 - page);
    return result;
  }

  Values run(const Batch& batch) {
    write_values(bench_.backend(), qkv_, rows_of(batch, values_));
    const MatrixView out = out_.first_rows(batch.rows());
    return bench_.run(batch, out, [&](Operations& ops) { ops.attention(out, qkv_.first_rows(out.rows), attention_); });
  }

  int size_;
  Bench bench_;
  Values values_;
  Attention attention_;
  MatrixView qkv_;
  MatrixView out_;
};

}  // namespace

std::vector<Check> check_attention(const BackendMaker& make_backend, DType type) {
  Findings right(type, "attention matches the reference");
  Findings batches(type, "attention has the same bits in chunks, batches, decode steps and drafts");
  Findings slices(type, "attention has the same bits for any heads");
  for (const auto& [size, fp8_cache] : {std::pair{64, false}, {128, false}, {128, true}}) {
    const Values qkv = on_grid(random_values(kTokens, (kAllHeads.size() + 2) * size, 1, DType::Float32, 2), 4096);
    const Values rope = on_grid(random_values(kTokens, size, 2, DType::Float32), 256);
    const std::string name = fmt::format("heads of {}{}", size, fp8_cache ? " in an fp8 cache" : "");
    Values all;
    {
      Heads whole(make_backend, type, qkv, rope, kAllHeads, fp8_cache);
      all = whole.prefill(kTokens);
      right.note(find_errors(all, type, attention_reference(qkv, whole.attention(), rope, type)), name);
    }
    {
      Heads pieces(make_backend, type, qkv, rope, kAllHeads, fp8_cache);
      const auto compare = [&](const Values& got, Range tokens) {
        batches.note(find_changed_bits(got, all.sub_rows(tokens)),
                     fmt::format("{}, tokens {} to {}", name, tokens.begin, tokens.end - 1));
      };
      compare(pieces.prefill(70), {0, 70});
      compare(pieces.chunk_in_company({70, 250}), {70, 250});
      for (const Range tokens : {Range{250, 251}, Range{251, 259}, Range{259, 260}, Range{260, 263}}) {
        compare(pieces.decode(tokens), tokens);
      }
    }
    Heads second(make_backend, type, qkv, rope, {1, 2}, fp8_cache);
    slices.note(find_changed_bits(second.prefill(kTokens), all.sub_columns({size, 2 * size})), name);
  }
  return {right.check(), batches.check(), slices.check()};
}

}  // namespace lockstep::selftest
