#pragma once

#include <array>

namespace lockstep {

/// How often a drafter's guesses have been right, by their place in the draft and by how sure the drafter was.
///
/// Evidence fades as the text goes on, and the rates return to hopeful ones. So a drafter that has stopped tries again
/// now and then, which costs about 1% of the time.
class Acceptance {
 public:
  /// Of a whole job.
  Acceptance() = default;

  /// Of one of its sequences, which starts from the job's rates and adds to them.
  explicit Acceptance(Acceptance* job) : job_(job) {}

  /// Of a guess that is yet to be made, after so many right ones.
  double at_depth(int depth) const;

  /// Of a guess to which the drafter has given this probability.
  double at_probability(double probability) const;

  void note(int depth, double probability, bool hit);

  /// The text has grown by so many tokens.
  void fade(int tokens);

 private:
  struct Tally {
    double hits = 0;
    double guesses = 0;
  };

  double rate(size_t kind) const;

  Acceptance* job_ = nullptr;
  std::array<Tally, 8> tallies_;  ///< Three by depth, and five by probability.
};

}  // namespace lockstep
