// Chooses a token from a row of logits, without sorting. A team of thread blocks shares the row.
//
// Weights are whole numbers, so that their sums are exact in any order. A filter is a threshold, which is found digit
// by digit from histograms.

#include <algorithm>
#include <cfloat>

#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/sampling/sampler.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 1024;
static_assert(kChoiceBins == 2 * kThreads);
constexpr uint32_t kOneBits = 0x3F800000;
constexpr uint32_t kRuledOut = 0xFFFFFFFF;

constexpr int kBefore = -1;
constexpr int kAfter = INT32_MAX;

__device__ Range part_of(Range range, int index, int parts) {
  const int each = ceil_div(range.size(), parts);
  return {range.begin + index * each, min(range.begin + (index + 1) * each, range.end)};
}

/// A weight, as a number that rises as the weight falls from 1. Those of 2^-32 and less are ruled out.
__device__ uint32_t key_of_weight(float weight) {
  return weight > 0x1p-32F ? (kOneBits - __float_as_uint(weight)) << 4 : kRuledOut;
}

/// The weight in units of 2^-40.
__device__ uint64_t mass_of(uint32_t key) {
  const uint32_t bits = kOneBits - (key >> 4);
  return key == kRuledOut ? 0 : (uint64_t{(bits & 0x7FFFFF) | 0x800000} << 17) >> (127 - (bits >> 23));
}

/// Between a float's bits and a number that rises as the float falls, either way.
__device__ uint32_t flip_order(uint32_t bits) { return bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits; }

template <typename T>
struct alignas(16) Four {
  T at[4];
};

/// The blocks of one choice, which all run at once. They meet in zeroed memory, at a fresh place each time.
struct Team {
  int member;
  int size;
  unsigned long long* place;

  __device__ void add(int index, uint64_t amount) const {
    if (amount != 0) atomicAdd(place + 1 + index, amount);
  }

  /// Waits for all members, and returns the sums of what they added.
  __device__ const volatile unsigned long long* meet() {
    __syncthreads();
    const volatile unsigned long long* here = place;
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(place, 1);
      while (*here < size) {
      }
      __threadfence();
    }
    __syncthreads();
    place += kMeetingWords;
    return here + 1;
  }

  /// Lane m of every warp gets the value of member m's first thread.
  __device__ uint64_t exchange(uint64_t value, uint64_t for_other_lanes) {
    if (threadIdx.x == 0) add(member, value);
    const volatile unsigned long long* values = meet();
    return threadIdx.x % kWarp < size ? values[threadIdx.x % kWarp] : for_other_lanes;
  }
};

/// A value for each token, of which a block uses its own quads. It is padded to whole quads with tokens that are ruled
/// out.
template <typename T>
struct Row {
  T* at;
  Range quads;

  template <typename Visit>
  __device__ void for_each(Range range, int member, int members, Visit visit) const {
    constexpr int kInFlight = 4;
    for (int first = range.begin + member; first < range.end; first += kInFlight * members) {
      Four<T> held[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        held[i] = reinterpret_cast<Four<T>*>(at)[min(first + i * members, range.end - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * members >= range.end) break;
#pragma unroll
        for (int j = 0; j < 4; ++j) visit(4 * (first + i * members) + j, held[i].at[j]);
      }
    }
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    for_each(quads, threadIdx.x, kThreads, visit);
  }

  /// Fills `other`, for the whole block to read.
  template <typename Other, typename Change>
  __device__ void transform(const Row<Other>& other, Change change) const {
    Four<Other> changed;
    for_each([&](int token, T value) {
      changed.at[token & 3] = change(token, value);
      if ((token & 3) == 3) reinterpret_cast<Four<Other>*>(other.at)[token >> 2] = changed;
    });
    __syncthreads();
  }
};

using Scores = Row<float>;
using Keys = Row<uint32_t>;

/// Where a running sum reaches its target.
struct Crossing {
  uint32_t place;
  uint64_t missing;  ///< Of the target, before that place; at least 1.
  uint64_t amount;   ///< At that place.
};

/// Each of kCount members gives its amount. `target_of` makes the target, from 1 to their total, out of that total.
template <int kCount, typename Target>
__device__ Crossing find_crossing(bool is_member, int member, uint64_t amount, Target target_of) {
  __shared__ uint64_t sums[kCount];
  __shared__ Crossing found;
  if (is_member) sums[member] = amount;
  __syncthreads();
  if (threadIdx.x < kWarp) {
    constexpr int kEach = kCount / kWarp;
    uint64_t own = 0;
    for (int i = 0; i < kEach; ++i) own += sums[threadIdx.x * kEach + (i + threadIdx.x) % kEach];
    uint64_t through = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint64_t earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (threadIdx.x >= distance) through += earlier;
    }
    const uint64_t target = target_of(__shfl_sync(kAllLanes, through, kWarp - 1));
    if (through - own < target && target <= through) {
      uint32_t place = threadIdx.x * kEach;
      uint64_t missing = target - (through - own);
      for (; sums[place] < missing; ++place) missing -= sums[place];
      found = {place, missing, sums[place]};
    }
  }
  __syncthreads();
  return found;
}

