#include "engine/inference/grammar/utf8_masks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "engine/base/range.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

/// A text that ends in each state: 0 to 3 bytes are missing, or a first byte limits the second.
constexpr std::array<std::string_view, 8> kEndings = {"", "\xC2", "\xE1", "\xF1", "\xE0", "\xED", "\xF0", "\xF4"};

/// Nothing if the text cannot become valid.
std::optional<Utf8Masks::State> state_after(std::string_view text) {
  while (!text.empty() && utf8::first(text).form == utf8::Form::Valid) text.remove_prefix(utf8::first(text).bytes);
  if (!text.empty() && utf8::first(text).form == utf8::Form::Invalid) return std::nullopt;
  if (const auto* known = std::ranges::find(kEndings, text); known != kEndings.end()) return known - kEndings.begin();
  return std::countl_one(static_cast<uint8_t>(text.front())) - std::ssize(text);
}

}  // namespace

Utf8Masks::Utf8Masks(std::span<const std::string> spellings) {
  const auto vocabulary = static_cast<TokenId>(spellings.size());
  for (const std::string_view ending : kEndings) {
    TokenMask& mask = masks_.emplace_back(ceil_div(vocabulary, kMaskWordTokens));
    std::vector<State>& successors = successors_.emplace_back(vocabulary);
    for (TokenId token = 0; token < vocabulary; ++token) {
      const std::optional<State> next = state_after(std::string(ending) + spellings[token]);
      set_allowed(mask, token, next.has_value());
      successors[token] = next.value_or(kComplete);
    }
  }
}

}  // namespace lockstep
