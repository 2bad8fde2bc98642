#include "engine/inference/model/shard.h"

#include <numeric>

namespace lockstep {

std::vector<Fraction> split_by_ratios(std::span<const int> ratios) {
  Fraction fraction{0, 0, std::accumulate(ratios.begin(), ratios.end(), int64_t{0})};
  std::vector<Fraction> fractions;
  fractions.reserve(ratios.size());
  for (const int ratio : ratios) {
    fraction = {fraction.end, fraction.end + ratio, fraction.whole};
    fractions.push_back(fraction);
  }
  return fractions;
}

std::vector<Fraction> split_evenly(int ranks) { return split_by_ratios(std::vector(ranks, 1)); }

std::vector<Range> Shard::slices(int total, int unit) const {
  std::vector<Range> all;
  all.reserve(fractions.size());
  for (const Fraction& fraction : fractions) all.push_back(fraction.of(total, unit));
  return all;
}

}  // namespace lockstep