/// The key at which the amounts of all keys so far reach the target.
template <typename Amount, typename Target>
__device__ Crossing select_key(Team& team, const Keys& row, Amount amount_of, Target target_of) {
  extern __shared__ uint32_t low[];  // Shared memory adds only 32 bits at once.
  uint32_t* high = low + kChoiceBins;
  Crossing crossing{};
  uint32_t known = 0;
#pragma unroll 1
  for (int digit = 0; digit < 3; ++digit) {
    const int shift = max(21 - 11 * digit, 0);
    for (int bin = threadIdx.x; bin < kChoiceBins; bin += kThreads) low[bin] = high[bin] = 0;
    __syncthreads();
    row.for_each([&](int /*token*/, uint32_t key) {
      if ((key & known) != crossing.place || key == kRuledOut) return;
      const uint32_t bin = (key & ~known) >> shift;
      const uint64_t amount = amount_of(key);
      const auto part = static_cast<uint32_t>(amount);
      const uint32_t carry = (amount >> 32) + (atomicAdd(&low[bin], part) + part < part ? 1 : 0);
      if (carry != 0) atomicAdd(&high[bin], carry);
    });
    __syncthreads();
    for (int bin = threadIdx.x; bin < kChoiceBins; bin += kThreads) team.add(bin, uint64_t{high[bin]} << 32 | low[bin]);
    const volatile unsigned long long* sums = team.meet();
    const auto in_bin = [&](int bin) -> uint64_t { return sums[bin]; };
    const Crossing pair =
        find_crossing<kThreads>(true, threadIdx.x, in_bin(2 * threadIdx.x) + in_bin(2 * threadIdx.x + 1),
                                [&](uint64_t total) { return digit == 0 ? target_of(total) : crossing.missing; });
    const uint64_t first = in_bin(2 * pair.place);
    const uint32_t bin = 2 * pair.place + (first < pair.missing ? 1 : 0);
    crossing = {crossing.place | bin << shift, pair.missing - (bin % 2 == 1 ? first : 0), in_bin(bin)};
    known = ~0U << shift;
    __syncthreads();
  }
  return crossing;
}

/// The token at which the amounts of all tokens so far reach the target. Other members than its own get kBefore or
/// kAfter.
template <typename Amount, typename Target>
__device__ int select_token(Team& team, const Keys& row, Amount amount_of, Target target_of) {
  const int warp = threadIdx.x / kWarp;
  Range quads = row.quads;
  uint64_t missing = 0;
  do {
    uint64_t sum = 0;
    row.for_each(part_of(quads, warp, kThreads / kWarp), threadIdx.x % kWarp, kWarp,
                 [&](int token, uint32_t key) { sum += amount_of(token, key); });
    if (missing == 0) {
      const uint64_t of_member = team.exchange(reduce_block<kThreads>(sum, Sum{}), 0);
      const Crossing owner = find_crossing<kWarp>(warp == 0, threadIdx.x, of_member, target_of);
      if (owner.place != team.member) return owner.place < team.member ? kBefore : kAfter;
      missing = owner.missing;
    }
    const Crossing crossing = find_crossing<kWarp>(threadIdx.x % kWarp == 0, warp, reduce_lanes(sum, Sum{}),
                                                   [&](uint64_t /*total*/) { return missing; });
    quads = part_of(quads, crossing.place, kThreads / kWarp);
    missing = crossing.missing;
  } while (quads.size() > 1);
  for (int token = 4 * quads.begin;; ++token) {
    const uint64_t amount = amount_of(token, row.at[token]);
    if (amount >= missing) return token;
    missing -= amount;
  }
}

