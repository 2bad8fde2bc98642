#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Passes a text through until a stop string appears, holding back what may be the start of one. Where the text ends
/// does not depend on how it was cut into pieces: the stop string that is complete first wins, and then the longest.
class StopStrings {
 public:
  /// Strings that are empty or not UTF-8 never match.
  explicit StopStrings(std::vector<std::string> strings);

  /// The text that is now certain.
  std::string push(std::string_view text);

  bool found() const { return found_; }

  std::string take_held();

 private:
  /// Follows one string through the text, as Knuth, Morris and Pratt do.
  struct Matcher {
    std::string wanted;
    std::vector<size_t> fallback;  ///< For each matched length, the longest shorter one that it ends with.
    size_t matched = 0;

    size_t after(size_t length, char byte) const;
  };

  std::vector<Matcher> matchers_;
  std::string held_;
  bool found_ = false;
};

}  // namespace lockstep
