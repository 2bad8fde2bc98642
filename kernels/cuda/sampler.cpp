#include "kernels/cuda/sampler.h"

#include <algorithm>
#include <limits>
#include <map>

#include "engine/backend/token_weights.h"
#include "engine/base/error.h"

namespace lockstep::cuda {

std::vector<ChosenToken> Sampler::choose(MatrixView logits, std::span<const TokenChoice> choices) {
  const auto penalized_of = [](const TokenChoice& choice) {
    return choice.sampling->repetition_penalty == 1 ? std::span<const TokenId>() : choice.seen;
  };
  std::vector<std::map<TokenId, double>> shifts_of;
  size_t penalized_count = 0;
  size_t shift_count = 0;
  for (const TokenChoice& choice : choices) {
    auto& shifts = shifts_of.emplace_back(score_shifts(*choice.sampling, choice.seen.subspan(choice.prompt_length)));
    for (const TokenId token : choice.forbidden) shifts[token] = -std::numeric_limits<double>::infinity();
    penalized_count += penalized_of(choice).size();
    shift_count += shifts.size();
  }

  DeviceChoice* staged = choices_.reserve(choices.size());
  TokenId* penalized = penalized_.reserve(penalized_count);
  ScoreShift* shifts = shifts_.reserve(shift_count);
  for (size_t index = 0; index < choices.size(); ++index) {
    const TokenChoice& choice = choices[index];
    const Sampling& sampling = *choice.sampling;
    staged[index] = {.logits = reinterpret_cast<const float*>(logits.row(choice.row)),
                     .penalized = penalized,
                     .penalized_count = static_cast<int>(penalized_of(choice).size()),
                     .shifts = shifts,
                     .shift_count = static_cast<int>(shifts_of[index].size()),
                     .repetition_penalty = static_cast<float>(sampling.repetition_penalty),
                     .factor = sampling.temperature == 0 ? 0 : weight_factor(sampling.temperature),
                     .top_k = sampling.top_k,
                     .top_p = sampling.top_p,
                     .min_p = static_cast<float>(sampling.min_p),
                     .top_p_first = sampling.top_p_first,
                     .draw = choice.draw};
    penalized = std::ranges::copy(penalized_of(choice), penalized).out;
    for (const auto& [token, amount] : shifts_of[index]) *shifts++ = {token, amount};
  }

  const MatrixView scores{scratch_.data(), DType::Float32, 0, logits.columns,
                          int64_t{2} * round_up(logits.columns, kTile)};
  constexpr int64_t kMeetingBytes = int64_t{kChoiceMeetings} * kMeetingWords * sizeof(uint64_t);
  const auto at_once = static_cast<int>(std::ssize(scratch_) / (scores.stride_bytes() + kMeetingBytes));
  if (at_once == 0) throw bad_input("A vocabulary of {} is too large to sample from on a GPU.", logits.columns);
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

}  // namespace lockstep::cuda
