#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Passes a text through until a stop string appears, holding back what may be the start of one. Where the text ends
/// does not depend on how it was cut into pieces: the stop string that is complete first wins, and then the longest.
///
/// Copies share the strings, so many sequences can follow one request's.
class StopStrings {
 public:
  /// Strings that are empty or not UTF-8 never match.
  explicit StopStrings(std::span<const std::string> strings);
  StopStrings(std::initializer_list<std::string> strings = {}) : StopStrings(std::span(strings)) {}

  /// The text that is now certain. Unless `may_stop`, a stop string that `text` completes is ordinary text.
  std::string push(std::string_view text, bool may_stop = true);

  /// The same for a special token, which is not part of the text. Only the strings that spell it out see it.
  std::string push_special(std::string_view token, bool may_stop = true);

  /// There is no string to look for.
  bool empty() const { return patterns_->empty(); }

  bool found() const { return found_ != nullptr; }

  /// The stop string that was found, or else empty.
  std::string_view which() const { return found() ? std::string_view(found_->wanted) : std::string_view(); }

  std::string take_held();

 private:
  /// A string, prepared as Knuth, Morris and Pratt do.
  struct Pattern {
    std::string wanted;
    std::vector<uint32_t> fallback;  ///< For each matched length, the longest shorter one that it ends with.

    uint32_t after(uint32_t length, char byte) const;
  };

  struct SpecialToken {
    size_t position;  ///< The bytes of text before it.
    size_t bytes;
  };

  /// How far a pattern has come.
  struct Match {
    uint32_t length = 0;
    std::vector<SpecialToken> specials;  ///< Those that it may reach over.

    /// The bytes of text in it, if it ends at `position`.
    size_t text_bytes(size_t position);
  };

  /// The longest of the patterns that end at one place.
  struct Completion {
    const Pattern* pattern = nullptr;
    size_t text_bytes = 0;

    void consider(const Pattern& other, size_t bytes) {
      if (pattern == nullptr || bytes > text_bytes) *this = {&other, bytes};
    }
  };

  std::string stop(Completion completion);
  std::string release();

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  std::vector<Match> matches_;  ///< One for each pattern, from the first push on.
  std::string held_;
  size_t position_ = 0;
  const Pattern* found_ = nullptr;
};

}  // namespace lockstep
