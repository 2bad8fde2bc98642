#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct re_pattern_buffer;

namespace lockstep::tokens {

/// Steps that each lengthen a text could fill the memory, so growing many times over is bad input.
void check_growth(size_t original_bytes, size_t bytes);

/// A stretch of a text that does or does not match a pattern.
struct Stretch {
  std::string_view text;
  bool matches = false;
};

/// A string or an Oniguruma regular expression to look for. Threads may share it.
class Pattern {
 public:
  static Pattern literal(std::string text);

  /// A malformed expression is bad input.
  static Pattern regex(std::string expression);

  /// Cuts valid UTF-8 into matches and what lies between them. Backtracking without measure is bad input.
  std::vector<Stretch> cut(std::string_view text) const;

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  std::vector<std::string_view> literal_matches(std::string_view text) const;
  std::vector<std::string_view> regex_matches(std::string_view text) const;

  std::string source_;
  std::shared_ptr<re_pattern_buffer> regex_;  ///< Null for a literal.
};

}  // namespace lockstep::tokens
