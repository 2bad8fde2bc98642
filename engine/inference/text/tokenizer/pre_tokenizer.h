#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/text/tokenizer/pattern.h"

namespace lockstep::tokens {

/// Merges never cross from one word to the next.
using Words = std::vector<std::string>;

/// Appends the words of `text`, none of them empty. `starts_input` says that nothing precedes it in the prompt.
using Splitter = std::function<void(std::string_view text, bool starts_input, Words& words)>;

/// What becomes of a pattern's matches.
enum class Delimiter : uint8_t { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

enum class PrependScheme : uint8_t { Never, First, Always };

Splitter split_at(Pattern pattern, Delimiter delimiter, bool invert = false);

/// Spells words byte by byte, after cutting them with GPT-2's pattern if `use_regex` is set.
Splitter byte_level(bool add_prefix_space, bool use_regex);

/// Spells spaces as `marker`, and starts a word at each if `split` is set.
Splitter metaspace(const std::string& marker, PrependScheme scheme, bool split);

Words split_into_words(std::string_view text, bool starts_input, const std::vector<Splitter>& steps);

}  // namespace lockstep::tokens
