#pragma once

#include <span>
#include <vector>

#include "engine/inference/backend/matrix.h"
#include "engine/inference/backend/sampler.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// A TokenChoice as the kernel reads it, from host memory.
struct DeviceChoice {
  const float* logits;
  const TokenId* penalized;
  int penalized_count;
  const ScoreShift* shifts;
  int shift_count;
  const uint32_t* mask;  ///< Null if every token is allowed.
  float repetition_penalty;
  float factor;  ///< From a score to the binary logarithm of its weight; 0 for greedy.
  int top_k;
  double top_p;
  float min_p;
  bool top_p_first;
  double draw;
  ChosenToken chosen;  ///< The kernel's answer.
};

inline constexpr int kChoiceBins = 2048;
inline constexpr int kMeetingWords = 1 + kChoiceBins;

/// The most that a choice needs: one for the best score, three for top-k, four for top-p and one for the token.
inline constexpr int kChoiceMeetings = 9;

struct ChoiceWork {
  DeviceChoice* choices;
  MatrixView scores;             ///< A row for each choice, whose stride is twice its padded width.
  unsigned long long* meetings;  ///< [choice][kChoiceMeetings][kMeetingWords], zeroed.
};

void run_choices(Stream& stream, const ChoiceWork& work);

struct TopLogitsWork {
  MatrixView logits;
  const int* rows;  ///< Like `top`, in host memory.
  int row_count;
  int count;         ///< At most the columns.
  ChosenToken* top;  ///< [row_count][count]
};

void run_top_logits(Stream& stream, const TopLogitsWork& work);

/// Backend::choose_tokens and Backend::top_logits.
class Sampler {
 public:
  Sampler(Stream& stream, std::span<std::byte> scratch) : stream_(stream), scratch_(scratch) {}

  std::vector<ChosenToken> choose(MatrixView logits, std::span<const TokenChoice> choices);
  std::vector<std::vector<ChosenToken>> top_logits(MatrixView logits, std::span<const int> rows, int count);

 private:
  /// Pinned memory that grows to the largest need so far.
  template <typename T>
  class Staging {
   public:
    T* reserve(size_t count) {
      if (count > capacity_) memory_ = allocate_host<T>(static_cast<int64_t>(capacity_ = 2 * count + 1024));
      return memory_.get();
    }

   private:
    HostMemory<T> memory_;
    size_t capacity_ = 0;
  };

  Stream& stream_;
  std::span<std::byte> scratch_;
  Staging<DeviceChoice> choices_;
  Staging<TokenId> penalized_;
  Staging<ScoreShift> shifts_;
  Staging<int> rows_;
  Staging<ChosenToken> top_;
};

}  // namespace lockstep::cuda
