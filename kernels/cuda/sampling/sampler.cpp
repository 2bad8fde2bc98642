#include "kernels/cuda/sampling/sampler.h"

#include <algorithm>

#include "engine/inference/backend/footprint.h"
#include "engine/inference/backend/shape_limits.h"
#include "engine/inference/backend/token_weights.h"

namespace lockstep::cuda {

std::vector<ChosenToken> Sampler::choose(MatrixView logits, std::span<const TokenChoice> choices) {
  size_t penalized_count = 0;
  size_t shift_count = 0;
  for (const TokenChoice& choice : choices) {
    penalized_count += choice.edits.penalized.size();
    shift_count += choice.edits.shifts.size();
  }

  DeviceChoice* staged = choices_.reserve(choices.size());
  TokenId* penalized = penalized_.reserve(penalized_count);
  ScoreShift* shifts = shifts_.reserve(shift_count);
  for (size_t index = 0; index < choices.size(); ++index) {
    const TokenChoice& choice = choices[index];
    const Sampling& sampling = *choice.sampling;
    staged[index] = {.logits = reinterpret_cast<const float*>(logits.row(choice.row)),
                     .penalized = penalized,
                     .penalized_count = static_cast<int>(choice.edits.penalized.size()),
                     .shifts = shifts,
                     .shift_count = static_cast<int>(choice.edits.shifts.size()),
                     .mask = choice.edits.mask.empty() ? nullptr : choice.edits.mask.data(),
                     .repetition_penalty = static_cast<float>(sampling.repetition_penalty),
                     .factor = sampling.temperature == 0 ? 0 : weight_factor(sampling.temperature),
                     .top_k = sampling.top_k,
                     .top_p = sampling.top_p,
                     .min_p = static_cast<float>(sampling.min_p),
                     .top_p_first = sampling.top_p_first,
                     .draw = choice.draw};
    penalized = std::ranges::copy(choice.edits.penalized, penalized).out;
    shifts = std::ranges::copy(choice.edits.shifts, shifts).out;
  }

  const MatrixView scores{scratch_.data(), DType::Float32, 0, logits.columns,
                          int64_t{2} * round_up(logits.columns, kTile)};
  constexpr int64_t kMeetingBytes = int64_t{kChoiceMeetings} * kMeetingWords * sizeof(uint64_t);
  const auto at_once = static_cast<int>(std::ssize(scratch_) / (scores.stride_bytes() + kMeetingBytes));
  static_assert(int64_t{8} * round_up(kMaxGpuVocabulary, kTile) + kMeetingBytes <= footprint::kLibraryScratchBytes);
  const auto count = static_cast<int>(choices.size());
  for (int first = 0; first < count; first += at_once) {
    const int rows = std::min(at_once, count - first);
    auto* meetings = reinterpret_cast<unsigned long long*>(scores.row(rows));
    check(cudaMemsetAsync(meetings, 0, rows * kMeetingBytes, stream_.for_other_work()), "clear memory");
    run_choices(stream_, {staged + first, scores.first_rows(rows), meetings});
  }
  stream_.wait([] {});

  std::vector<ChosenToken> chosen(count);
  std::transform(staged, staged + count, chosen.begin(), [](const DeviceChoice& choice) { return choice.chosen; });
  return chosen;
}

std::vector<std::vector<ChosenToken>> Sampler::top_logits(MatrixView logits, std::span<const int> rows, int count) {
  count = std::min(count, logits.columns);
  int* staged = rows_.reserve(rows.size());
  std::ranges::copy(rows, staged);
  ChosenToken* top = top_.reserve(rows.size() * count);
  run_top_logits(stream_, {logits, staged, static_cast<int>(rows.size()), count, top});
  stream_.wait([] {});

  std::vector<std::vector<ChosenToken>> tops(rows.size());
  for (size_t index = 0; index < rows.size(); ++index)
    tops[index].assign(top + index * count, top + (index + 1) * count);
  return tops;
}

}  // namespace lockstep::cuda
