#include "engine/runtime/step_plan.h"

#include <cstring>

#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace lockstep {
namespace {

// 32-bit words in the host's order, since all ranks run one build: kind, then step, bucket, chaining,
// trace level and segments, then a checksum. A list is its length and its items.
constexpr int32_t kLastPlan = 0;
constexpr int32_t kStepPlan = 1;

int32_t checksum(const std::vector<int32_t>& words) {
  uint64_t sum = 0;
  for (size_t i = 0; i < words.size(); ++i) sum += digest_term(i, words[i]);
  return static_cast<int32_t>(mix64(sum));
}

std::string sealed(std::vector<int32_t> words) {
  words.push_back(checksum(words));
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)};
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

 private:
  static void require(bool intact) {
    if (!intact) throw Error(ErrorKind::Fault, "A step plan arrived damaged from the leader.");
  }

  std::vector<int32_t> words_;
  std::ptrdiff_t next_ = 0;
};

}  // namespace

std::string encode_step_plan(const Batch& batch, TraceLevel trace) {
  std::vector<int32_t> words{kStepPlan,
                             static_cast<int32_t>(batch.step >> 32),
                             static_cast<int32_t>(batch.step),
                             batch.bucket,
                             batch.chained ? 1 : 0,
                             static_cast<int32_t>(trace),
                             static_cast<int32_t>(batch.segments.size())};
  for (const Segment& segment : batch.segments) {
    words.push_back(segment.first_position);
    for (const std::vector<int32_t>* list : {&segment.tokens, &segment.pages}) {
      words.push_back(static_cast<int32_t>(list->size()));
      words.insert(words.end(), list->begin(), list->end());
    }
  }
  return sealed(std::move(words));
}

std::string encode_last_plan() { return sealed({kLastPlan}); }

std::optional<StepPlan> decode_step_plan(std::string_view bytes) {
  WordReader reader(bytes);
  if (reader.word() == kLastPlan) return std::nullopt;
  Batch batch{.step = int64_t{reader.word()} << 32};
  batch.step |= static_cast<uint32_t>(reader.word());
  batch.bucket = reader.word();
  batch.chained = reader.word() != 0;
  const auto trace = static_cast<TraceLevel>(reader.word());
  for (int32_t left = reader.word(); left > 0; --left) {
    batch.segments.push_back({reader.word(), reader.list(), reader.list()});
  }
  return StepPlan{std::move(batch), trace};
}

}  // namespace lockstep