/// Keeps the keys below `key`, and `key` itself up to a token.
struct Cut {
  uint32_t key = kRuledOut;
  int last_token = kAfter;

  __device__ bool keeps(int token, uint32_t other) const {
    return other < key || (other == key && token <= last_token);
  }
};

__device__ Cut find_nucleus(Team& team, const Keys& keys, double top_p) {
  const Crossing edge = select_key(
      team, keys, [](uint32_t key) { return mass_of(key); },
      [&](uint64_t total) { return max(uint64_t{1}, min(total, static_cast<uint64_t>(ceil(top_p * total)))); });
  const uint64_t each = mass_of(edge.place);
  const uint64_t kept = ceil_div(edge.missing, each);
  if (kept * each == edge.amount) return {edge.place};
  return {edge.place, select_token(
                          team, keys, [&](int /*token*/, uint32_t key) -> uint64_t { return key == edge.place; },
                          [&](uint64_t /*total*/) { return kept; })};
}

/// Ties with the k-th score survive.
__device__ float lowest_of_top(Team& team, const Scores& scores, const Keys& keys, int k) {
  scores.transform(keys, [](int /*token*/, float score) { return flip_order(__float_as_uint(score + 0.0F)); });
  const Crossing last = select_key(
      team, keys, [](uint32_t /*key*/) { return uint64_t{1}; },
      [&](uint64_t /*total*/) { return static_cast<uint64_t>(k); });
  return __uint_as_float(flip_order(last.place));
}

/// The mask lies in host memory, so a warp reads as many words at once as it has lanes, and then takes each in turn.
__device__ void apply_mask(const Scores& row, const uint32_t* mask) {
  static_assert(kMaskWordTokens == kWarp);
  const Range tokens{4 * row.quads.begin, 4 * row.quads.end};
  const int end = ceil_div(tokens.end, kWarp);
  const int lane = threadIdx.x % kWarp;
  for (int first = tokens.begin / kWarp + threadIdx.x - lane; first < end; first += kThreads) {
    const uint32_t own = first + lane < end ? mask[first + lane] : 0;
    for (int word = 0; word < kWarp; ++word) {
      const bool is_allowed = (__shfl_sync(kAllLanes, own, word) >> lane & 1) != 0;
      const int token = (first + word) * kWarp + lane;
      if (!is_allowed && tokens.contains(token)) row.at[token] = -INFINITY;
    }
  }
  __syncthreads();
}

__device__ void fill_scores(const Scores& row, const DeviceChoice& choice, int vocabulary) {
  Scores{const_cast<float*>(choice.logits), row.quads}.transform(
      row, [&](int token, float logit) { return token < vocabulary ? logit : -INFINITY; });
  for (int i = threadIdx.x; i < choice.penalized_count; i += kThreads) {
    const TokenId token = choice.penalized[i];
    if (token >= vocabulary || !row.quads.contains(token / 4)) continue;
    const float logit = choice.logits[token];
    const float score = logit < 0 ? logit * choice.repetition_penalty : logit / choice.repetition_penalty;
    row.at[token] = fminf(fmaxf(score, -FLT_MAX), FLT_MAX);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < choice.shift_count; i += kThreads) {
    const ScoreShift shift = choice.shifts[i];
    if (shift.token >= vocabulary || !row.quads.contains(shift.token / 4)) continue;
    float& score = row.at[shift.token];
    score = shift.amount == -INFINITY ? -INFINITY : fminf(fmaxf(score + shift.amount, -FLT_MAX), FLT_MAX);
  }
  __syncthreads();
  if (choice.mask != nullptr) apply_mask(row, choice.mask);
}

