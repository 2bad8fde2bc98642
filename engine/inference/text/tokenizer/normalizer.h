#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/text/marked_text.h"
#include "engine/inference/text/tokenizer/pattern.h"

namespace lockstep::tokens {

/// Rewrites valid UTF-8. What it makes of marked bytes is marked.
using Rewrite = std::function<MarkedText(MarkedView)>;

enum class UnicodeForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd };

Rewrite to_unicode_form(UnicodeForm form);

/// Leaves an empty text empty.
Rewrite prepend(std::string prefix);

Rewrite replace(Pattern pattern, std::string replacement);

/// Applies the steps in order.
MarkedText rewrite(MarkedView text, const std::vector<Rewrite>& steps);
std::string rewrite(std::string_view text, const std::vector<Rewrite>& steps);

}  // namespace lockstep::tokens
