#pragma once

namespace lockstep {

/// The largest number up to `most` for which `holds`, where it holds for all smaller ones too. `least` is taken to
/// hold, and is not asked about.
template <typename Predicate>
int largest_that(int least, int most, Predicate holds) {
  while (least < most) {
    const int middle = most - (most - least) / 2;
    if (holds(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

/// The same for a costly question whose answer is usually `least`.
template <typename Predicate>
int largest_near(int least, int most, Predicate holds) {
  return least < most && holds(least + 1) ? largest_that(least + 1, most, holds) : least;
}

}  // namespace lockstep
