#include "engine/text/tokens/pattern.h"

#include <array>
#include <mutex>

#include <oniguruma.h>

#include "engine/base/error.h"
#include "engine/text/utf8.h"

namespace lockstep::tokens {
namespace {

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* where) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int length = onig_error_code_to_str(message.data(), code, where);
  return {message.begin(), message.begin() + length};
}

}  // namespace

void check_growth(size_t original_bytes, size_t bytes) {
  constexpr size_t kMaxGrowth = 16;
  if (bytes > kMaxGrowth * (original_bytes + 16)) {
    throw bad_input("The tokenizer makes a text more than {} times as long.", kMaxGrowth);
  }
}

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string expression) {
  static std::mutex compiling;  // Only matching is safe on several threads.
  const std::lock_guard lock(compiling);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);

  OnigRegex compiled = nullptr;
  OnigErrorInfo where{};
  const int code = onig_new(&compiled, bytes_of(expression), bytes_of(expression) + expression.size(), ONIG_OPTION_NONE,
                            encoding, ONIG_SYNTAX_ONIGURUMA, &where);
  if (code != ONIG_NORMAL) throw bad_input("the pattern {} is malformed: {}", expression, describe(code, &where));
  Pattern pattern = literal(std::move(expression));
  pattern.regex_.reset(compiled, onig_free);
  return pattern;
}

std::vector<std::string_view> Pattern::literal_matches(std::string_view text) const {
  std::vector<std::string_view> matches;
  if (source_.empty()) return matches;
  for (size_t at = 0; (at = utf8::find(text, source_, at)) != std::string_view::npos; at += source_.size()) {
    matches.push_back(text.substr(at, source_.size()));
  }
  return matches;
}

std::vector<std::string_view> Pattern::regex_matches(std::string_view text) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(onig_region_new(),
                                                                  [](OnigRegion* used) { onig_region_free(used, 1); });
  const OnigUChar* start = bytes_of(text);
  const OnigUChar* end = start + text.size();
  std::vector<std::string_view> matches;
  for (size_t from = 0; from < text.size();) {
    const int found = onig_search(regex_.get(), start, end, start + from, end, region.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) throw bad_input("The tokenizer's pattern gave up on this text: {}.", describe(found, nullptr));
    const std::string_view match = text.substr(found, region->end[0] - found);
    // An empty match counts unless it touches the match before.
    if (!match.empty() || matches.empty() || matches.back().end() != match.begin()) matches.push_back(match);
    from = region->end[0];
    if (match.empty() && from < text.size()) from += utf8::first(text.substr(from)).bytes;
  }
  return matches;
}

std::vector<Stretch> Pattern::cut(std::string_view text) const {
  std::vector<Stretch> stretches;
  std::string_view::iterator done = text.begin();
  for (const std::string_view match : regex_ ? regex_matches(text) : literal_matches(text)) {
    if (done != match.begin()) stretches.push_back({{done, match.begin()}, false});
    stretches.push_back({match, true});
    done = match.end();
  }
  if (done != text.end()) stretches.push_back({{done, text.end()}, false});
  return stretches;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for (const Stretch& stretch : cut(text)) {
    result += stretch.matches ? replacement : stretch.text;
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace lockstep::tokens