__device__ int choose(Team& team, const Scores& scores, const Keys& keys, const DeviceChoice& choice, int vocabulary) {
  float best = -INFINITY;
  scores.for_each([&](int /*token*/, float score) { best = fmaxf(best, score); });
  best = reduce_block<kThreads>(best, Maximum{});
  best = reduce_lanes(__uint_as_float(team.exchange(__float_as_uint(best), __float_as_uint(best))), Maximum{});
  if (choice.factor == 0 || best == -INFINITY) {
    scores.transform(keys, [=](int /*token*/, float score) -> uint32_t { return score == best; });
    return select_token(
        team, keys, [](int /*token*/, uint32_t is_best) -> uint64_t { return is_best; },
        [](uint64_t /*total*/) { return uint64_t{1}; });
  }

  const auto weigh = [&](float factor, float lowest) {
    scores.transform(keys, [=](int /*token*/, float score) {
      return score >= lowest ? key_of_weight(power_of_two((score - best) * factor)) : kRuledOut;
    });
  };
  if (choice.top_p < 1 && choice.top_p_first) {
    weigh(1.44269504089F, -INFINITY);
    const Cut cut = find_nucleus(team, keys, choice.top_p);
    keys.for_each([&](int token, uint32_t key) {
      if (!cut.keeps(token, key)) scores.at[token] = -INFINITY;
    });
    __syncthreads();
  }
  weigh(choice.factor,
        choice.top_k > 0 && choice.top_k < vocabulary ? lowest_of_top(team, scores, keys, choice.top_k) : -INFINITY);
  Cut cut = choice.top_p < 1 && !choice.top_p_first ? find_nucleus(team, keys, choice.top_p) : Cut{};
  if (const uint32_t last_key = key_of_weight(choice.min_p); last_key < cut.key) cut = {last_key};
  return select_token(
      team, keys, [&](int token, uint32_t key) { return cut.keeps(token, key) ? mass_of(key) : 0; },
      [&](uint64_t total) { return min(total, static_cast<uint64_t>(choice.draw * static_cast<double>(total)) + 1); });
}

__global__ void __launch_bounds__(kThreads) choice_kernel(const __grid_constant__ ChoiceWork args) {
  __shared__ uint32_t words[sizeof(DeviceChoice) / 4] __align__(8);
  DeviceChoice& staged = args.choices[blockIdx.y];
  if (threadIdx.x < sizeof words / 4) words[threadIdx.x] = reinterpret_cast<const uint32_t*>(&staged)[threadIdx.x];
  __syncthreads();
  wait_for_earlier_kernels();
  const auto& choice = *reinterpret_cast<const DeviceChoice*>(words);
  Team team{static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x),
            args.meetings + blockIdx.y * kChoiceMeetings * kMeetingWords};
  const Scores scores{row_of<float>(args.scores, blockIdx.y),
                      part_of({0, ceil_div(args.scores.columns, 4)}, team.member, team.size)};
  const Keys keys{row_of<uint32_t>(args.scores, blockIdx.y) + args.scores.stride / 2, scores.quads};
  fill_scores(scores, choice, args.scores.columns);
  const int token = choose(team, scores, keys, choice, args.scores.columns);
  if (threadIdx.x == 0 && token != kBefore && token != kAfter) staged.chosen = {token, choice.logits[token]};
}

}  // namespace

void run_choices(Stream& stream, const ChoiceWork& work) {
  constexpr int kLargestTeam = 16;
  const int team = std::clamp(stream.multiprocessors() / work.scores.rows, 1, kLargestTeam);
  stream.launch(choice_kernel,
                {.grid = dim3(team, work.scores.rows),
                 .threads = kThreads,
                 .shared_bytes = kChoiceBins * sizeof(uint64_t),
                 .wants_l1 = true,
                 .all_at_once = team > 1},
                work);
}

}  // namespace lockstep::cuda
