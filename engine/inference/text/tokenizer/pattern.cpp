#include "engine/inference/text/tokenizer/pattern.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <optional>

#include <oniguruma.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"
#include "engine/base/units.h"

namespace lockstep::tokens {
namespace {

constexpr unsigned kMaxParseDepth = 256;  // A group takes up to four.

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* where) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int length = onig_error_code_to_str(message.data(), code, where);
  return {message.begin(), message.begin() + length};
}

/// Oniguruma's own syntax, without callouts and absent groups, whose work it does not count.
OnigSyntaxType* plain_syntax() {
  static OnigSyntaxType syntax = [] {
    OnigSyntaxType copy{};
    onig_copy_syntax(&copy, ONIG_SYNTAX_ONIGURUMA);
    copy.op2 &= ~(ONIG_SYN_OP2_QMARK_BRACE_CALLOUT_CONTENTS | ONIG_SYN_OP2_ASTERISK_CALLOUT_NAME |
                  ONIG_SYN_OP2_QMARK_TILDE_ABSENT_GROUP);
    return copy;
  }();
  return &syntax;
}

/// Calls can take exponential time without any backtracking. With their syntax off, `\g` would pass for a letter.
bool calls_a_group(std::string_view expression) {
  for (size_t at = 0; (at = expression.find('\\', at)) != std::string_view::npos; at += 2) {
    if (expression.substr(at + 1).starts_with('g')) return true;
  }
  return false;
}

/// Searches of one text, which share an allowance of backtracking that grows with its length.
class Search {
 public:
  Search(OnigRegex regex, std::string_view text)
      : regex_(regex), text_(text), steps_left_(std::min(kStepsPerByte * (text.size() + 16), kMaxSteps)) {
    if (!region_ || !limits_) throw std::bad_alloc();
    const size_t choices = std::min(kChoicesPerByte * (text.size() + 1024), kMaxChoices);
    onig_set_match_stack_limit_size_of_match_param(limits_.get(), static_cast<unsigned>(choices));
    onig_set_retry_limit_in_match_of_match_param(limits_.get(), kMaxStepsInMatch);
  }

  std::optional<std::string_view> next(size_t from) {
    const OnigUChar* start = bytes_of(text_);
    const OnigUChar* end = start + text_.size();
    // Oniguruma does not say how many steps it took. So a search gets a few, and pays for each try with more.
    for (size_t steps = kFreeSteps;; steps_left_ -= steps) {
      onig_set_retry_limit_in_search_of_match_param(limits_.get(), steps);
      const int found =
          onig_search_with_param(regex_, start, end, start + from, end, region_.get(), ONIG_OPTION_NONE, limits_.get());
      if (found >= 0) {
        const int begin = std::clamp(region_->beg[0], found, region_->end[0]);  // \K moves it.
        return text_.substr(begin, region_->end[0] - begin);
      }
      if (found == ONIG_MISMATCH) return std::nullopt;
      steps *= 4;
      if (found != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER || steps > steps_left_) {
        throw bad_input("The tokenizer's pattern backtracks too much on this text, and gave up: {}.",
                        describe(found, nullptr));
      }
    }
  }

 private:
  static constexpr size_t kFreeSteps = 256;
  static constexpr size_t kStepsPerByte = 2048;
  static constexpr size_t kMaxSteps = size_t{1} << 29;
  static constexpr size_t kMaxStepsInMatch = 10'000'000;
  static constexpr size_t kChoicesPerByte = 8;  // Places to go back to, which take memory.
  static constexpr size_t kMaxChoices = size_t{1} << 24;

  OnigRegex regex_;
  std::string_view text_;
  size_t steps_left_;
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region_{onig_region_new(),
                                                             [](OnigRegion* used) { onig_region_free(used, 1); }};
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(), onig_free_match_param};
};

}  // namespace

void check_growth(size_t original_bytes, size_t bytes) {
  constexpr size_t kMaxGrowth = 16;
  if (bytes > kMaxGrowth * (original_bytes + 16)) {
    throw bad_input("The tokenizer makes a text more than {} times as long.", kMaxGrowth);
  }
  constexpr size_t kMaxBytes = size_t{256} << 20;  // Offsets in a word have 32 bits.
  if (bytes > kMaxBytes) throw bad_input("The tokenizer makes a text longer than {}.", format_bytes(kMaxBytes));
}

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string expression) {
  if (calls_a_group(expression))
    throw bad_input("the pattern {} calls a group, which is not supported", excerpt(expression));
  static std::mutex compiling;  // Only matching is safe on several threads.
  const std::lock_guard lock(compiling);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  onig_set_parse_depth_limit(kMaxParseDepth);

  OnigRegex compiled = nullptr;
  OnigErrorInfo where{};
  const int code = onig_new(&compiled, bytes_of(expression), bytes_of(expression) + expression.size(), ONIG_OPTION_NONE,
                            encoding, plain_syntax(), &where);
  if (code != ONIG_NORMAL)
    throw bad_input("the pattern {} is malformed: {}", excerpt(expression), describe(code, &where));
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
  Search search(regex_.get(), text);
  std::vector<std::string_view> matches;
  for (size_t from = 0; from < text.size();) {
    const std::optional<std::string_view> found = search.next(from);
    if (!found) break;
    const std::string_view match = *found;
    // An empty match counts unless it touches the match before.
    if (!match.empty() || matches.empty() || matches.back().end() != match.begin()) matches.push_back(match);
    from = match.end() - text.begin();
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
