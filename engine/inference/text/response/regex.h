#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace lockstep::response {

/// A pattern in Python's syntax, in which a dot also matches a line break. It runs on PCRE2, since a stream needs
/// partial matches, which the tokenizer's Oniguruma lacks. Threads may share it.
class Regex {
 public:
  using Groups = std::map<std::string, std::string>;

  struct Match {
    size_t begin = 0;
    size_t end = 0;
    bool is_partial = false;  ///< The text that is yet to come decides whether there is a match here, or how long.
    Groups groups;            ///< The named ones that took part.
  };

  /// A malformed expression is bad input.
  explicit Regex(std::string_view expression);

  /// Matches the longest of these texts.
  static Regex any_of(std::vector<std::string> literals);

  /// The first match at or after `from` in valid UTF-8. Its work is taken off `steps`, and running out is bad input.
  std::optional<Match> search(std::string_view text, size_t from, bool text_continues, int64_t& steps) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lockstep::response
