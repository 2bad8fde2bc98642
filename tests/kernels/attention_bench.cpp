#include "tests/kernels/attention_bench.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::test {
namespace {

constexpr std::byte kNaN{0xFF};  // In every type.

float on_grid(double value, double steps) { return static_cast<float>(std::round(value * steps) / steps); }

Range kv_heads_of(const Heads& heads) {
  if (heads.queries.empty()) return {};
  return {heads.queries.begin / heads.group, ceil_div(heads.queries.end, heads.group)};
}

int qkv_columns(const Heads& heads) { return (heads.queries.size() + 2 * kv_heads_of(heads).size()) * heads.size; }

Values rope_table(const Heads& heads) {
  if (!heads.rope) return {};
  Values table(heads.context, heads.rotated_neighbours > 0 ? heads.rotated_neighbours : heads.size);
  const int half = table.columns / 2;
  for (int position = 0; position < table.rows; ++position) {
    for (int i = 0; i < half; ++i) {
      const double angle = position * std::pow(100.0, -1.0 * i / half);
      table.at(position, i) = on_grid(std::cos(angle), 256);
      table.at(position, half + i) = on_grid(std::sin(angle), 256);
    }
  }
  return table;
}

BackendSetup setup_for_attention(DType type, const Heads& heads, int threads, int sequences) {
  BackendSetup setup = setup_for(type, threads);
  setup.limits.rows = std::max(heads.context, setup.limits.rows);
  setup.limits.sequences = std::max(sequences, setup.limits.sequences);
  setup.limits.context = heads.context;
  setup.limits.query_heads = heads.queries.size();
  setup.limits.head_size = heads.size;
  return setup;
}

}  // namespace

Values random_qkv(const Heads& heads, int length, uint64_t seed) {
  Values qkv(length, qkv_columns(heads));
  int column = 0;
  for (const Range range : {heads.queries, kv_heads_of(heads), kv_heads_of(heads)}) {
    seed = seed * 1000 + 500;
    for (int head = range.begin; head < range.end; ++head, column += heads.size) {
      qkv.paste(random_values(length, heads.size, seed + head, DType::Float32, 2), 0, column);
    }
  }
  for (float& value : qkv.elements) value = on_grid(value, 4096);
  return qkv;
}

AttentionBench::AttentionBench(DType type, const Heads& heads, int threads, int sequences)
    : type_(type),
      rank_(setup_for_attention(type, heads, threads, sequences)),
      rotary_(rope_table(heads)),
      // The scale lets a few keys take most of the weight, so that a wrong key or value shows.
      attention_{heads.queries,
                 kv_heads_of(heads),
                 heads.group,
                 heads.size,
                 2 / std::sqrt(static_cast<float>(heads.size)),
                 rank_.input(rotary_, DType::Float32)},
      page_bytes_(page_bytes(attention_.kv_heads.size(), heads.size, type, heads.fp8_cache)),
      pages_(3 * ceil_div(heads.context, kPageTokens) + 2 * sequences) {
  const int rows = setup_for_attention(type, heads, threads, sequences).limits.rows;
  attention_.cache = rank_.backend().allocate(pages_ * page_bytes_);
  attention_.interleaved = heads.rotated_neighbours > 0;
  attention_.fp8_cache = heads.fp8_cache;
  attention_.window = heads.window;
  if (heads.has_sinks) sinks_ = random_values(1, heads.queries.size(), 9, DType::Float32, 6, 2);
  attention_.sinks = rank_.input(sinks_, DType::Float32);
  qkv_ = rank_.input(Values(rows, qkv_columns(heads)), DType::Float32);
  out_ = rank_.output(rows, heads.queries.size() * heads.size, type);
}

void AttentionBench::start(const std::vector<Values>& inputs) {
  const std::vector<std::byte> garbage(pages_ * page_bytes_, kNaN);
  if (!garbage.empty()) rank_.backend().upload(attention_.cache, garbage.data(), std::ssize(garbage));
  // Page 0 stays free: it is where a stray row would most likely write.
  free_pages_.resize(pages_);
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
  std::shuffle(free_pages_.begin() + 1, free_pages_.end(), random_);
  sequences_.clear();
  for (const Values& qkv : inputs) sequences_.push_back({qkv, Values(qkv.rows, out_.columns)});
}

void AttentionBench::share_prefix(int sequence, int from, int pages) {
  Sequence& own = sequences_[sequence];
  own.done = pages * kPageTokens;
  own.pages.assign(sequences_[from].pages.begin(), sequences_[from].pages.begin() + pages);
  own.out.paste(sequences_[from].out.sub_rows({0, own.done}), 0);
}

void AttentionBench::step(const std::vector<Piece>& pieces, int bucket) {
  Batch batch{.bucket = bucket};
  for (const auto [index, tokens] : pieces) {
    Sequence& sequence = sequences_[index];
    while (std::ssize(sequence.pages) * kPageTokens < sequence.done + tokens) {
      ASSERT_GT(free_pages_.size(), 1U) << "The bench's cache is full.";
      sequence.pages.push_back(free_pages_.back());
      free_pages_.pop_back();
    }
    if (bucket > 0 && tokens > 1) {
      batch.chained = true;
      for (int token = 0; token < tokens; ++token) batch.chunks.push_back({sequence.done + token, {0}, sequence.pages});
    } else {
      batch.chunks.push_back({sequence.done, std::vector<TokenId>(tokens), sequence.pages});
    }
  }
  Values qkv(batch.rows(), qkv_.columns, NAN);
  int row = 0;
  for (const auto [index, tokens] : pieces) {
    qkv.paste(sequences_[index].qkv.sub_rows(Range{0, tokens}.shifted(sequences_[index].done)), row);
    row += tokens;
  }
  rank_.write(qkv_, qkv);

  const MatrixView out = rank_.wiped(out_, batch.rows());
  rank_.run(batch, [&](Operations& operations) { operations.attention(out, qkv_.first_rows(out.rows), attention_); });
  const Values results = rank_.collect(out);
  row = 0;
  for (const auto [index, tokens] : pieces) {
    sequences_[index].out.paste(results.sub_rows({row, row + tokens}), sequences_[index].done);
    sequences_[index].done += tokens;
    row += tokens;
  }
}

Values AttentionBench::run_alone(const Values& qkv, const std::vector<int>& chunks) {
  start({qkv});
  for (size_t count = 0; remaining(0) > 0 && !testing::Test::HasFatalFailure(); ++count) {
    const int tokens = std::min(chunks[count % chunks.size()], remaining(0));
    step({{0, tokens}}, tokens == 1 && count % 2 == 1 ? 1 : 0);
  }
  return result(0);
}

testing::AssertionResult AttentionBench::free_pages_untouched() {
  std::vector<std::byte> cache(pages_ * page_bytes_);
  rank_.backend().download(cache.data(), attention_.cache, std::ssize(cache));
  for (const int32_t page : free_pages_) {
    const auto bytes = std::span(cache).subspan(page * page_bytes_, page_bytes_);
    if (std::ranges::count(bytes, kNaN) != page_bytes_) {
      return testing::AssertionFailure() << "Page " << page << " belongs to no sequence, and was written.";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep::test
