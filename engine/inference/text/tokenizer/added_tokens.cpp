#include "engine/inference/text/tokenizer/added_tokens.h"

#include <algorithm>

#include <utf8proc.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep::tokens {
namespace {

/// Letters, marks, digits, connectors such as `_`, and joiners.
bool is_in_word(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_in_word(utf8::last(before).code)) ||
         (!after.empty() && is_in_word(utf8::first(after).code));
}

}  // namespace

void AddedTokens::add(std::string_view content, const AddedToken& token) {
  size_t node = 0;
  for (const char byte : content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].token = token;
}

AddedTokens::Match AddedTokens::longest_at(MarkedView text, size_t start, const TokenSet& controls) const {
  Match longest;
  const Node* node = trie_.data();
  size_t marked_bytes = 0;  // Up to and including the last that is marked.
  for (size_t at = start; at < text.size(); ++at) {
    const auto child = node->children.find(text.bytes()[at]);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (text.is_marked(at)) marked_bytes = at + 1 - start;
    const std::optional<AddedToken>& token = node->token;
    if (token && (marked_bytes <= token->prefix_bytes || !controls.contains(token->id))) {
      longest = {&*token, at + 1 - start};
    }
  }
  return longest;
}

std::vector<Segment> AddedTokens::cut(MarkedView input, const TokenSet& controls) const {
  const std::string_view text = input.bytes();
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [token, bytes] = longest_at(input, at, controls);
    std::string_view after = text.substr(at + bytes);
    if (token == nullptr || (token->whole_word_only && touches_word(text.substr(0, at), after))) {
      at += std::max<size_t>(bytes, 1);
      continue;
    }
    std::string_view before = text.substr(done, at - done);
    if (token->takes_space_before) before = utf8::trim_end(before, utf8::is_space);
    if (token->takes_space_after) after = utf8::trim_start(after, utf8::is_space);
    if (!before.empty()) segments.push_back({before, std::nullopt});
    segments.push_back({text.substr(at, bytes), token->id});
    done = at = text.size() - after.size();
  }
  if (done < text.size()) segments.push_back({text.substr(done), std::nullopt});
  return segments;
}

}  // namespace lockstep::tokens
