#include "engine/inference/runtime/step_plan.h"

#include <algorithm>
#include <cstring>

#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace lockstep {
namespace {

// 32-bit words in the host's order, since all ranks run one build: kind, then step, bucket, chaining,
// trace level and chunks, then a checksum. A chunk is its first position, its tokens, its rows of logits, its sequence,
// its two page tables, its state, and the number of its saves with each one's length and slot. A table is the number of
// pages that it keeps, the pages after those, and the checksum of all. A list is its length and its items.
constexpr int32_t kLastPlan = 0;
constexpr int32_t kStepPlan = 1;

int32_t checksum(const std::vector<int32_t>& words) {
  uint64_t sum = 0;
  for (size_t i = 0; i < words.size(); ++i) sum += digest_term(i, words[i]);
  return static_cast<int32_t>(mix64(sum));
}

std::string with_checksum(std::vector<int32_t> words) {
  words.push_back(checksum(words));
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)};
}

void require(bool intact) {
  if (!intact) throw Error(ErrorKind::Fault, "A step plan arrived damaged from the leader.");
}

void append_list(std::vector<int32_t>& words, std::span<const int32_t> list) {
  words.push_back(static_cast<int32_t>(list.size()));
  words.insert(words.end(), list.begin(), list.end());
}

/// Appends how `pages` differ from the `known` ones, and replaces those.
void append_table(std::vector<int32_t>& words, const std::vector<int32_t>& pages, std::vector<int32_t>& known) {
  const auto changed = std::ranges::mismatch(pages, known).in1;
  words.push_back(static_cast<int32_t>(changed - pages.begin()));
  append_list(words, {changed, pages.end()});
  words.push_back(checksum(pages));
  known = pages;
}

class WordReader {
 public:
  explicit WordReader(std::string_view bytes) : words_(bytes.size() / sizeof(int32_t)) {
    require(!words_.empty() && bytes.size() % sizeof(int32_t) == 0);
    std::memcpy(words_.data(), bytes.data(), bytes.size());
    const int32_t stated = words_.back();
    words_.pop_back();
    require(stated == checksum(words_));
  }

  int32_t word() {
    require(next_ < std::ssize(words_));
    return words_[next_++];
  }

  std::vector<int32_t> list() {
    const int32_t count = word();
    require(count >= 0 && count <= std::ssize(words_) - next_);
    next_ += count;
    return {words_.begin() + next_ - count, words_.begin() + next_};
  }

  /// Updates the `known` pages, and returns them.
  const std::vector<int32_t>& table(std::vector<int32_t>& known) {
    const int32_t kept = word();
    require(kept >= 0 && kept <= std::ssize(known));
    known.resize(kept);
    std::ranges::copy(list(), std::back_inserter(known));
    require(word() == checksum(known));
    return known;
  }

 private:
  std::vector<int32_t> words_;
  std::ptrdiff_t next_ = 0;
};

}  // namespace

// A decoding sequence is in one of every `stages_` plans, or of twice as many in a deep pipeline.
void StepPlanCodec::forget_before(int64_t step) {
  std::erase_if(tables_, [&](const auto& entry) { return entry.second.step + int64_t{4} * stages_ < step; });
}

std::string StepPlanCodec::encode(const Batch& batch, std::span<const int32_t> sequences, TraceLevel trace) {
  forget_before(batch.step);
  std::vector<int32_t> words{kStepPlan,
                             static_cast<int32_t>(batch.step >> 32),
                             static_cast<int32_t>(batch.step),
                             batch.bucket,
                             batch.chained ? 1 : 0,
                             static_cast<int32_t>(trace),
                             static_cast<int32_t>(batch.chunks.size())};
  for (size_t index = 0; index < batch.chunks.size(); ++index) {
    const SequenceChunk& chunk = batch.chunks[index];
    PageTable& table = tables_[sequences[index]];
    words.push_back(chunk.first_position);
    append_list(words, chunk.tokens);
    words.push_back(chunk.logit_rows);
    words.push_back(sequences[index]);
    append_table(words, chunk.pages, table.pages);
    append_table(words, chunk.window_pages, table.window_pages);
    words.push_back(chunk.state);
    words.push_back(static_cast<int32_t>(chunk.saves.size()));
    for (const StateSave& save : chunk.saves) words.insert(words.end(), {save.length, save.slot});
    table.step = batch.step;
  }
  return with_checksum(std::move(words));
}

std::string StepPlanCodec::encode_last() { return with_checksum({kLastPlan}); }

std::optional<StepPlan> StepPlanCodec::decode(std::string_view bytes) {
  WordReader reader(bytes);
  if (reader.word() == kLastPlan) return std::nullopt;
  Batch batch{.step = int64_t{reader.word()} << 32};
  batch.step |= static_cast<uint32_t>(reader.word());
  batch.bucket = reader.word();
  batch.chained = reader.word() != 0;
  const auto trace = static_cast<TraceLevel>(reader.word());
  forget_before(batch.step);
  for (int32_t left = reader.word(); left > 0; --left) {
    SequenceChunk& chunk = batch.chunks.emplace_back(SequenceChunk{reader.word(), reader.list()});
    chunk.logit_rows = reader.word();
    PageTable& table = tables_[reader.word()];
    table.step = batch.step;
    chunk.pages = reader.table(table.pages);
    chunk.window_pages = reader.table(table.window_pages);
    chunk.state = reader.word();
    for (int32_t saves = reader.word(); saves > 0; --saves) chunk.saves.push_back({reader.word(), reader.word()});
  }
  return StepPlan{std::move(batch), trace};
}

}  // namespace lockstep
