#include "engine/inference/text/tokenizer/pre_tokenizer.h"

#include <utility>

#include "engine/inference/text/tokenizer/byte_spelling.h"

namespace lockstep::tokens {
namespace {

bool joins(Delimiter delimiter, bool left_matches, bool right_matches) {
  switch (delimiter) {
    case Delimiter::MergedWithPrevious:
      return !left_matches && right_matches;
    case Delimiter::MergedWithNext:
      return left_matches && !right_matches;
    case Delimiter::Contiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

void keep_whole(std::string_view text, bool /*starts_input*/, Words& words) { words.emplace_back(text); }

}  // namespace

Splitter split_at(Pattern pattern, Delimiter delimiter, bool invert) {
  return [pattern = std::move(pattern), delimiter, invert](std::string_view text, bool, Words& words) {
    std::string word;
    const auto end_word = [&] {
      if (!word.empty()) words.push_back(std::exchange(word, {}));
    };
    bool previous_matches = false;
    for (const Stretch& stretch : pattern.cut(text)) {
      const bool matches = stretch.matches != invert;
      if (!joins(delimiter, previous_matches, matches)) end_word();
      if (!matches || delimiter != Delimiter::Removed) word += stretch.text;
      previous_matches = matches;
    }
    end_word();
  };
}

Splitter byte_level(bool add_prefix_space, bool use_regex) {
  constexpr const char* kWord = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const Splitter cut = use_regex ? split_at(Pattern::regex(kWord), Delimiter::Isolated) : keep_whole;
  return [add_prefix_space, cut](std::string_view text, bool starts_input, Words& words) {
    const size_t first = words.size();
    cut((add_prefix_space && !text.starts_with(' ') ? " " : "") + std::string(text), starts_input, words);
    for (size_t i = first; i < words.size(); ++i) words[i] = to_byte_level(words[i]);
  };
}

Splitter metaspace(const std::string& marker, PrependScheme scheme, bool split) {
  const Splitter cut = split ? split_at(Pattern::literal(marker), Delimiter::MergedWithNext) : keep_whole;
  return [marker, scheme, cut](std::string_view text, bool starts_input, Words& words) {
    std::string marked = Pattern::literal(" ").replace(text, marker);
    const bool wants_marker = scheme == PrependScheme::Always || (scheme == PrependScheme::First && starts_input);
    if (wants_marker && !marked.starts_with(marker)) marked.insert(0, marker);
    cut(marked, starts_input, words);
  };
}

Words split_into_words(std::string_view text, bool starts_input, const std::vector<Splitter>& steps) {
  Words words{std::string(text)};
  for (const Splitter& step : steps) {
    Words finer;
    size_t bytes = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      const size_t first = finer.size();
      step(words[i], starts_input && i == 0, finer);
      for (size_t added = first; added < finer.size(); ++added) bytes += finer[added].size();
      check_growth(text.size(), bytes);
    }
    words = std::move(finer);
  }
  return words;
}

}  // namespace lockstep::tokens
