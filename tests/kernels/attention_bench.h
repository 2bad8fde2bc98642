#pragma once

#include <random>
#include <vector>

#include "tests/kernels/test_rank.h"

namespace lockstep::test {

struct Heads {
  int size = 0;
  int group = 1;
  Range queries;
  bool rope = false;
  int context = 0;
  int window = 0;
  int rotated_neighbours = 0;  ///< If not 0, only so many elements are turned, each with its neighbour.
  bool fp8_cache = false;
  bool has_sinks = false;
};

/// The same for every range of heads: a head's inputs depend on its number in the model. They lie on a grid on which
/// float32 turns them without error, so the reference rounds the very same queries and keys.
Values random_qkv(const Heads& heads, int length, uint64_t seed);

/// One layer's attention on a fresh rank, with a cache that starts as NaN and whose pages are shuffled.
class AttentionBench {
 public:
  static constexpr int kSequences = 7;

  /// The next tokens of a sequence.
  struct Piece {
    int sequence = 0;
    int tokens = 0;
  };

  AttentionBench(DType type, const Heads& heads, int threads = 2, int sequences = kSequences);

  void set_scale(float scale) { attention_.scale = scale; }
  Reference reference(const Values& qkv) const { return attention_reference(qkv, attention_, rotary_, type_, sinks_); }

  /// Forgets all sequences, and starts these.
  void start(const std::vector<Values>& inputs);
  int remaining(int sequence) const { return sequences_[sequence].qkv.rows - sequences_[sequence].done; }

  /// A sequence that has not begun takes over the first pages of another, and their results, as from the prefix cache.
  void share_prefix(int sequence, int from, int pages);

  /// A bucket's spare rows hold NaN, and its pieces of several tokens are chained chunks.
  void step(const std::vector<Piece>& pieces, int bucket = 0);
  const Values& result(int sequence) const { return sequences_[sequence].out; }

  /// One sequence alone, in chunks of these sizes, over and over. Every other chunk of one token has a bucket.
  Values run_alone(const Values& qkv, const std::vector<int>& chunks);

  /// Whether the pages that no sequence owns are as they were.
  testing::AssertionResult free_pages_untouched();

 private:
  struct Sequence {
    Values qkv;
    Values out;
    std::vector<int32_t> pages;
    int done = 0;
  };

  DType type_;
  TestRank rank_;
  Values rotary_;
  Values sinks_;
  Attention attention_;
  int64_t page_bytes_;
  int pages_;
  MatrixView qkv_;
  MatrixView out_;
  std::mt19937 random_{1};
  std::vector<int32_t> free_pages_;
  std::vector<Sequence> sequences_;
};

}  // namespace lockstep::test
